"""The tiles that a run learns from. They never overlap, so those that are held out are unseen."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from urma.data.folders import spread
from urma.data.ignore_mask import IgnoreMask
from urma.data.images import Frame, Size, resize_frame
from urma.data.pixels import PixelFormat
from urma.data.rasters import Window, raster_frame
from urma.data.tiles import Sliceable, Tiling, cut, window_at
from urma.errors import InputError

_CELLS = 8  # along a tile's side, in steps of which tiles move aside from a mask


@dataclass(frozen=True)
class Cutter:
    tiling: Tiling
    size: Size  # that the network works at
    resize: str
    mask: IgnoreMask | None = None
    most: int | None = None  # tiles of one frame

    def tiles(self, frame: Frame, number: int) -> Iterator[Frame]:
        """`number` seeds where they lie."""
        return self._tiles(self.tiling.scaled(frame, self.resize), number)

    def tiles_of_file(self, path: Path, pixels: PixelFormat, number: int) -> Iterator[Frame]:
        """Nothing else of the file is read."""
        with raster_frame(path, pixels) as raster:
            yield from self._tiles(raster, number)

    def no_tiles(self) -> InputError:
        cause = f"touches what {self.mask.path} ignores, or is blank" if self.mask else "is blank"
        return InputError(
            f"Every tile of {self.tiling.tile} {cause}. Check the frames, or give a smaller --tile."
        )

    def _tiles(self, frame: Sliceable, number: int) -> Iterator[Frame]:
        size, tile = Size(frame.shape[1], frame.shape[0]), self.tiling.tile
        if self.mask:
            self.mask.check_fits([size])
        places = _clear_of(self.mask, size, tile) if self.mask else _grid(size, tile, number)
        for window in spread(places, self.most or len(places)):
            if not _is_blank(found := cut(frame, window)):
                yield resize_frame(found, self.size, self.resize)


def _is_blank(tile: Frame) -> bool:
    """As the margins of a map are, where nothing was photographed."""
    return bool(not tile.any() or (tile == (255 if tile.dtype == np.uint8 else 1)).all())


def _grid(frame: Size, tile: Size, number: int) -> list[Window]:
    """What is left over lies elsewhere in each frame, so that a fixed camera's whole view is learnt."""
    random, starts = np.random.default_rng(number), []
    for length, side in zip(frame, tile, strict=True):
        count = max(1, length // side)
        gaps = np.sort(random.integers(0, max(0, length - count * side) + 1, count))
        starts.append((side * np.arange(count) + gaps).tolist())
    return [window_at(left, top, tile) for top in starts[1] for left in starts[0]]


def _clear_of(mask: IgnoreMask, frame: Size, tile: Size) -> list[Window]:
    """Tiles with no ignored pixel, each as far up and to the left as the others allow."""
    own, found = Size.of(mask.pixels), list[Window]()
    free_from = np.zeros(max(frame.width, tile.width), int)  # in each column, the first row below the tiles
    lefts, tops = (
        [*range(0, length - side, max(1, side // _CELLS)), max(0, length - side)]
        for length, side in zip(frame, tile, strict=True)
    )
    for top in tops:
        rows = _within(top, tile.height, own.height / frame.height)
        ignored = np.logical_or.reduce(mask.pixels[rows])
        for left in lefts:
            below = free_from[left : left + tile.width]
            if below.max() <= top and not ignored[_within(left, tile.width, own.width / frame.width)].any():
                found.append(window_at(left, top, tile))
                below[:] = top + tile.height
    return found


def _within(start: int, length: int, scale: float) -> slice:
    return slice(math.floor(start * scale), math.ceil((start + length) * scale))
