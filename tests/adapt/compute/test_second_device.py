"""Whole runs on a device that is not the host. No tensor is in the wrong place, and no step waits."""

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from support.pretend_device import DEVICE, pretending
from urma.adapt import adapt, distil, train
from urma.adapt.compute.graphs import Trace
from urma.adapt.settings import METHODS
from urma.adapt.state import checkpointing
from urma.adapt.training import fit

STEPS = 3


@pytest.fixture
def traces(monkeypatch):
    """Of each step, from cropping to the moving average."""
    found = []

    def traced(step, compute):
        def call(*inputs):
            with Trace(compute.device) as trace:
                found.append(trace)
                return step(*inputs)

        return call

    monkeypatch.setattr(fit, "replayed", traced)
    return found


@pytest.fixture
def start(model_file, city, cwd):
    mask = Image.new("L", (64, 48))
    mask.paste(255, (0, 40, 64, 48))
    mask.save("mask.png")

    def run(verb, out="run", **options):
        usual = {} if verb is train else {"ignore": "mask.png", "checks": 1, "precision": "fp16"}
        return verb(model=model_file, **city, out=out, **{"steps": STEPS, "accumulate": 2} | usual | options)

    return run


@pytest.mark.parametrize("kind", [*METHODS, "distil", "train"])
def test_no_step_waits_for_the_host_and_each_is_like_the_last(start, traces, kind, model_file, reference):
    verb, options = {
        "distil": (distil, {"student": model_file, "size": "48x32"}),
        "train": (train, {}),
        "urma-plus": (adapt, {"reference": reference}),
    }.get(kind, (adapt, {"method": kind, "rounds": 1}))
    with pretending():
        run = start(verb, **options)
    assert run.record["compute"]["device"] == str(DEVICE)
    assert len(traces) == run.record["steps"] == (0 if kind == "bn" else STEPS)
    assert [trace.waits for trace in traces] == [[]] * len(traces)
    if traces:
        names = {name for name, *_ in traces[-1].operations}
        assert names >= {"grid_sampler_2d", "convolution_backward"}
        assert names & {"_fused_adamw_", "_fused_sgd_"}
        assert ("_amp_update_scale_" in names) == (kind != "train")
        assert ("_foreach_lerp_" in names) == (kind in ("urma-plus", "distil"))
        assert traces[-1].operations == traces[-2].operations


def test_a_stopped_run_with_every_teacher_ends_as_on_the_host(start, traces, city, reference, monkeypatch):
    labels = city["data"] / "tinytown/labels/train"
    options = {"reference": reference, "tune_steps": 1, "labels": labels, "precision": "fp32", "guard": False}
    options |= {"decoders": 0, "accumulate": 1}  # whose first weights each device draws for itself

    def stop(step, _model):
        if step == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpointing, "LEAST_SECONDS", 0)
    with pretending():
        with pytest.raises(KeyboardInterrupt, match="Step 2 is saved"):
            start(adapt, **options, watcher=stop)
        run = adapt(resume=True, out="run")
    assert not any(trace.waits for trace in traces)
    on_host = start(adapt, "host", **options)
    torch.testing.assert_close(
        load_file(run.adapted_weights), load_file(on_host.adapted_weights), rtol=0, atol=1e-3
    )


@pytest.mark.parametrize(
    "read",
    [
        "logits.sum().item()",
        "bool(logits.any())",
        "logits.tolist()",
        "logits.detach().cpu().numpy()",
        "logits[logits > 0]",
        "logits.nonzero()",
        "logits.new_tensor([1.0])",
    ],
)
def test_a_network_that_waits_is_seen_to(start, traces, model_file, edit, read):
    edit(model_file.parent / "tiny_net.py", "        return F", f"        {read}\n        return F")
    with pretending():
        start(train, steps=1, accumulate=1)
    assert len(traces[0].waits) == 1


def test_the_device_refuses_what_a_gpu_would():
    with pretending():
        values = torch.ones(2, device=DEVICE)
        assert (values * torch.tensor(3.0)).tolist() == [3, 3]
        with pytest.raises(RuntimeError, match="same device"):
            values + torch.ones(2)
        with pytest.raises((RuntimeError, TypeError)):
            values.numpy()
