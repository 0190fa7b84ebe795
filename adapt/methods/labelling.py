"""From a frame to the probabilities that its pseudo-labels are cut from."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from urma.adapt.data.frames import Frames
from urma.adapt.engine.devices import Compute
from urma.adapt.methods.edge_refinement import follow_edges
from urma.adapt.methods.linear_probe import fuse
from urma.adapt.methods.reference import stored_scores
from urma.adapt.models.model import Model, as_pixels, resized
from urma.adapt.settings import Labelling
from urma.system.prefetch import prefetch
from urma.system.progress import track


@torch.no_grad()
def predict(
    model: Model,
    frames: Frames,
    numbers: Sequence[int],
    compute: Compute,
    settings: Labelling,
    reference: Path | None = None,
) -> Iterator[tuple[int, Tensor]]:
    """Each frame's probabilities, averaged with its mirror image's, and cleaned at half size if asked."""
    edge_passes = settings.edge_passes
    loaded = track(prefetch(frames.read, numbers), "Labelling", len(numbers))
    for number, frame in zip(numbers, loaded, strict=True):
        pixels = compute.put(as_pixels([frame, frame[:, ::-1]]))
        with compute.autocast():
            logits = model(pixels).float()
        if reference or edge_passes:
            logits, pixels = F.avg_pool2d(logits, 2), F.avg_pool2d(pixels[:1], 2).contiguous()
        straight, mirrored = logits.contiguous().softmax(1).split(1)
        probabilities = (straight + mirrored.flip(-1)) / 2
        if reference:
            scores = stored_scores(reference, number)[None].to(compute.device)
            probabilities = fuse(probabilities, resized(scores, probabilities.shape[-2:]), settings)
        if edge_passes:
            probabilities = follow_edges(probabilities, pixels, edge_passes)
        yield number, resized(probabilities, frame.shape[:2])[0]
