"""Random changes to a frame and its labels."""

import math

import numpy as np
from numpy.random import Generator
from PIL import Image

from urma.adapt.engine.losses import hard
from urma.data.classes import IGNORE
from urma.data.images import Frame, Labels, Size


def random_view(
    frame: Frame,
    labels: Labels,
    crop: Size,
    scales: tuple[float, float],
    rng: Generator,
    around: int | None = None,
) -> tuple[Frame, Labels]:
    """A crop of the pair, scaled and perhaps mirrored, that holds a pixel of the class `around`.

    Where the scaled frame is smaller than the crop, its reflection fills the rest, with ignored labels.
    A plain border would bend BatchNorm's statistics.
    """
    scale, size = rng.uniform(*scales), Size.of(frame)
    shown = Size(*(max(1, min(wanted, int(side * scale))) for wanted, side in zip(crop, size, strict=True)))
    width, height = min(size.width, shown.width / scale), min(size.height, shown.height / scale)
    left, top = rng.uniform(0, size.width - width), rng.uniform(0, size.height - height)
    if around is not None and len(places := np.flatnonzero(hard(labels) == around)):
        y, x = divmod(int(rng.choice(places)), size.width)
        left = max(0, min(x - rng.uniform(0.15, 0.85) * width, size.width - width))
        top = max(0, min(y - rng.uniform(0.15, 0.85) * height, size.height - height))
    box = left, top, min(size.width, left + width), min(size.height, top + height)
    frame = np.asarray(Image.fromarray(frame).resize(shown, Image.Resampling.BILINEAR, box))
    labels = np.asarray(Image.fromarray(labels).resize(shown, Image.Resampling.NEAREST, box))
    border = (0, crop.height - shown.height), (0, crop.width - shown.width)
    frame = np.pad(frame, (*border, (0, 0)), mode="symmetric")
    filler = np.pad(np.zeros_like(labels), border, constant_values=IGNORE)
    labels = np.maximum(np.pad(labels, border, mode="symmetric"), filler)  # MASKED is reflected too
    return (frame[:, ::-1], labels[:, ::-1]) if rng.random() < 0.5 else (frame, labels)


def recolour(frame: Frame, strength: float, rng: Generator) -> Frame:
    """Other saturation, tint, brightness, contrast and gamma, each by a factor of up to e^strength."""
    if not strength:
        return frame
    saturation, brightness, contrast, gamma = np.exp(rng.uniform(-strength, strength, 4))
    tint = np.exp(rng.uniform(-strength, strength, (3, 1)) / 4)
    mixing = brightness * tint * (saturation * np.eye(3) + (1 - saturation) / 3)
    offsets = (1 - contrast) * mixing @ frame[::4, ::4].mean((0, 1))
    image = Image.fromarray(frame).convert("RGB", tuple(np.c_[contrast * mixing, offsets].ravel().tolist()))
    return np.asarray(image.point(lambda value: round(255 * (value / 255) ** math.sqrt(gamma))))
