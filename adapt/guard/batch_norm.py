"""Choosing how far to move BatchNorm's statistics."""

from collections.abc import Sequence

import torch
from torch import Tensor

from urma.adapt.data.frames import FrameStore
from urma.adapt.guard.separability import principal_components, separability
from urma.adapt.guard.signs import observe, stability, subsampled
from urma.adapt.inference.batch_norm import with_statistics
from urma.adapt.inference.predictor import Predictor
from urma.system.progress import track

AMOUNTS = 0, 0.25, 0.5, 0.75, 1
_NEARLY = 0.975  # of the best rating. The source statistics stay if they reach this


def choose_amount(
    source: Predictor,
    target: Sequence[Tensor],
    frames: FrameStore,
    numbers: Sequence[int],
    features: Tensor | None,
) -> float:
    """That whose labels rate best, by separability or else by stability. It is 0 if they hardly gain."""
    classes, batches = len(source.model.classes), list(map(frames.pixels, frames.batches(numbers)))
    components = None if features is None else principal_components(features)

    def rating(model: Predictor) -> float:
        if components is None:
            return stability(torch.cat([observe(model, frames, pixels) for pixels in batches]), classes)
        labels = torch.cat([model.labels(pixels) for pixels in batches])
        return separability(subsampled(frames.blanked(labels)), components, classes).miou

    found = {
        each: rating(with_statistics(source, target, each))
        for each in track(AMOUNTS, "Choosing BatchNorm statistics")
    }
    best = max(AMOUNTS, key=found.__getitem__)
    return best if found[0] < _NEARLY * found[best] else 0
