"""The self-test of torch on one device: labelling and training, in each precision that it has."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from urma.adapt.engine.devices import Compute, pick_compute, pick_device
from urma.adapt.engine.losses import label_loss
from urma.adapt.engine.optimisation import Batch, OptimiserWrapper, Share
from urma.adapt.models.model import Model, as_pixels, load_model
from urma.benchmarks.self_test.reference import MODEL, SIZE, agreement, reference
from urma.system import hardware

STEPS = 20
MOST_LEFT = 0.5  # of the loss


def checks(name: str) -> dict[str, Callable[[], tuple[bool, str]]]:
    device = pick_device(name)
    on_gpu = device.type == "cuda"
    has_bf16 = torch.cuda.get_device_capability(device) >= (8, 0) if on_gpu else hardware.has_bf16()
    return {
        f"{precision} {work.__name__.lstrip('_')}": partial(_check, work, device, precision)
        for precision in ("fp32", *["fp16"] * on_gpu, *["bf16"] * has_bf16)
        for work in (_labels, _training)
    }


def _check(
    work: Callable[[Model, Compute], tuple[bool, str]], device: torch.device, precision: str
) -> tuple[bool, str]:
    model = load_model(MODEL)
    compute = pick_compute(model, SIZE, device, precision)
    with compute.strict():
        return work(compute.place(model), compute)


def _labels(model: Model, compute: Compute) -> tuple[bool, str]:
    with compute.autocast():
        return agreement(partial(model.segment, size=SIZE))


def _training(model: Model, compute: Compute) -> tuple[bool, str]:
    """Learn the reference's labels from frames whose red and blue are swapped."""
    frames, labels = zip(*reference(), strict=True)
    pixels = compute.put(as_pixels(frames).flip(1))
    batch = Batch(pixels, torch.from_numpy(np.stack(labels)).long().to(compute.device))
    optimiser = torch.optim.SGD(model.requires_grad_().parameters(), 0.003, momentum=0.9, fused=True)
    wrapper = OptimiserWrapper(model, optimiser, compute)

    def losses(part: Batch, _: Share) -> dict[str, Tensor]:
        with compute.autocast():
            logits = model(part.pixels)
        return {"loss": label_loss(logits, part.labels)}

    first, *_, last = (float(wrapper.step(batch, losses)["loss"]) for _ in range(STEPS))
    return last < MOST_LEFT * first, f"the loss went from {first:.2f} to {last:.2f}"
