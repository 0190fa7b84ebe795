"""What can be seen of a model's quality in its own masks."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from urma.adapt.data.augmentation import view
from urma.adapt.data.frames import FrameStore
from urma.adapt.inference.agreement import class_iou, confusion, kappa
from urma.adapt.inference.predictor import Predictor
from urma.data.classes import IGNORE

SAMPLE = 12  # frames, for a sign that needs none kept out of training
_BOX = (
    0.0,
    0.0,
    -0.8,
    0.8,
)  # the middle, mirrored. It keeps the frame's size, since some networks take no other
_TINT = 0.8, 0.7, 0.9  # a gamma for each channel
_MASK_PIXELS = 60_000  # about as many as a sign needs of a frame
_AROUND = 9  # pixels of a mask, across which contrast is compared


def observe(model: Predictor, frames: FrameStore, pixels: Tensor, tint: bool = True) -> Tensor:
    """N×3×h×w masks: the labels, those labels mirrored and zoomed, and the labels of frames so changed.

    The first two hold IGNORE where the run ignores the frames.
    """
    box, channels = pixels.new_tensor([_BOX]), pixels.shape[1]
    gammas = pixels.new_tensor([_TINT[at % 3] if tint else 1 for at in range(channels)]).view(-1, 1, 1)
    labels = frames.blanked(model.labels(pixels))
    changed = model.labels(255 * (view(pixels, box).clamp(min=0) / 255) ** gammas)
    return subsampled(torch.stack([labels, view(labels[:, None], box, "nearest")[:, 0].byte(), changed], 1))


def subsampled(maps: Tensor) -> Tensor:
    stride = max(1, round(math.sqrt(math.prod(maps.shape[-2:]) / _MASK_PIXELS)))
    return maps[..., stride // 2 :: stride, stride // 2 :: stride].contiguous()


def stability(masks: Tensor, classes: int) -> float:
    """Mean IoU under that change. An absent class is 0, so saying one thing everywhere scores least."""
    return float(class_iou(_under_change(masks, classes)).nansum() / classes)


def familiarity(masks: Tensor, classes: int) -> float:
    """Cohen's kappa under that change, which is low where a model only guesses."""
    return kappa(_under_change(masks, classes))


def shares(labels: Tensor, classes: int) -> list[float]:
    """Of the pixels, by class, in percent."""
    pixels = labels.flatten().bincount(minlength=classes)[:classes].double()
    return (100 * pixels / pixels.sum().clamp(min=1)).tolist()


def contrasts(pixels: Tensor) -> Tensor:
    """N×2×h×w: how each pixel differs from the next one down and across, against what is usual around it."""
    small = subsampled(F.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False))
    steps = torch.stack([(small.roll(-1, axis) - small).abs().mean(1) for axis in (2, 3)], 1)
    steps[:, 0, -1], steps[:, 1, :, -1] = 0, 0
    usual = F.avg_pool2d(steps.mean(1, keepdim=True), _AROUND, 1, _AROUND // 2, count_include_pad=False)
    return steps / (usual + 0.5)


def edge_fit(labels: Tensor, contrast: Tensor) -> float:
    """The contrast along the labels' borders, over that of the whole frames. Borders drawn blindly get 1."""
    labels = F.interpolate(labels[:, None], contrast.shape[-2:], mode="nearest-exact")
    others = torch.cat([labels.roll(-1, axis) for axis in (2, 3)], 1)
    borders = (labels != others) & (labels != IGNORE) & (others != IGNORE)
    borders[:, 0, -1], borders[:, 1, :, -1] = False, False
    return float((contrast * borders).sum() / (borders.sum() * contrast.mean()).clamp(min=1e-6))


def _under_change(masks: Tensor, classes: int) -> Tensor:
    return confusion(masks[:, 1], masks[:, 2], classes).sum(0)
