from dataclasses import replace

import numpy as np
import torch

from support import tiny
from urma.adapt.commands.lifecycle import Plan, RunOptions, carry_out
from urma.adapt.compute.devices import Compute
from urma.adapt.guard.checks import Guard
from urma.adapt.guard.evidence import gather_evidence
from urma.adapt.methods.labeller import Labeller
from urma.adapt.models.model import load_model
from urma.adapt.settings import settings_for
from urma.adapt.training.fit import Trainer
from urma.adapt.training.student import Student
from urma.data.images import Size

CPU = Compute(torch.device("cpu"))


def test_a_new_kind_of_run_teaches_a_blank_student_at_another_size(model_file, frames, tmp_path):
    teacher, small, steps = load_model(model_file), replace(frames, size=Size(48, 36)), 40
    settings = settings_for(
        "urma-plus", reference="none", guard=False, checks=1, anchor=0, lr=0.02, decoders=0
    )
    blank = teacher.clone()
    for weight in blank.head.parameters():
        torch.nn.init.zeros_(weight)

    def work(_run, active):
        trainer = Trainer(Student(blank, settings, CPU), small, small.size, steps, 0, active)
        labeller = Labeller(frames, trainer.training, trainer.held_out, settings.labelling, None, CPU, active)
        evidence, basis = gather_evidence(teacher, labeller, None)
        guard = Guard(small, evidence, basis, [], CPU, active.cache)
        before = guard.check(None, blank)
        after = trainer.fit(lambda _, *round_: labeller.pseudo_labels(teacher, *round_), guard)
        return {"gain": after.agreement - before.agreement}

    class Teaching:
        command = "teach"

        def lacking(self):
            return None

        def plan(self, _start):
            return Plan(
                name="small", summary="Teaching", frames=small, skipped=[], steps=steps, compute=CPU,
                settings=settings.flat(), record={}, places={}, hashes={}, files=frames.paths, work=work,
            )  # fmt: skip

    run = carry_out(Teaching(), RunOptions(tmp_path / "run", device="cpu"))
    assert (run.record["finished"], run.size) == (True, small.size)
    assert run.record["gain"] > 30
    frame, truth = tiny.scene(np.random.default_rng(9))
    assert (blank.segment(frame, small.size) == truth).mean() > 0.8
