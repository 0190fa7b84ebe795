"""Work that many trials repeat, kept on disk. That changes their minutes and no score."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from urma.adapt.data.frames import Frames
from urma.adapt.engine.devices import Compute
from urma.adapt.guard import signs
from urma.adapt.methods.reference import Reference
from urma.adapt.models.checkpoints import read_weights, write_weights
from urma.adapt.models.model import Model
from urma.data.images import Frame, Labels, Size, read_frame, resize_frame


@contextmanager
def sharing(work: Path) -> Iterator[None]:
    """The reference's features and a model's labels, for each frame. Beside a GPU, decoded frames instead."""
    compute_features, compute_labels = Reference.features, signs.label

    def features(reference: Reference, frame: Frame) -> Tensor:
        name = f"{reference.dtype}-{hashlib.sha256(frame.tobytes()).hexdigest()}"
        return _kept(work / "features" / name, lambda: compute_features(reference, frame))

    def label(model: Model, frames: Sequence[Frame], compute: Compute) -> Labels:
        sums = torch.stack([each.sum() for each in (*model.parameters(), *model.buffers())]).tolist()
        name = hashlib.sha256(np.stack(frames).tobytes() + f"{sums} {compute}".encode()).hexdigest()
        return _kept(
            work / "labels" / name, lambda: torch.tensor(compute_labels(model, frames, compute))
        ).numpy()

    if torch.cuda.is_available():
        with mock.patch.object(Frames, "read", lambda frames, at: _decoded(frames.paths[at], frames.size)):
            yield
        return
    with mock.patch.object(Reference, "features", features), mock.patch.object(signs, "label", label):
        yield


@cache
def _decoded(path: Path, size: Size) -> Frame:
    return resize_frame(read_frame(path), size, "bilinear")


def _kept(stem: Path, make: Callable[[], Tensor]) -> Tensor:
    if not (path := Path(f"{stem}.safetensors")).exists():
        write_weights(path, {"features": make()})
    return read_weights(path)["features"]
