"""Frames and labels in memory: NumPy arrays, PIL images and tensors, in a list or a Dataset."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from urma.data.classes import IGNORE
from urma.data.images import MAX_PIXELS, Frame, Labels, Size
from urma.data.pixels import BYTES, FLOATS, RGB8, PixelFormat, depth_of
from urma.errors import InputError, UsageError, first_line, listing

MOST_HELD = 4 * 2**30  # bytes of frames from an iterable that has no index
_FRAME_KEYS = "image", "img", "pixel_values", "frame", "images", "input"
_LABEL_KEYS = "mask", "label", "labels", "annotation", "target"
_MOST_CHANNELS = 4
_OVERSHOOT = 0.15  # of the range, which a bicubic resize may add
_MOST_DEVIATIONS = 16  # no normalised frame reaches this


class Indexed(Protocol):
    def __getitem__(self, number: int, /) -> Any: ...


Frames = Indexed | Iterable[Any]


class Arrays:
    """Frames by number. A Dataset's are fetched when they are needed, and not held."""

    def __init__(self, frames: Any) -> None:
        if isinstance(frames, Image.Image) or _is_one_frame(getattr(frames, "shape", ())):
            raise UsageError("images is a single frame. Give a list of frames, or one N×H×W×C array.")
        if hasattr(frames, "batch_sampler"):
            raise UsageError("images is a DataLoader. Give its frames one by one: images=loader.dataset")
        if isinstance(frames, Mapping):
            frames = list(frames.values())
        self._items = frames if _is_indexed(frames) else _held(frames)
        if not len(self._items):
            raise UsageError("images holds no frames. Give at least one.")
        self.digests: dict[int, str] = {}  # of those that have been read
        self._fetched: dict[int, Any] = {}  # and not yet read

    def __len__(self) -> int:
        return len(self._items)

    @staticmethod
    def name(number: int) -> str:
        return f"{number:06}.png"

    def format_for(self, given: PixelFormat) -> PixelFormat:
        """Floats for an RGB network are taken for a picture's bytes, unless `bits` are given."""
        self._fetched[0] = self._frame(0)
        array = _as_planes(self._fetched[0], "images[0]", given.channels)
        if array.dtype == np.uint16 or (array.dtype != np.uint8 and given.bits):
            return PixelFormat(given.channels, FLOATS, depth_of(array, given.bits, "images[0]"))
        return PixelFormat(
            given.channels, FLOATS if array.dtype.kind == "f" and given.channels != 3 else BYTES
        )

    def read(self, number: int, pixels: PixelFormat = RGB8) -> Frame:
        where = f"images[{number}]"
        digest = frame_digest(frame := as_frame(self._frame(number), where, pixels))
        if self.digests.setdefault(number, digest) != digest:
            raise InputError(f"{where} is another frame each time it is read. Take random transforms out.")
        return frame

    def _frame(self, number: int) -> Any:
        if number in self._fetched:
            return self._fetched.pop(number)
        where = f"images[{number}]"
        try:
            item = self._items[number]
        except Exception as error:
            raise InputError(f"{where} cannot be read. {first_line(error)}. Mend or remove it.") from error
        return _frame_in(item, where)


def frame_digest(frame: Frame) -> str:
    return hashlib.sha256(repr(frame.shape).encode() + frame.tobytes()).hexdigest()


def as_frame(given: Any, where: str, pixels: PixelFormat = RGB8) -> Frame:
    """A copy, as a file with these pixels would be read."""
    array = _as_planes(given, where, pixels.channels)
    if array.dtype == np.uint16 or pixels.bits:
        return np.array(pixels.of(array, where), order="C")
    return np.array(pixels.fitted(_in_range(array, where), where), order="C")


def _as_planes(given: Any, where: str, channels: int) -> NDArray[Any]:
    """H×W×C."""
    if isinstance(given, Image.Image):
        upright: Any = ImageOps.exif_transpose(given)
        given = upright if upright.mode[0] in "IF" or channels not in (1, 3) else upright.convert("RGB")
    array = _as_array(given, where)
    shape, counts = array.shape, {1, 3, 4, channels}
    array = array[0] if array.ndim == 4 and len(array) == 1 else array
    array = array[..., None] if array.ndim == 2 else array
    if array.ndim == 3 and array.shape[2] > _MOST_CHANNELS and array.shape[2] != channels:
        array = np.moveaxis(array, 0, 2)
    if array.ndim != 3 or array.shape[2] not in counts or not array.size:
        raise UsageError(
            f"{where} has the shape {shape}. Give H×W×{channels}, {channels}×H×W or H×W for each frame."
        )
    if array[..., 0].size > MAX_PIXELS:
        raise UsageError(f"{where} has over {MAX_PIXELS // 10**6} million pixels. Cut it into parts.")
    return array


def as_pair(pair: Any, where: str, pixels: PixelFormat = RGB8) -> tuple[Frame, Labels]:
    """A frame, and its class indices."""
    if isinstance(pair, Mapping):
        pair = _frame_in(pair, where), _under(_LABEL_KEYS, pair, where)
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise UsageError(f"{where} is no pair of a frame and its labels. Give (frame, labels).")
    frame, labels = (
        as_frame(pair[0], f"The frame of {where}", pixels),
        _as_array(pair[1], f"The mask of {where}"),
    )
    labels = labels[0] if labels.ndim == 3 and len(labels) == 1 else labels
    if labels.dtype.kind not in "biu" or labels.ndim != 2 or not labels.size:
        raise UsageError(
            f"The labels of {where} are {labels.dtype} of shape {labels.shape}. Give H×W integers."
        )
    if labels.min() < 0 or labels.max() > IGNORE:
        raise UsageError(
            f"The labels of {where} run from {labels.min()} to {labels.max()}. Give class indices, and "
            f"{IGNORE} for pixels to ignore."
        )
    return frame, labels.astype(np.uint8)


def labelled_pairs(pairs: Any, classes: int, pixels: PixelFormat = RGB8) -> Iterator[tuple[Frame, Labels]]:
    """What was passed as `labels`, if anything, for a model with so many classes."""
    for number, pair in enumerate(() if pairs is None else each_of(pairs)):
        frame, labels = as_pair(pair, where := f"labels[{number}]", pixels)
        if frame.shape[:2] != labels.shape:
            raise UsageError(
                f"The mask of {where} is {Size.of(labels)}, and its frame is {Size.of(frame)}. Give one size."
            )
        if (highest := labels[labels != IGNORE].max(initial=0)) >= classes:
            raise UsageError(
                f"{where} has the value {highest}, but the model has {classes} classes. Give class indices "
                f"from 0, and {IGNORE} where a pixel has no label."
            )
        yield frame, labels


def each_of(items: Any) -> Iterable[Any]:
    """A Dataset need not raise IndexError at its end."""
    return (items[number] for number in range(len(items))) if _is_indexed(items) else items


def _is_indexed(items: Any) -> bool:
    """torch's IterableDataset inherits a __getitem__ that only raises."""
    streams = any(kind.__name__ == "IterableDataset" for kind in type(items).__mro__)
    return hasattr(items, "__getitem__") and hasattr(items, "__len__") and not streams


def _is_one_frame(shape: Any) -> bool:
    return len(shape) == 3 and min(shape[0], shape[2]) <= _MOST_CHANNELS


def _held(items: Any) -> list[Any]:
    if not isinstance(items, Iterable):
        raise UsageError(f"images is a {type(items).__name__}. Give a list, or a Dataset with a length.")
    frames, room = list[Any](), MOST_HELD
    for item in items:
        frame = _frame_in(item, where := f"images[{len(frames)}]")
        array = _as_array(frame, where)
        frames.append(frame.copy() if isinstance(frame, Image.Image) else array.copy())
        if (room := room - array.nbytes) < 0:
            raise UsageError(
                f"images yields over {MOST_HELD >> 30} GB of frames, which would all be held in memory. "
                "Give fewer, or a Dataset that has an index and a length."
            )
    return frames


def _frame_in(item: Any, where: str) -> Any:
    """Whatever comes with the frame is not looked at."""
    if isinstance(item, Mapping):
        return _under(_FRAME_KEYS, item, where)
    return item[0] if isinstance(item, tuple | list) and item and not isinstance(item[0], list) else item


def _under(keys: tuple[str, ...], item: Mapping[Any, Any], where: str) -> Any:
    for key in filter(set(item).__contains__, keys):
        return item[key]
    raise UsageError(f"{where} has the keys {listing(item)}. urma looks for one of {listing(keys)}.")


def _as_array(given: Any, where: str) -> NDArray[Any]:
    if hasattr(given, "detach"):  # a tensor, on any device
        given = (given.float() if given.is_floating_point() else given).detach().cpu().numpy()
    if not (isinstance(given, Image.Image) or hasattr(given, "__array__")):
        raise UsageError(f"{where} is a {type(given).__name__}. Give an array, a tensor or a PIL image.")
    return np.asarray(given)


def _in_range(array: NDArray[Any], where: str) -> Frame:
    if array.dtype == np.uint8:
        return array
    way_out = "Give uint8 pixels, or floats from 0 to 1, or else their depth as bits=N."
    if array.dtype.kind not in "fiu":
        raise UsageError(f"{where} is {array.dtype}. {way_out}")
    low, high = float(array.min()), float(array.max())
    span = f"{where} runs from {low:.4g} to {high:.4g}"
    scale = 1 if array.dtype.kind == "f" and high <= 1 + _OVERSHOOT else 255
    is_small = scale == 255 and high < _MOST_DEVIATIONS and bool((array % 1).any())
    if low < -_OVERSHOOT * scale or is_small:
        raise UsageError(
            f"{span}, so it looks normalised already. urma normalises the frames itself, with the model's "
            f"mean and std, so take Normalize out of their transforms. {way_out}"
        )
    if not high <= (1 + _OVERSHOOT) * scale:  # or is NaN
        raise UsageError(f"{span}. {way_out}")
    return np.divide(array, scale, dtype=np.float32).clip(0, 1)
