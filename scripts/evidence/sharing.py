"""Work that many trials repeat, kept on disk. That changes their minutes and no score."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor

from urma.adapt.inference.reference import Reference
from urma.adapt.models.checkpoints import read_weights, write_weights


@contextmanager
def sharing(work: Path) -> Iterator[None]:
    """DINOv2's features of each frame. A GPU computes them faster than it reads them."""
    compute = Reference.features

    def of_frame(reference: Reference, pixels: Tensor) -> Tensor:
        digest = hashlib.sha256(pixels.contiguous().numpy().data).hexdigest()
        path = work / "features" / f"{reference.digest[:8]}-{reference.dtype}-{digest}.safetensors"
        if not path.exists():
            write_weights(path, {"features": compute(reference, pixels).contiguous()})
        return read_weights(path)["features"]

    def features(reference: Reference, pixels: Tensor) -> Tensor:
        if not pixels.is_cpu:
            return compute(reference, pixels)
        return torch.cat([of_frame(reference, each) for each in pixels.split(1)])

    with mock.patch.object(Reference, "features", features):
        yield
