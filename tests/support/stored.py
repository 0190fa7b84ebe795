"""Resuming a run that an earlier release stored."""

import copy
import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from urma.adapt.training.ema import ModelEma
from urma.adapt.training.student import Student


def resume(verb, *arguments, out, **options):
    """The finished run, once it is sure that it went on from the stored step, weights and optimiser."""
    saved = torch.load(Path(out, "resume/state.pt"), weights_only=True)["value"]
    states, averages, step, update = [], [], Student.step, ModelEma.update

    def watched_step(student, *batch):
        states.append(copy.deepcopy(student.state()))
        return step(student, *batch)

    def watched_update(average):
        averages.append(copy.deepcopy(average.model.state_dict()))
        update(average)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Student, "step", watched_step)
        patch.setattr(ModelEma, "update", watched_update)
        run = verb(*arguments, out=out, resume=True, **options)
    assert len(states) == run.record["steps"] - saved["step"] > 0
    then, now = saved["state"].get("student", saved["state"]), states[0]
    assert_same(list(now["network"].values()), list(then["network"].values()))
    if saved["step"]:
        assert_same(now["optimiser"]["state"], then["optimiser"]["state"])
    if average := saved["state"].get("teacher") or saved["state"].get("average"):
        assert_same(averages[0], average)
    logged = [json.loads(line)["step"] for line in run.metrics_file.read_text().splitlines()]
    assert logged == sorted(set(logged))
    return run


def assert_same(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def distance(path, twin, start):
    """From the twin's weights, as a share of how far those are from the start. Other crops are drawn now."""
    assert load_file(path).keys() == load_file(twin).keys()
    now, then, first = map(_weights, (path, twin, start))
    return float((now - then).norm() / (then - first).norm())


def _weights(path):
    found = {key.removeprefix("network."): value for key, value in load_file(path).items()}
    own = (key for key in sorted(found) if key.endswith(("weight", "bias")) and "auxiliary" not in key)
    return torch.cat([found[key].flatten() for key in own])
