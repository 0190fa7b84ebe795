"""What can be seen of a model's quality in its own masks."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from urma.adapt.data.frames import Frames
from urma.adapt.engine.devices import Compute
from urma.adapt.models.model import Model, as_pixels
from urma.data.classes import IGNORE
from urma.data.images import Frame, Labels, Size
from urma.metrics.scores import Confusion, class_iou, confusion
from urma.system.prefetch import prefetch

SAMPLE = 12  # frames, for a sign that needs none kept out of training
_ZOOM = 1.25
_TINT = 0.8, 0.7, 0.9  # a gamma for each channel
_MASK_PIXELS = 60_000  # about as many as a sign needs of a frame

# 3×H×W for a frame: its labels, those labels mirrored and zoomed, and the labels of a mirrored, zoomed and
# tinted copy of the frame. The first two hold IGNORE where the run ignores the frame.
Masks = NDArray[np.uint8]


def observe(
    model: Model,
    frames: Frames,
    numbers: Sequence[int],
    compute: Compute,
    tint: tuple[float, float, float] = _TINT,
) -> Iterator[Masks]:
    for frame in prefetch(frames.read, numbers):
        changed = 255 * (_zoomed(frame, Image.Resampling.BILINEAR) / 255) ** tint
        labels, other = label(model, [frame, changed.round().astype(np.uint8)], compute)
        labels = without_ignored(labels, frames)
        yield subsampled(np.stack([labels, _zoomed(labels, Image.Resampling.NEAREST), other]))


def stability(masks: Sequence[Masks], classes: int) -> float:
    """Mean IoU under that change. An absent class is 0, so saying one thing everywhere scores least."""
    return sum(score or 0 for score in class_iou(_consistency(masks, classes))) / classes


def shares(labels: Labels, classes: int) -> list[float]:
    """Of the pixels, by class, in percent."""
    pixels = np.bincount(labels[labels != IGNORE], minlength=classes)
    return (100 * pixels / max(1, pixels.sum())).tolist()


def familiarity(model: Model, frames: Frames, numbers: Sequence[int], compute: Compute) -> float:
    """Cohen's kappa of the labels under mirroring and zoom, which is low where a model only guesses."""
    counts = _consistency([*observe(model, frames, numbers, compute, tint=(1, 1, 1))], len(model.classes))
    joint = counts / max(1, counts.sum())
    chance = joint.sum(0) @ joint.sum(1)
    return float((joint.trace() - chance) / (1 - chance)) if chance < 1 else 0.0


@torch.no_grad()
def label(model: Model, frames: Sequence[Frame], compute: Compute) -> Labels:
    with compute.autocast():
        return model(compute.put(as_pixels(frames))).max(1).indices.byte().cpu().numpy()


def without_ignored(labels: Labels, frames: Frames) -> Labels:
    return labels if frames.ignore is None else np.where(frames.ignore, np.uint8(IGNORE), labels)


def subsampled(labels: Labels) -> Labels:
    stride = max(1, round(math.sqrt(math.prod(labels.shape[-2:]) / _MASK_PIXELS)))
    return labels[..., stride // 2 :: stride, stride // 2 :: stride].copy()


def _consistency(masks: Sequence[Masks], classes: int) -> Confusion:
    return np.sum([confusion(expected, found, classes) for _, expected, found in masks], 0)


def _zoomed(image: Labels, resample: Image.Resampling) -> Labels:
    """The middle, mirrored, at the same size, since some networks take no other."""
    size = Size.of(image)
    left, top = (side * (1 - 1 / _ZOOM) / 2 for side in size)
    box = left, top, size.width - left, size.height - top
    return np.asarray(Image.fromarray(image).resize(size, resample, box))[:, ::-1]
