"""A frame's channels and depth. A frame is H×W×C: uint8 from 0 to 255, or float32 from 0 to 1."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.errors import InputError, UsageError

Frame = NDArray[Any]

BYTES, FLOATS = "uint8", "float32"
MAX_CHANNELS, MAX_BITS = 512, 32
_SURELY_16_BITS = 2**14  # cameras give 10, 12 or 14 bits, or else all 16
_FLOAT_RANGE = -1, 2  # reflectances and sharpened edges stray a little from 0 to 1
_NARROW = 0.25  # of the range
_SPAN_PIXELS = 100_000
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class ReadingError(InputError):
    """The file is sound, but an option must say how to read it. So it is never skipped as broken."""


@dataclass(frozen=True)
class PixelFormat:
    """What a network is given. `bits` is the depth of stored values that are wider than a byte."""

    channels: int = 3
    dtype: str = BYTES
    bits: int | None = None

    def __post_init__(self) -> None:
        if self.bits is not None and (type(self.bits) is not int or not 1 <= self.bits <= MAX_BITS):
            raise UsageError(
                f"--bits is {self.bits!r}. Give a whole number from 1 to {MAX_BITS}, such as 12."
            )
        if self.dtype not in (BYTES, FLOATS) or self.channels not in range(1, MAX_CHANNELS + 1):
            raise InputError(f"urma takes 1 to {MAX_CHANNELS} channels of {BYTES} or {FLOATS}, not {self}.")

    def __str__(self) -> str:
        return f"{self.channels} channel{'s' * (self.channels != 1)} of {self.dtype}"

    @property
    def is_rgb8(self) -> bool:
        return (self.channels, self.dtype) == (3, BYTES)

    def with_bits(self, bits: int | None) -> "PixelFormat":
        return self if bits is None else replace(self, bits=bits)

    def of(self, values: NDArray[Any], name: object, stated: int | None = None) -> Frame:
        """The frame of these H×W×C stored values. A depth that their file has `stated` wins."""
        return self.fitted(scaled(values, depth_of(values, stated or self.bits, name)), name)

    def fitted(self, frame: Frame, name: object) -> Frame:
        """A frame, with these channels and this type."""
        return as_type(_with_channels(frame, self.channels, name), self.dtype)


RGB8 = PixelFormat()


def depth_of(values: NDArray[Any], bits: int | None, name: object) -> int:
    """The bits at which these values are white: 1 for floats from 0 to 1.

    A depth is never taken from how bright a frame is, since one camera's frames would then differ.
    """
    if values.dtype == np.uint8:
        return 8
    if values.dtype.kind == "f":
        return 1 if bits == 1 else _depth_of_floats(values, bits, name)
    low, high = int(values.min()), int(values.max())
    found = f"{name} has values from {low} to {high}"
    if high >> (bits or 16):
        raise ReadingError(f"{found}, which is more than {bits or 16} bits hold. Give its depth with --bits.")
    if bits is None and high < _SURELY_16_BITS and (values % np.uint16(257)).any():  # 257 widens a byte
        raise ReadingError(
            f"{found}, so it would be nearly black in the range of 16 bits. Give the camera's depth, as in "
            f"--bits {likely_bits(high)}, or --bits 16 if the frame really is dark."
        )
    return bits or 16


def _depth_of_floats(values: NDArray[Any], bits: int | None, name: object) -> int:
    real = np.abs(values) < 1e30  # neither NaN nor the number that stands for 'no data'
    low, high = float(values.min(initial=0, where=real)), float(values.max(initial=0, where=real))
    white = 2 ** (bits or 1) - 1
    if low < _FLOAT_RANGE[0] * white or high > _FLOAT_RANGE[1] * white or (bits and 0 < high <= 1):
        raise ReadingError(
            f"{name} has floating-point values from {low:g} to {high:g}, where 0 to {white} was expected. "
            "Give their range with --bits: 8 for 0 to 255, or 1 to take them as they are."
        )
    return bits or 1


def likely_bits(brightest: float) -> int:
    """The least of the usual depths that holds this value."""
    return next((bits for bits in (8, 10, 12, 14, 16) if brightest < 2**bits), MAX_BITS)


def scaled(values: NDArray[Any], bits: int) -> Frame:
    """What marks 'no data', such as NaN or a negative integer, becomes black."""
    if values.dtype == np.uint8:
        return values
    real = np.where(np.abs(values) < 1e30, values, 0) if values.dtype.kind == "f" else values.clip(0)
    return np.divide(real, 2**bits - 1, dtype=np.float32)


def as_type(frame: Frame, dtype: str) -> Frame:
    if frame.dtype == dtype:
        return frame
    if dtype == BYTES:
        return np.rint(255 * frame.clip(0, 1)).astype(np.uint8)
    return np.divide(frame, 255 if frame.dtype == np.uint8 else 1, dtype=np.float32)


def rgb_channels(count: int) -> list[int]:
    """The channels that stand for red, green and blue: the first three, or else the first as grey."""
    return [0, 1, 2] if count >= 3 else [0, 0, 0]


def rgb_view(frame: Frame, stretch: bool = True) -> NDArray[np.uint8]:
    """For people to look at, and for comparing pictures. No network that adapts or is exported sees it."""
    rgb = frame if frame.shape[2] == 3 else frame.take(rgb_channels(frame.shape[2]), 2)
    if stretch and (span := narrow_span(rgb)):
        rgb = (rgb - span[0]) / (span[1] - span[0])
    return as_type(rgb, BYTES)


def narrow_span(values: NDArray[Any]) -> tuple[float, float] | None:
    """Of floats that would look flat as they are, as a thermal camera's do, or that lie beyond 0 to 1."""
    if values.dtype == np.uint8:
        return None
    some = values.reshape(-1, values.shape[-1])[:: max(1, values[..., 0].size // _SPAN_PIXELS) | 1]
    if not (known := some[some != 0]).size:
        return None
    low, high = map(float, np.percentile(known, (0.5, 99.5)))
    is_plain = high - low > _NARROW and low >= _FLOAT_RANGE[0] and high <= _FLOAT_RANGE[1]
    return None if is_plain or low == high else (low, high)


def _with_channels(frame: Frame, wanted: int, name: object) -> Frame:
    """For a grey or an RGB network, a second or a fourth channel is taken for alpha."""
    count = frame.shape[2]
    if count == wanted:
        return frame
    if wanted not in (1, 3) or count > 4:
        raise InputError(
            f"{name} has {count} channel{'s' * (count != 1)}, and the network takes {wanted}. "
            "Give frames with the network's channels, in its order."
        )
    if wanted == 3 or count == 2:
        return frame.take(rgb_channels(count)[:wanted], 2)
    grey = (frame[..., :3] @ _LUMA)[..., np.newaxis]
    return np.rint(grey).astype(np.uint8) if frame.dtype == np.uint8 else grey
