"""Moving BatchNorm's statistics part of the way from the source's to the target's (UBNA)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from urma.adapt.data.frames import FrameStore
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.model import norms
from urma.data.folders import spread
from urma.system.progress import track

FRAMES, _BATCH = 32, 4


def statistics(module: nn.Module) -> list[Tensor]:
    pairs = ((layer.running_mean, layer.running_var) for layer in norms(module))
    return [values for pair in pairs for values in pair if values is not None]


def measure_statistics(source: Predictor, frames: FrameStore, numbers: Sequence[int]) -> list[Tensor]:
    """The frames' own. A layer that never runs, as in a training head, keeps what it has."""
    copy, sample = Predictor(source.model.clone(), source.compute), spread(numbers, FRAMES)
    count = -(-len(sample) // _BATCH)
    for start in track(range(count), "Measuring BatchNorm statistics"):
        for layer in norms(copy.model):
            layer.train().momentum = 1 / (start + 1)  # a plain mean over the batches
        pixels = frames.pixels(sample[start::count])
        copy.logits(pixels if len(pixels) > 1 else torch.cat([pixels, pixels.flip(-1)]))
    return statistics(copy.model)


def with_statistics(source: Predictor, target: Sequence[Tensor], amount: float) -> Predictor:
    """A copy whose statistics lie this share of the way to the target's."""
    moved = source.model.clone()
    for values, end in zip(statistics(moved), target, strict=True):
        values.lerp_(end, amount)
    return Predictor(moved, source.compute)
