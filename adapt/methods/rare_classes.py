"""Showing the student more of the classes that are rare in its pseudo-labels."""

from collections.abc import Mapping

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from urma.adapt.engine.losses import hard
from urma.data.images import Frame, Labels

_LEAST_SHARE = 1e-3  # a class below this is likelier a mistake than a rarity, and is drawn less


class RareClasses:
    """`pixels` holds, by frame, how many pixels each class has."""

    def __init__(self, pixels: Mapping[int, NDArray[np.int64]]) -> None:
        self.numbers, self.pixels = list(pixels), np.array(list(pixels.values()))

    def __bool__(self) -> bool:
        return bool(self.pixels.any())

    def draw(self, rng: Generator) -> tuple[int, int]:
        """A frame and a class in it: the class by its rarity, then a frame by how much of it there is."""
        shares = self.pixels.sum(0) / self.pixels.sum()
        class_ = _pick(np.minimum(shares / _LEAST_SHARE, 1) / np.maximum(shares, _LEAST_SHARE) ** 0.5, rng)
        return self.numbers[_pick(self.pixels[:, class_] ** 0.75, rng)], class_


def paste(onto: tuple[Frame, Labels], source: tuple[Frame, Labels], class_: int) -> tuple[Frame, Labels]:
    """One class of `source`, cut out along its labels and laid over another crop."""
    inside = hard(source[1]) == class_
    return np.where(inside[..., None], source[0], onto[0]), np.where(inside, source[1], onto[1])


def _pick(weights: NDArray[np.float64], rng: Generator) -> int:
    return int(rng.choice(len(weights), p=weights / weights.sum()))
