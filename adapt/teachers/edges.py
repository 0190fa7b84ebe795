"""Drawing soft labels towards the frame's own edges, as pixel-adaptive mask refinement does."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from urma.adapt.models.model import resized
from urma.adapt.teachers import Teacher

_REACH = 6
_NEIGHBOURS = [(y * far, x * far) for far in (1, 3, _REACH) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
_SHARPNESS = 0.3  # of the mean difference around a pixel, so that dark frames fare as bright ones do


@dataclass(frozen=True)
class EdgeTeacher:
    """It answers at half size."""

    teacher: Teacher
    passes: int

    def __call__(self, numbers: Sequence[int], pixels: Tensor) -> Tensor:
        small = F.avg_pool2d(pixels, 2).contiguous()
        return follow_edges(resized(self.teacher(numbers, pixels), small.shape[-2:]), small, self.passes)


def follow_edges(probabilities: Tensor, pixels: Tensor, passes: int) -> Tensor:
    """Replace each pixel's probabilities with the mean of its neighbours', the more the nearer in colour."""
    differences = torch.stack([(other - pixels).abs().mean(1, keepdim=True) for other in _shifted(pixels)])
    affinities = (-differences / (_SHARPNESS * differences.mean(0) + 0.25)).softmax(0)
    for _ in range(passes):
        others, probabilities = _shifted(probabilities), torch.zeros_like(probabilities)
        for affinity, other in zip(affinities, others, strict=True):
            probabilities.addcmul_(affinity, other)
    return probabilities


def _shifted(maps: Tensor) -> list[Tensor]:
    padded, (height, width) = F.pad(maps, (_REACH,) * 4, "replicate"), maps.shape[-2:]
    return [padded.narrow(-2, _REACH + y, height).narrow(-1, _REACH + x, width) for y, x in _NEIGHBOURS]
