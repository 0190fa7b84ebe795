"""A model's own opinion."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from urma.adapt.inference.predictor import Predictor


@dataclass(frozen=True)
class ModelTeacher:
    predictor: Predictor
    mirror: bool = False  # take the mean with the mirror image's probabilities

    def __call__(self, numbers: Sequence[int], pixels: Tensor) -> Tensor:
        return self.predictor.probabilities(pixels, mirror=self.mirror)
