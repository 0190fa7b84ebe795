"""The self-test of torch on one device: labelling and training, in each precision that it has."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from urma.adapt.compute.devices import Compute, pick_device
from urma.adapt.compute.graphs import replayed
from urma.adapt.data.targets import Targets, hard_targets
from urma.adapt.inference.predictor import Predictor, pick_compute
from urma.adapt.models.model import Model, as_pixels, load_model
from urma.adapt.settings import METHODS
from urma.adapt.training.student import Student
from urma.benchmarks.self_test.reference import MODEL, SIZE, agreement, reference
from urma.system import hardware

STEPS = 20
MOST_LEFT = 0.5  # of the loss
_SETTINGS = {"lr": 0.003, "head_rate": 1.0, "batch_norm": "set", "weight_decay": 0.0}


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
    return agreement(partial(Predictor(model, compute).segment, size=SIZE))


def _training(model: Model, compute: Compute) -> tuple[bool, str]:
    """Learn the reference's labels from frames whose red and blue are swapped. On a GPU, as a CUDA graph."""
    frames, labels = zip(*reference(), strict=True)
    pixels = compute.put(as_pixels(frames).flip(1))
    planes = hard_targets(torch.from_numpy(np.stack(labels))).to(compute.device)
    student = Student(model, METHODS["self-training"].changed(_SETTINGS), compute)
    step = replayed(lambda rate: student.step(pixels, Targets.unpack(planes), rate), compute)
    first, *_, last = (float(step(pixels.new_ones(()))[0]) for _ in range(STEPS))
    return last < MOST_LEFT * first, f"the loss went from {first:.2f} to {last:.2f}"
