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
_NEARLY = 0.975


def choose_amount(
    source: Predictor,
    target: Sequence[Tensor],
    frames: FrameStore,
    numbers: Sequence[int],
    features: Tensor | None,
) -> float:
    """The least whose labels rate about as well as any's: by separability, or else by stability."""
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
    return min(each for each in AMOUNTS if found[each] >= _NEARLY * max(found.values()))
