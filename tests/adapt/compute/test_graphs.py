"""A step that is replayed gives what it would have given eagerly."""

import gc
import logging
import random
import weakref

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from support.cuda import needs_cuda
from support.pretend_device import DEVICE, pretending
from urma.adapt import adapt, distil, train
from urma.adapt.compute.graphs import Replayed
from urma.adapt.training import fit

CPU, STEPS, EAGER_STEPS = torch.device("cpu"), 7, 3


def tensors(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


class Recording(TorchDispatchMode):
    """Like a CUDA graph it holds operations, with the very tensors and numbers that they were given."""

    def __init__(self):
        super().__init__()
        self.calls, self.before = [], {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        for storage in (each.untyped_storage() for each in tensors(args, kwargs)):
            self.before.setdefault(storage.data_ptr(), (storage, storage.clone()))
        self.calls.append((func, args, kwargs or {}, result := func(*args, **kwargs or {})))
        return result

    def undo(self):
        for storage, before in self.before.values():
            storage.copy_(before)

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, fixed in self.calls:
            for old, new in zip(tensors(fixed), tensors(func(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class Recorder:
    """Stands in for `Cuda`. Capturing changes nothing, and replaying runs none of the step's Python."""

    def __init__(self, device=CPU):
        self.device, self.replays = device, 0

    def run(self, work):
        return work()

    def capture(self, work):
        def refuse():
            raise RuntimeError("operation not permitted when stream is capturing")

        def replay():
            self.replays += 1
            recording.replay()

        recording = Recording()
        try:
            with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng([]), recording:
                patch.setattr(torch.cpu, "synchronize", refuse)
                return replay, work()
        finally:
            recording.undo()


@pytest.fixture
def both(model_file, city, cwd, monkeypatch, caplog):
    """Runs eagerly and replayed, holds the results against each other, and counts the replays."""
    caplog.set_level(logging.INFO, "urma")

    def run(verb=train, **options):
        def results(out):
            random.seed(0)
            np.random.seed(0)
            run = verb(model=model_file, **city, steps=STEPS, device="cpu", out=out, **options)
            return run.product_weights.read_bytes(), run.metrics_file.read_text()

        eager, recorder = results("eager"), Recorder()
        monkeypatch.setattr(fit, "replayed", lambda step, _: Replayed(step, recorder))
        assert results("replayed") == eager
        return recorder.replays

    return run


@pytest.mark.parametrize("kind", ["urma-plus", "urma", "fp16", "distil", "train"])
def test_replayed_steps_give_the_bytes_of_eager_ones(both, model_file, kind, caplog):
    usual = {"precision": "fp32", "checks": 2, "lr": 0.01}
    verb, options = {
        "urma-plus": (adapt, usual | {"reference": "none", "guard": False}),
        "urma": (adapt, usual | {"method": "urma"}),
        "fp16": (adapt, usual | {"method": "tent", "precision": "fp16", "accumulate": 2}),
        "distil": (distil, usual | {"student": model_file}),
        "train": (train, {}),
    }[kind]
    assert both(verb, **options) == STEPS - EAGER_STEPS
    assert "eagerly" not in caplog.text


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("logits = logits / (1 + logits.abs().max().item())", "waits for the host in _local_scalar_dense"),
        ("logits = logits * 2 if self.training and torch.rand(()) < 0.5 else logits", "waits for the host"),
        ("logits = logits * 2 if self.training and random.random() < 0.9 else logits", "random numbers"),
        ("logits = logits * 2 if self.training and numpy.random.rand() < 0.9 else logits", "random numbers"),
        ("self.n = vars(self).get('n', 0) + self.training; logits = logits * (1 + self.n)", "differ"),
        ("torch.cpu.synchronize()", "not permitted when stream is capturing"),
    ],
)
def test_a_network_that_cannot_be_captured_runs_eagerly_and_the_log_says_so(
    both, model_file, edit, caplog, line, why
):
    code = model_file.parent / "tiny_net.py"
    edit(code, "        return F", f"        {line}\n        return F")
    code.write_text("import random, numpy, torch" + code.read_text())
    assert both() == 0
    [said] = [text for text in caplog.messages if "runs eagerly, with the same result" in text]
    assert why in said


def test_a_number_that_torch_draws_on_the_host_is_not_captured():
    with pretending():
        step = Replayed(lambda values: values * torch.rand(()), Recorder(DEVICE))
        assert len({step(torch.ones(1, device=DEVICE)).item() for _ in range(STEPS)}) == STEPS
    assert step.is_eager


def test_the_stand_in_would_show_a_value_that_capture_fixed():
    step = Replayed(lambda values: values * max(1, len(found) - 3), Recorder())
    found = []
    for _ in range(STEPS):
        found.append(step(torch.ones(())).item())
    assert found == [1] * STEPS  # eagerly it ends with 2 and 3


def test_a_graph_goes_with_its_step():
    step = Replayed(lambda values: values + 1, Recorder())
    for _ in range(STEPS):
        step(torch.ones(1))
    gc.disable()
    try:
        kept, step = weakref.ref(step), None
        assert kept() is None
    finally:
        gc.enable()


@needs_cuda
def test_on_a_gpu_a_real_graph_trains_as_eager_steps_do(run_plus, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "urma")
    options = {"method": "urma", "steps": 12, "lr": 0.01, "device": "cuda", "precision": "fp32"}
    replayed = run_plus("replayed", **options)
    assert "eagerly" not in caplog.text
    monkeypatch.setattr(fit, "replayed", lambda step, _: step)
    eager = run_plus("eager", **options)
    torch.testing.assert_close(
        load_file(replayed.adapted_weights), load_file(eager.adapted_weights), rtol=0, atol=1e-4
    )
