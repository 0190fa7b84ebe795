import numpy as np
import torch

from support import tiny
from urma.adapt.commands.lifecycle import execute
from urma.adapt.commands.options import Options
from urma.adapt.commands.plan import Plan, Teaching
from urma.adapt.compute.devices import Compute
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.model import load_model
from urma.adapt.settings import DISTILLING
from urma.adapt.training.student import Student
from urma.data.images import Size

CPU = Compute(torch.device("cpu"))


def test_a_new_kind_of_run_needs_only_a_plan(model_file, frames, tmp_path):
    """It teaches a blank student, at another size."""
    teacher, small = load_model(model_file), frames.at(Size(48, 36), "bilinear")
    blank = teacher.clone()
    for weight in blank.head.parameters():
        torch.nn.init.zeros_(weight)
    frame, truth = tiny.scene(np.random.default_rng(9))
    assert (blank.segment(frame, small.size) == truth).mean() < 0.6

    def plan(options, _device, _started):
        settings = DISTILLING.changed({"lr": 0.005, "checks": 1})
        return Plan(
            options=options, name="small", title="Teaching", summary="Teaching", frames=small,
            student=Student(blank, settings, CPU), crop=small.size, steps=40,
            teaching=Teaching(model=Predictor(teacher, CPU), frames=frames, baseline="the teacher"),
            record={"product": "student"}, places={}, hashes={}, files=[model_file],
        )  # fmt: skip

    run = execute(Options("teach", out=tmp_path / "run", device="cpu"), plan, None)
    assert (run.record["finished"], run.size) == (True, small.size)
    assert (load_model(run).segment(frame, small.size) == truth).mean() > 0.8
