"""More target cities, made by changing a labelled city's frames. The changes are synthetic."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from urma.data.classes import IGNORE, Classes
from urma.data.datasets import City
from urma.data.folders import spread
from urma.data.images import Frame, Labels, Size, read_frame, resize_frame, resize_labels, write_image

TRAINING_FRAMES, TEST_FRAMES = 50, 34
_ZOOM = 1.7


def fog(frame: Frame) -> Frame:
    """Grey haze that thickens towards the horizon, as over a flat road."""
    depth = np.minimum(1, 0.12 / np.maximum(np.linspace(-0.45, 0.55, len(frame)), 1e-3))
    clear = np.exp(-0.1 - 1.4 * depth)[:, None, None]
    return (frame * clear + 200 * (1 - clear)).astype(np.uint8)


def blur(frame: Frame) -> Frame:
    return np.asarray(Image.fromarray(frame).filter(ImageFilter.GaussianBlur(frame.shape[1] / 240)))


def colour(frame: Frame) -> Frame:
    """Dark, orange and washed out, as under sodium lamps."""
    washed = (frame + frame.mean(2, keepdims=True)) / 510
    return (washed**1.4 * (255, 170, 70)).astype(np.uint8)


def scale(frame: Frame) -> Frame:
    """A longer lens."""
    return resize_frame(_middle(frame), Size.of(frame), "bicubic")


SHIFTS: dict[str, Callable[[Frame], Frame]] = {"fog": fog, "blur": blur, "colour": colour, "scale": scale}


def write_shifted(city: City, classes: Classes, shift: str, folder: Path) -> None:
    for number, path in enumerate(spread(city.frames("train"), TRAINING_FRAMES)):
        write_image(folder / f"images/train/{number:03}.png", SHIFTS[shift](read_frame(path)))
    ids = np.full(256, next(iter(classes.ignored_ids), IGNORE), np.uint8)
    ids[: len(classes)] = classes.ids
    for number, pair in enumerate(spread(city.labelled("test").pairs, TEST_FRAMES)):
        frame, (labels, *_) = pair.read(classes)
        if shift == "scale":
            labels = resize_labels(_middle(labels), Size.of(labels))
        write_image(folder / f"images/test/{number:03}.png", SHIFTS[shift](frame))
        write_image(folder / f"labels/test/{number:03}.png", ids[labels])


def _middle(image: Frame | Labels) -> Frame | Labels:
    left, top = (round(side * (1 - 1 / _ZOOM) / 2) for side in Size.of(image))
    return image[top:-top, left:-left]
