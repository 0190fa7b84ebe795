"""Frames that show no street, to see whether the guard notices."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from urma.data.images import Frame, Size


def noise(size: Size, rng: Generator) -> Frame:
    return rng.integers(0, 256, (size.height, size.width, 3), np.uint8)


def shapes(size: Size, rng: Generator) -> Frame:
    """Coloured discs and boxes, large ones under small ones."""
    image = Image.new("RGB", size, "grey")
    draw = ImageDraw.Draw(image)
    for radius in np.geomspace(size.height / 2, 5, 60):
        centre, half = rng.uniform(0, size), radius * rng.uniform(0.4, 1, 2)
        shape = draw.ellipse if rng.random() < 0.5 else draw.rectangle
        shape([*(centre - half), *(centre + half)], tuple(rng.integers(0, 256, 3).tolist()))
    return np.asarray(image)


def portrait(size: Size, rng: Generator) -> Frame:
    """A part of the public-domain photograph of Grace Hopper that comes with Matplotlib."""
    from matplotlib.cbook import get_sample_data

    with Image.open(str(get_sample_data("grace_hopper.jpg", asfileobj=False))) as photograph:
        sides = np.array(size) * rng.uniform(0.5, 1) * min(np.divide(photograph.size, size))
        corner = rng.uniform(0, photograph.size - sides)
        return np.asarray(photograph.resize(size, box=(*corner, *(corner + sides))))


NOT_STREETS: dict[str, Callable[[Size, Generator], Frame]] = {
    "noise": noise,
    "shapes": shapes,
    "portrait": portrait,
}
