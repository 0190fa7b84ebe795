"""Which picture a label was drawn on, judged by whether its outlines follow the picture's edges."""

import math
from collections.abc import Iterable
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from urma.data.classes import IGNORE
from urma.data.images import Frame, Labels, Size, resize_frame, resize_labels

_SIDE = 192  # of the thumbnails that are compared
_FEWEST_PIXELS = 24  # of outline
_BETTER = 0.05  # in the sum of two fits, which is more than noise
_MOST_SWAPS = 0.2  # of the pairs. Masks of other frames come to almost a half

Steps = NDArray[np.float32]


def fit(labels: Labels, frame: Frame) -> float | None:
    """The log of how much stronger the frame's edges are along the outlines than elsewhere.

    None if no two classes touch, as with loose strokes.
    """
    size = _thumbnail_size(frame)
    outline = _outline(labels, size)
    return None if outline is None else _fit(outline, _edges(frame, size))


def are_mismatched(pairs: Iterable[tuple[Frame, Labels]]) -> bool:
    """Whether many pairs of labels would fit better with their frames swapped.

    A swap cancels what is particular to a frame or to a mask, so a fixed camera's like masks show nothing.
    """
    size, drawn = None, []
    for frame, labels in pairs:
        size = size or _thumbnail_size(frame)
        if (outline := _outline(labels, size)) is not None:
            drawn.append((_edges(frame, size), outline))
    fits = np.array([[_fit(outline, edges) for edges, _ in drawn] for _, outline in drawn])
    swaps = [
        fits[one, other] + fits[other, one] - fits[one, one] - fits[other, other] > _BETTER
        for one, other in combinations(range(len(drawn)), 2)
    ]
    return bool(sum(swaps) > max(1, _MOST_SWAPS * len(swaps)))


def _thumbnail_size(frame: Frame) -> Size:
    return Size(*(min(side, _SIDE) for side in Size.of(frame)))


def _outline(labels: Labels, size: Size) -> NDArray[np.bool_] | None:
    small = resize_labels(labels, size)
    crossings = [
        ((each[2:] != each[:-2]) & (each[2:] != IGNORE) & (each[:-2] != IGNORE)).ravel()
        for each in (small, small.T)
    ]
    return outline if (outline := np.concatenate(crossings)).sum() >= _FEWEST_PIXELS else None


def _edges(frame: Frame, size: Size) -> Steps:
    """In the order of `_outline`. One grey level is added, as noise."""
    picture = np.atleast_3d(resize_frame(frame, size)).astype(np.float32)
    steps = (np.abs(each[2:] - each[:-2]).mean(2).ravel() for each in (picture, picture.swapaxes(0, 1)))
    return np.concatenate(list(steps)) + 1


def _fit(outline: NDArray[np.bool_], edges: Steps) -> float:
    return math.log(edges[outline].mean() / edges.mean())
