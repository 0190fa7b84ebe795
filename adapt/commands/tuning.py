"""A stronger teacher: DINOv2 with a head, fine-tuned on another teacher's labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from urma.adapt.commands.plan import Plan
from urma.adapt.compute import distributed
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.labelled import Example
from urma.adapt.data.sampler import Sample, samples_of
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.dinov2 import load_dinov2
from urma.adapt.models.model import Model, pick_crop
from urma.adapt.models.students import dinov2_student
from urma.adapt.settings import TUNING
from urma.adapt.state.active_run import ActiveRun
from urma.adapt.state.cache import Cache, on_host
from urma.adapt.state.checkpointing import state_file
from urma.adapt.teachers import Teacher
from urma.adapt.teachers.labelling import label_frames
from urma.adapt.teachers.model import ModelTeacher
from urma.adapt.teachers.true_labels import mixed_in
from urma.adapt.training.fit import Round, Training, fit
from urma.adapt.training.student import Student
from urma.data.folders import spread


@dataclass(frozen=True)
class Tuning:
    plan: Plan
    active: ActiveRun
    numbers: Sequence[int]  # the frames that it may learn from
    examples: Sequence[Example]
    cache: Cache  # of its round

    def __call__(self, teacher: Teacher) -> Teacher:
        """A resumed run reads a finished tuning back, and goes on with one that was cut short."""
        teaching, compute = self.plan.teaching, self.plan.student.compute
        assert teaching
        assert teaching.reference
        backbone = load_dinov2(teaching.reference.folder)  # the reference's own may be rounded to bf16
        torch.manual_seed(self.plan.options.seed or 0)
        model = compute.place(dinov2_student(teaching.model.model, teaching.frames.size, backbone))
        tuned = model if self.cache.has("tuned") else self._fit(model, teacher, teaching.frames)
        model.load_state_dict(self.cache.once("tuned", lambda: on_host(tuned)))
        distributed.from_leader(
            lambda: state_file(self.active.checkpointer.run, self._name).unlink(missing_ok=True)
        )
        (self.cache / "tuning").discard()
        return ModelTeacher(Predictor(model.eval(), compute), mirror=True)

    @property
    def _name(self) -> str:
        return f"dinov2-{self.cache.folder and self.cache.folder.name}"

    def _fit(self, model: Model, teacher: Teacher, frames: FrameStore) -> Model:
        own, steps = self.plan.student, self.plan.student.settings.labelling.tune_steps
        settings = TUNING.changed({"batch": max(TUNING.cropping.batch, own.settings.cropping.batch)})

        def samples(_average: Model, _cache: Cache) -> Sequence[Sample]:
            enough = spread(self.numbers, settings.frames_for(steps, len(self.numbers)))
            targets, _ = label_frames(teacher, frames, enough, settings.labelling, self.cache / "tuning")
            return mixed_in(samples_of(frames, targets), self.examples, soft=True)

        training = Training(
            student=Student(model, settings, own.compute, own.accumulate),
            frames=frames,
            crop=pick_crop(model, frames.size, settings.cropping.crop, batch=1, trains_norms=False),
            rounds=[Round(steps, samples)],
            seed=self.plan.options.seed or 0,
            title="Fine-tuning DINOv2",
        )
        return fit(training, self.active.checkpointer_for(self._name))
