"""The kinds of result that `--write` names, and how each is drawn."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from urma.data.classes import Colour
from urma.data.images import Frame
from urma.runtime.info import CONFIDENCE
from urma.runtime.segmenter import Prediction


class Style(NamedTuple):
    colours: tuple[Colour, ...]
    opacity: float


class Kind(NamedTuple):
    ending: str  # of its files' names
    draw: Callable[[Frame, Prediction, Style], NDArray[np.uint8]]
    for_eyes: bool = False  # so that a lossy video may hold it


def _index(frame: Frame, found: Prediction, style: Style) -> NDArray[np.uint8]:
    return found.labels


def _colour(frame: Frame, found: Prediction, style: Style) -> Frame:
    return np.asarray(_painted(found, style))


def _overlay(frame: Frame, found: Prediction, style: Style) -> Frame:
    return np.asarray(Image.blend(Image.fromarray(frame), _painted(found, style), style.opacity))


def _confidence(frame: Frame, found: Prediction, style: Style) -> NDArray[np.uint8]:
    confidence = found.confidence if found.probabilities is None else found.probabilities.max(0)
    assert confidence is not None
    return np.rint(255 * confidence).astype(np.uint8)


def _painted(found: Prediction, style: Style) -> Image.Image:
    image = Image.fromarray(found.labels)
    image.putpalette(np.array(style.colours, np.uint8).tobytes())
    return image.convert("RGB")


KINDS = {
    "index": Kind("", _index),
    "colour": Kind("_colour", _colour, for_eyes=True),
    "overlay": Kind("_overlay", _overlay, for_eyes=True),
    CONFIDENCE: Kind("_confidence", _confidence),
}
