"""The frames that a run learns from, decoded once and held at the working size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from urma.adapt.compute.devices import Compute
from urma.adapt.data.store import TensorStore
from urma.data.classes import IGNORE
from urma.data.folders import spread
from urma.data.ignore_mask import IgnoreMask
from urma.data.images import MIN_SIDE, Frame, Size, read_frame, resize_frame
from urma.data.pixels import BYTES, RGB8, PixelFormat, narrow_span
from urma.data.tiles import Tiling
from urma.errors import InputError
from urma.system.prefetch import prefetch

DEFAULT_PIXELS = 1024 * 512


@dataclass(frozen=True)
class FrameStore:
    """A frame's number is its place among all the readable ones. A large set's store holds only some.

    With `tiling`, its frames are tiles, of which none holds an ignored pixel.
    """

    rows: TensorStore  # H×W×C
    size: Size
    resize: str = "bilinear"
    mask: IgnoreMask | None = None
    names: Sequence[str] = field(default=(), repr=False)  # by number
    format: PixelFormat = RGB8
    tiling: Tiling | None = None

    def __post_init__(self) -> None:
        if self.mask and not self.tiling and self.mask.at(self.size).all():
            raise InputError(f"The mask {self.mask.path} leaves no pixel at {self.size}. Ignore less.")

    @classmethod
    def of(cls, frames: Iterable[Frame], compute: Compute) -> "FrameStore":
        """From arrays of one size."""
        rows = TensorStore(compute)
        for number, frame in enumerate(frames):
            rows.add(number, torch.tensor(np.ascontiguousarray(frame)))
        return cls(rows, Size(rows[0].shape[1], rows[0].shape[0]))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def numbers(self) -> list[int]:
        return list(self.rows)

    @property
    def compute(self) -> Compute:
        return self.rows.compute

    @cached_property
    def ignore(self) -> Tensor | None:
        """H×W, True where the run ignores the frames."""
        if self.mask is None or self.tiling:
            return None
        return torch.tensor(self.mask.at(self.size), device=self.compute.device)

    def pixels(self, numbers: Sequence[int]) -> Tensor:
        """N×C×H×W floats on the device, as a model takes them."""
        return as_input(self.rows.batch(numbers))

    def stretched(self, pixels: Tensor) -> Tensor:
        """With the contrast of a photograph, for DINOv2 and for telling frames apart. One gain serves all."""
        if not self._span:
            return pixels
        low, high = self._span
        return ((pixels - 255 * low) / (high - low)).clamp(0, 255)

    @cached_property
    def _span(self) -> tuple[float, float] | None:
        if self.format.dtype == BYTES:
            return None
        return narrow_span(np.stack([self.read(number)[::4, ::4] for number in spread(self.numbers, 16)]))

    def read(self, number: int) -> Frame:
        return self.rows[number].cpu().numpy()

    def read_file(self, path: Path) -> Frame:
        """Another frame, with the channels and depth of these."""
        return read_frame(path, self.format)

    def record(self) -> dict[str, object]:
        """For run.json, where they are not whole frames of 8-bit RGB."""
        found: dict[str, object] = {} if self.format == RGB8 else asdict(self.format)
        sizes = self.tiling._asdict() if self.tiling else {}
        return found | {name: size and str(size) for name, size in sizes.items()}

    def batches(self, numbers: Sequence[int]) -> list[Sequence[int]]:
        count = self.compute.batch_size(self.size)
        return [numbers[start : start + count] for start in range(0, len(numbers), count)]

    def blanked(self, labels: Tensor) -> Tensor:
        """Labels at the frames' size, with IGNORE where the run ignores the frames."""
        return labels if self.ignore is None else labels.masked_fill(self.ignore, IGNORE)

    def at(self, size: Size, resize: str) -> "FrameStore":
        """The same frames for a network that works at another size."""
        if size == self.size:
            return self
        rows = self.rows.like()
        found = prefetch(lambda number: resize_frame(self.read(number), size, resize), self.numbers)
        for number, frame in zip(self.numbers, found, strict=True):
            rows.add(number, torch.from_numpy(frame))
        return replace(self, rows=rows, size=size, resize=resize)


def as_input(rows: Tensor) -> Tensor:
    pixels = rows.permute(0, 3, 1, 2)
    return 255 * pixels if pixels.is_floating_point() else pixels.float()


def working_size(asked: Size | None, trained: Size | None, found: Size) -> Size:
    """The size asked for, or the model's if it suits the frames' shape, or theirs up to 1024×512 pixels."""
    if asked:
        return asked
    if trained and trained.has_shape_of(found, 0.15):
        return trained
    shrink = math.sqrt(DEFAULT_PIXELS / (found.width * found.height))
    sides = found if shrink >= 1 else (32 * round(side * shrink / 32) for side in found)
    return Size(*(max(MIN_SIDE, side) for side in sides))
