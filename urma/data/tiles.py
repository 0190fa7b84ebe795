"""Cutting a frame into overlapping tiles, and blending a network's answers so that no seam shows."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from urma.data.images import Frame, Labels, Size, SizeLike, parse_size, resize_frame, resize_labels
from urma.data.rasters import Window
from urma.errors import UsageError

OVERLAP = 0.25  # of a tile's side, at least
MOST_SHRINK = 3  # times, by which a frame's sides are made smaller unasked
NO_TILES = "none"

Probabilities = NDArray[np.float32]  # C×H×W
Network = Callable[[Iterator[Frame]], Iterable[Probabilities]]  # of each tile, at the tile's size


class Sliceable(Protocol):
    """An H×W×C array, or a file that is read in windows."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, window: Window, /) -> Frame: ...


class Tiling(NamedTuple):
    tile: Size
    frame_size: Size | None = None  # that frames are resized to first. None leaves each at its own

    def __str__(self) -> str:
        return f"in tiles of {self.tile}" + f" of frames at {self.frame_size}" * bool(self.frame_size)

    def scaled(self, frame: Frame, resize: str) -> Frame:
        return resize_frame(frame, self.frame_size, resize) if self.frame_size else frame


class Thresholds(NamedTuple):
    """Of a network with a sigmoid for each class. A background with no sigmoid of its own has 1."""

    values: tuple[float, ...]
    background: int


def chosen_tiling(tile: SizeLike | None, size: SizeLike | None, usual: Tiling | None) -> Tiling | None:
    """What --tile and --size ask for, of a model that is usually run so."""
    frame_size = None if size is None else parse_size(size)
    if tile is None:
        return usual and Tiling(usual.tile, frame_size or usual.frame_size)
    return None if str(tile).strip().lower() == NO_TILES else Tiling(parse_size(tile), frame_size)


def check_tiling(tile: SizeLike | None, size: SizeLike | None) -> None:
    """For a command whose models have their working sizes already."""
    if size is not None and not chosen_tiling(tile, size, None):
        raise UsageError("Here --size is what frames are resized to before they are tiled. Give --tile too.")


def shrinkage(frame: Size, working: Size) -> float:
    return math.sqrt(math.prod(frame) / math.prod(working))


def windows(frame: Size, tile: Size, overlap: float = OVERLAP) -> list[Window]:
    """Tiles that cover the frame, row by row. They reach beyond it only where it is smaller than one."""
    lefts, tops = (_starts(*sides, overlap) for sides in zip(frame, tile, strict=True))
    return [window_at(left, top, tile) for top in tops for left in lefts]


def window_at(left: int, top: int, size: Size) -> Window:
    return slice(top, top + size.height), slice(left, left + size.width)


def cut(frame: Sliceable, window: Window, fill: int | None = None) -> NDArray[Any]:
    """Beyond the frame lies its reflection, or else `fill`."""
    part = frame[window]
    lacking = [(0, span.stop - span.start - side) for span, side in zip(window, part.shape, strict=False)]
    lacking += [(0, 0)] * (part.ndim - 2)
    return np.pad(part, lacking, "symmetric") if fill is None else np.pad(part, lacking, constant_values=fill)


def blended(frame: Sliceable, tile: Size, network: Network) -> Iterator[tuple[Window, Probabilities]]:
    """Each part of the frame, once every tile that covers it has been added in.

    A tile's weight falls to nothing at its border, and a pixel's weights sum to 1. Only the overlaps that
    wait for the next row of tiles are held, so memory does not grow with the frame's height.
    """
    size = Size(frame.shape[1], frame.shape[0])
    columns, rows = (_shares(*sides) for sides in zip(size, tile, strict=True))
    answers = iter(network(cut(frame, window) for window in windows(size, tile)))
    above = [np.zeros((1, 0, 1), np.float32)] * len(columns)
    for top, height, down in rows:
        before = np.zeros((1, 1, 0), np.float32)
        for at, (left, width, across) in enumerate(columns):
            sums = next(answers) * (down[:, np.newaxis] * across)
            sums[:, :, : before.shape[2]] += before
            sums, before = sums[:, :, :width], sums[:, :, width:]
            sums[:, : above[at].shape[1]] += above[at]
            above[at] = sums[:, height:].copy()
            yield window_at(left, top, Size(width, height)), sums[:, :height]


def labels_of(probabilities: Probabilities, thresholds: Thresholds | None = None) -> Labels:
    """The likeliest class, or the one that passes its threshold by the most, or else the background."""
    if thresholds:
        probabilities = _odds(probabilities) / _odds(np.array(thresholds.values, np.float32))[:, None, None]
        probabilities[thresholds.background] = probabilities[thresholds.background].clip(1)
    labels, best = np.zeros(probabilities.shape[1:], np.uint8), probabilities[0].copy()
    for index, plane in enumerate(probabilities[1:], 1):  # argmax over the first axis is several times slower
        np.putmask(labels, plane > best, index)
        np.maximum(best, plane, out=best)
    return labels


def tiled_labels(
    frame: Frame, tiling: Tiling, resize: str, network: Network, thresholds: Thresholds | None
) -> Labels:
    seen = tiling.scaled(frame, resize)
    labels = np.empty(seen.shape[:2], np.uint8)
    for window, probabilities in blended(seen, tiling.tile, network):
        labels[window] = labels_of(probabilities, thresholds)
    return resize_labels(labels, Size.of(frame))


def _odds(probabilities: Probabilities) -> Probabilities:
    return probabilities / (1 - probabilities).clip(1e-7)


def _starts(length: int, tile: int, overlap: float) -> list[int]:
    """Evenly spaced, from one end to the other."""
    beyond = max(0, length - tile)
    steps = math.ceil(beyond / (tile * (1 - overlap)))
    return [beyond * step // max(1, steps) for step in range(steps + 1)]


def _shares(length: int, tile: int) -> list[tuple[int, int, NDArray[np.float32]]]:
    """Along one axis: each tile's start, how much of it no later tile covers, and its pixels' weights."""
    starts, middles = _starts(length, tile, OVERLAP), np.arange(tile, dtype=np.float32) + 0.5
    ramp = np.sin(np.pi / 2 * (np.minimum(middles, middles[::-1]) / (OVERLAP * tile)).clip(max=1)) ** 2
    total = np.zeros(max(length, tile), np.float32)
    for start in starts:
        total[start : start + tile] += ramp
    ends = [*starts[1:], length]
    return [(at, end - at, ramp / total[at : at + tile]) for at, end in zip(starts, ends, strict=True)]
