"""The kinds of result that `--write` names, and how each is drawn."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from urma.data.classes import Colour
from urma.data.images import Frame, Labels
from urma.data.pixels import rgb_view
from urma.runtime.info import CONFIDENCE, PROBABILITIES
from urma.runtime.segmenter import Prediction

_ROWS = 24  # blended at a time, so that they stay in the processor's cache


class Style(NamedTuple):
    colours: tuple[Colour, ...]
    opacity: float
    names: tuple[str, ...] = ()


class Kind(NamedTuple):
    ending: str  # of its files' names
    draw: Callable[[Frame, Prediction, Style], NDArray[Any]]
    for_eyes: bool = False  # so that a lossy video may hold it
    suffix: str = ".png"  # unless the input is a GeoTIFF


def _index(frame: Frame, found: Prediction, style: Style) -> NDArray[np.uint8]:
    return found.labels


def _colour(frame: Frame, found: Prediction, style: Style) -> Frame:
    painted, rows = _painted(found.labels, _palette(style))
    return painted.take(rows, 0)


def _overlay(frame: Frame, found: Prediction, style: Style) -> Frame:
    frame, weight = rgb_view(frame, stretch=False), round(256 * style.opacity)
    painted, rows = _painted(found.labels, _palette(style).astype(np.uint16) * weight + 128)
    blended = np.empty(frame.shape, np.uint8)
    for top in range(0, len(frame), _ROWS):
        band = slice(top, top + _ROWS)
        sums = np.multiply(frame[band], 256 - weight, dtype=np.uint16)
        sums += painted[rows[band]]
        sums >>= 8
        blended[band] = sums
    return blended


def _confidence(frame: Frame, found: Prediction, style: Style) -> NDArray[np.uint8]:
    confidence = found.confidence
    if confidence is None:
        assert found.probabilities is not None
        confidence = np.take_along_axis(found.probabilities, found.labels[np.newaxis], 0)[0]
    return np.rint(255 * confidence).astype(np.uint8)


def _probabilities(frame: Frame, found: Prediction, style: Style) -> NDArray[np.float32]:
    assert found.probabilities is not None
    return np.moveaxis(found.probabilities, 0, 2)


def _palette(style: Style) -> NDArray[np.uint8]:
    """Black for an index past the last class."""
    return np.array([*style.colours, *[(0, 0, 0)] * (256 - len(style.colours))], np.uint8)


def _painted(labels: Labels, palette: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The colours of each row that differs from the one above, and for every row which of those it is.

    Labels that were enlarged to their frame repeat most rows.
    """
    differs = np.append(True, (labels[1:] != labels[:-1]).any(1))
    return palette.take(labels[differs], 0), differs.cumsum() - 1


KINDS = {
    "index": Kind("", _index),
    "colour": Kind("_colour", _colour, for_eyes=True),
    "overlay": Kind("_overlay", _overlay, for_eyes=True),
    CONFIDENCE: Kind("_confidence", _confidence),
    PROBABILITIES: Kind("_probabilities", _probabilities, suffix=".npz"),
}
