"""Moving BatchNorm's statistics part of the way from the source's to the target's (UBNA)."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from urma.adapt.data.frames import Frames, spread
from urma.adapt.engine.devices import Compute
from urma.adapt.guard import signs
from urma.adapt.guard.separability import separability
from urma.adapt.guard.signs import SAMPLE, observe, stability, subsampled, without_ignored
from urma.adapt.models.model import Model, as_pixels
from urma.system.prefetch import prefetch
from urma.system.progress import track

AMOUNTS = 0, 0.25, 0.5, 0.75, 1
_BATCHES, _BATCH = 8, 4
_NEARLY = 0.975


def norms(module: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]


def move_statistics(
    model: Model,
    frames: Frames,
    numbers: Sequence[int],
    amount: float | None,
    compute: Compute,
    features: Mapping[int, Tensor] | None = None,
) -> float:
    """Move them by `amount`, or else by the least whose labels rate about as well as any's.

    They are rated by their separability in some frames' `features`, or else by their stability.
    """
    if amount == 0 or not _statistics(model):
        return 0
    source = [values.clone() for values in _statistics(model)]
    target = _measure(model, frames, numbers, compute)

    def move(share: float) -> None:
        for values, start, end in zip(_statistics(model), source, target, strict=True):
            values.copy_(start.lerp(end, share))

    if amount is None:
        found = {}
        for share in track(AMOUNTS, "Choosing statistics"):
            move(share)
            found[share] = _rating(model, frames, numbers, compute, features)
        amount = min(share for share in AMOUNTS if found[share] >= _NEARLY * max(found.values()))
    move(amount)
    return amount


def _rating(
    model: Model,
    frames: Frames,
    numbers: Sequence[int],
    compute: Compute,
    features: Mapping[int, Tensor] | None,
) -> float:
    if not features:
        return stability([*observe(model, frames, spread(numbers, SAMPLE), compute)], len(model.classes))
    labels = np.concatenate(
        [signs.label(model, [frame], compute) for frame in prefetch(frames.read, list(features))]
    )
    labels = subsampled(without_ignored(labels, frames))
    return separability(labels, torch.stack(list(features.values())), len(model.classes))


def _statistics(model: Model) -> list[Tensor]:
    pairs = ((layer.running_mean, layer.running_var) for layer in norms(model))
    return [values for pair in pairs for values in pair if values is not None]


@torch.no_grad()
def _measure(model: Model, frames: Frames, numbers: Sequence[int], compute: Compute) -> list[Tensor]:
    """The target's statistics. A layer that never runs, as in a training head, keeps its own."""
    copy, sample = model.clone(), spread(numbers, _BATCHES * _BATCH)
    count = -(-len(sample) // _BATCH)
    for start in track(range(count), "Measuring statistics"):
        for layer in norms(copy):
            layer.train().momentum = 1 / (start + 1)  # a plain mean over the batches
        batch = [frames.read(number) for number in sample[start::count]]
        with compute.autocast():
            copy(compute.put(as_pixels(batch if len(batch) > 1 else [*batch, batch[0][:, ::-1]])))
    return _statistics(copy)


def frames_read(frames: int, choosing: bool) -> int:
    return min(frames, _BATCHES * _BATCH) // 2 + choosing * len(AMOUNTS) * min(frames, SAMPLE)
