"""The moving average of a student's weights, which the guard rates and a run hands back."""

import torch
from torch import Tensor

from urma.adapt.models.model import Model
from urma.adapt.settings import Averaging


class ModelEma:
    """It is also drawn towards the starting weights, which limits drift where frames are few."""

    def __init__(self, student: Model, settings: Averaging, steps: int, frames: int) -> None:
        rate, pull = 1 / max(1, settings.average * steps), settings.anchor / (settings.anchor + frames)
        self.model = student.clone().requires_grad_(False) if settings.average or pull else student
        self._means, self._weights = _floats(self.model), _floats(student)
        self._start = [each.clone() for each in self._weights if pull]
        # Two lerps in place equal one towards the weights that are first pulled back.
        self._to_weights, self._to_start = rate * (1 - pull) / (1 - rate * pull), rate * pull
        self._averages = self.model is not student

    @torch.no_grad()
    def update(self) -> None:
        if self._averages:
            torch._foreach_lerp_(self._means, self._weights, self._to_weights)
        if self._start:
            torch._foreach_lerp_(self._means, self._start, self._to_start)


def _floats(model: Model) -> list[Tensor]:
    return [each for each in (*model.parameters(), *model.network.buffers()) if each.is_floating_point()]
