"""Keeping a class that is thinner than DINOv2's patches, such as a vessel, as the model draws it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from urma.adapt.data.frames import FrameStore
from urma.adapt.inference.agreement import class_iou, confusion
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.model import resized
from urma.adapt.teachers import Teacher

FRAMES = 12
_RATIOS = 0.4, 0.8  # of the two IoUs in `measure_trust`, for no trust and for full trust
_NOISE = 0.3  # a class whose IoU with its own mirror image is lower has no shape worth keeping


@dataclass(frozen=True)
class ThinClassTeacher:
    """`clean` may move each class's probability only its `trust` of the way from what `teacher` says."""

    teacher: Teacher
    clean: Callable[[Teacher], Teacher]
    trust: Tensor

    def __call__(self, numbers: Sequence[int], pixels: Tensor) -> Tensor:
        own = self.teacher(numbers, pixels)
        cleaned = resized(self.clean(lambda numbers, pixels: own)(numbers, pixels), own.shape[-2:])
        trust = self.trust.view(-1, 1, 1)
        thin, others = own.lerp(cleaned, trust) * (trust < 1), (cleaned + 1e-9) * (trust == 1)
        left = (1 - thin.sum(1, keepdim=True)).clamp(min=0)
        return F.normalize(thin + left * F.normalize(others, 1, 1), 1, 1)


def measure_trust(
    model: Predictor, frames: FrameStore, numbers: Sequence[int], grid: Sequence[int]
) -> Tensor:
    """For each class, from 0 to 1. It needs no labels.

    The model's masks go through the patch grid and back, and are also compared with those of the mirrored
    frames. Speckle survives neither. A thin thing survives only the mirror.
    """
    classes, totals = len(model.model.classes), []
    for batch in frames.batches(numbers):
        pixels = frames.pixels(batch)
        labels, mirrored = model.labels(pixels), model.labels(pixels.flip(-1)).flip(-1)
        masks = labels[:, None] == torch.arange(classes, device=labels.device).view(-1, 1, 1)
        redrawn = (
            resized(F.adaptive_avg_pool2d(masks.float(), (grid[0], grid[1])), labels.shape[1:]).max(1).indices
        )
        totals.append(
            torch.stack([confusion(frames.blanked(labels), each, classes) for each in (redrawn, mirrored)])
        )
    drawn, stable = class_iou(torch.cat(totals, 1).sum(1)).nan_to_num(0)
    low, high = _RATIOS
    return ((drawn / stable - low) / (high - low)).clamp(0, 1).where(stable >= 100 * _NOISE, 1)
