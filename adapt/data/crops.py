"""The crops that the student learns from."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from urma.adapt.data.augmentation import random_view, recolour
from urma.adapt.data.frames import Frames
from urma.adapt.engine.losses import MASKED
from urma.adapt.engine.optimisation import Draw, shuffled
from urma.adapt.methods.rare_classes import RareClasses, paste
from urma.adapt.settings import Crops
from urma.data.classes import IGNORE
from urma.data.images import Frame, Labels, Size, resize_labels

_BYTES_A_PIXEL = 7  # of a frame and its soft labels


class LabelSource(Protocol):
    @property
    def pixels(self) -> Mapping[int, NDArray[np.int64]]:
        """By frame, how many pixels each class has."""

    def read(self, frame: int) -> NDArray[Any]: ...


def examples(
    frames: Frames,
    numbers: Sequence[int],
    labels: LabelSource | None,
    crop: Size,
    settings: Crops,
    seed: int,
    memory: int = 0,
) -> Draw:
    """The labels may have been made at another size than `frames` has. What those ignore is MASKED.

    Up to `memory` bytes of frames and labels stay decoded.
    """
    rare = RareClasses(labels.pixels if labels else {})

    @lru_cache(memory // (_BYTES_A_PIXEL * frames.size.width * frames.size.height))
    def pair(number: int) -> tuple[Frame, Labels]:
        frame = frames.read(number)
        known = labels.read(number) if labels else np.full(frame.shape[:2], IGNORE, np.uint8)
        known = resize_labels(known, frames.size)
        if frames.ignore is not None:
            known = np.where(frames.ignore, np.int32(MASKED), known)
        return frame, known

    def view(number: int, rng: Generator, around: int | None = None) -> tuple[Frame, Labels]:
        return random_view(*pair(number), crop, (settings.min_scale, settings.max_scale), rng, around)

    def draw(example: int, rng: Generator) -> tuple[Frame, Labels]:
        if rare and rng.random() < settings.rare:
            number, class_ = rare.draw(rng)
            frame, known = view(number, rng, class_)
        else:
            frame, known = view(shuffled(numbers, example, seed), rng)
        if rare and rng.random() < settings.paste:
            number, class_ = rare.draw(rng)
            frame, known = paste((frame, known), view(number, rng, class_), class_)
        return recolour(frame, settings.colour, rng), known

    return draw
