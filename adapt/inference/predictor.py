"""Every forward pass of a model outside training."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from urma.adapt.compute.devices import Compute, fastest_first
from urma.adapt.models.model import Model, as_pixels, resized
from urma.data.images import Frame, Labels, Size, resize_frame, resize_labels
from urma.errors import UsageError
from urma.system.shortages import lacking_memory


@dataclass(frozen=True)
class Predictor:
    """It takes N×C×H×W pixels, on any device, and answers on its own."""

    model: Model
    compute: Compute

    @torch.no_grad()
    def logits(self, pixels: Tensor) -> Tensor:
        with self.compute.autocast():
            return self.model(self.compute.put(pixels)).float()

    def labels(self, pixels: Tensor) -> Tensor:
        return self.logits(pixels).max(1).indices.byte()  # on a CPU, argmax is several times slower

    def probabilities(
        self, pixels: Tensor, shape: Sequence[int] | None = None, mirror: bool = False
    ) -> Tensor:
        """At `shape`, or the pixels' own. With `mirror`, the mean over each frame and its mirror image."""
        found = resized(self.logits(pixels), shape or pixels.shape[-2:]).contiguous().softmax(1)
        return (found + self.probabilities(pixels.flip(-1), shape).flip(-1)) / 2 if mirror else found

    def segment(self, frame: Frame, size: Size) -> Labels:
        """A frame's labels at its own size, as an export that works at `size` gives them."""
        if self.model.tiling:
            with self.compute.autocast():
                return self.model.segment(frame, size)
        [labels] = self.labels(as_pixels([resize_frame(frame, size, self.model.resize)]))
        return resize_labels(labels.cpu().numpy(), Size.of(frame))


def pick_compute(model: Model, size: Size, device: torch.device, precision: str = "auto") -> Compute:
    """The fastest way that this hardware has and that this network can take."""
    for compute in fastest_first(device, precision):
        if compute == Compute(device) or _works(model, size, compute):
            return compute
    raise UsageError(f"The network of {model.file.path} fails in {precision}. Leave out --precision.")


def _works(model: Model, size: Size, compute: Compute) -> bool:
    """A network that calls view(), for one, fails on channels-last tensors."""
    try:
        with compute.autocast():
            logits = compute.place(model.clone().requires_grad_())(compute.put(model.trial(size)))
        if compute.spoils_gradients(logits):
            return False
        logits.float().mean().backward()
    except (RuntimeError, TypeError) as error:
        if isinstance(error, torch.OutOfMemoryError) or lacking_memory(error):
            raise  # the next choice, fp32, would need more
        return False
    return bool(logits.isfinite().all())
