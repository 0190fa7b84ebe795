"""A run's rounds: which frames each labels, and with which teacher."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from urma.adapt.commands.plan import Plan, Teaching
from urma.adapt.compute import distributed
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.labelled import Example
from urma.adapt.data.sampler import Sample
from urma.adapt.data.targets import TargetStore
from urma.adapt.guard.batch_norm import choose_amount
from urma.adapt.guard.held_out import hold_out, judged_frames
from urma.adapt.guard.signs import SAMPLE
from urma.adapt.inference.batch_norm import measure_statistics, statistics, with_statistics
from urma.adapt.inference.predictor import Predictor
from urma.adapt.inference.reference import Features, Reference
from urma.adapt.models.label_voting import with_soft_labels
from urma.adapt.models.model import Model, pick_crop
from urma.adapt.models.students import dinov2_student
from urma.adapt.settings import TUNING, Labelling
from urma.adapt.state.active_run import ActiveRun
from urma.adapt.state.cache import Cache
from urma.adapt.teachers import Teacher
from urma.adapt.teachers.cleaning import cleaned_teacher
from urma.adapt.teachers.labelling import label_frames, no_labels
from urma.adapt.teachers.model import ModelTeacher
from urma.adapt.teachers.true_labels import mixed_in
from urma.adapt.training.fit import Round, Training, fit
from urma.adapt.training.student import Student
from urma.data.images import Labels, write_image
from urma.data.labels import paint
from urma.data.spot_checks import spread
from urma.system.files import write_bytes
from urma.system.prefetch import prefetch

RATED_AT = 0.4  # of the steps. Later measures more of the gain, and leaves less time for the held-out labels
_PICTURES = 4  # for TensorBoard


class Rounds:
    """With true labels, a first round does without those that measure the gain, and labels fewer frames."""

    def __init__(self, plan: Plan, teaching: Teaching, active: ActiveRun) -> None:
        self.plan, self.teaching, self.active, self.settings = plan, teaching, active, plan.student.settings
        self.run, self.frames, labelled = active.checkpointer.run, teaching.frames, teaching.labelled
        self.adapts = self.run.product == "adapted"
        folder = self.run.feature_folder if self.adapts and teaching.reference else self.run.resume_folder
        self._known = set(active.cache.once("reused", lambda: sorted(_copied(teaching.features, folder))))
        made = {
            each: Features(each, self.frames, folder) for each in {teaching.reference, teaching.judge} if each
        }
        self.features, self.judge = (
            made[each] if each else None for each in (teaching.reference, teaching.judge)
        )

        training, self.held_out = hold_out(self.frames.numbers)
        training = (labelled.others(self.frames, training) or training[:1]) if labelled else training
        self.training = self._enough(training, plan.steps)
        self.rated_step = math.ceil(RATED_AT * plan.steps) if labelled and labelled.held_out else 0
        self.first = self._enough(self.training, self.rated_step) if self.rated_step else self.training
        self.examples, self.first_examples = (labelled.examples, labelled.first) if labelled else ([], [])

    def move_statistics(self) -> tuple[Predictor, float]:
        """The model with BatchNorm's statistics moved towards the frames', and how far they moved."""
        source, settings = self.teaching.model, self.settings.labelling
        choosing, sample = settings.batch_norm == "choose", spread(self.first, SAMPLE)
        if not self.adapts or not statistics(source.model) or not (choosing or settings.bn_amount):
            self._record_amount(0)
            return Predictor(with_soft_labels(source.model), source.compute), 0
        if self.judge and choosing:
            self.judge.keep(sample)

        def move() -> tuple[float, dict[str, Tensor]]:
            target, amount = measure_statistics(source, self.frames, self.first), settings.bn_amount
            if choosing:
                amount = choose_amount(
                    source, target, self.frames, sample, self.judge(sample) if self.judge else None
                )
            buffers = with_statistics(source, target, amount).model.named_buffers()
            return amount, {name: values.cpu() for name, values in buffers}

        (amount, buffers), moved = self.active.cache.once("statistics", move), source.model.clone()
        for name, values in buffers.items():
            moved.get_buffer(name).copy_(values)
        self._record_amount(amount)
        return Predictor(moved, source.compute), amount

    def first_teacher(self, model: Predictor) -> Teacher:
        for features in filter(None, (self.judge, self.features)):
            features.keep(judged_frames(self.training, self.held_out))
        return self._teacher(model, self.first, self.first_examples, self.active.cache / "first", "first")

    def all(self, first_teacher: Teacher) -> list[Round]:
        count, rated, steps = self.settings.length.rounds, self.rated_step, self.plan.steps
        stops = sorted(
            {rated, *(rated + (steps - rated) * done // count for done in range(1, count + 1))} - {0}
        )

        def samples(round_: int, start: int, average: Model, cache: Cache) -> Sequence[Sample]:
            if not self.settings.loss.label_weight:
                return _samples(self.plan.frames, no_labels(self.plan.frames, self.training))
            if not round_:
                return self._labelled(
                    first_teacher, self.first, self.first_examples, 0, 0, self.active.cache / "first"
                )
            source = self.teaching.model
            model = Predictor(average if self.adapts else with_soft_labels(source.model), source.compute)
            teacher = self._teacher(model, self.training, self.examples, cache, f"round-{round_}")
            return self._labelled(teacher, self.training, self.examples, round_, start, cache)

        spans = enumerate(itertools.pairwise([0, *(stops or [0])]))
        return [Round(stop, partial(samples, round_, start)) for round_, (start, stop) in spans]

    def _teacher(
        self, model: Predictor, numbers: Sequence[int], examples: Sequence[Example], cache: Cache, name: str
    ) -> Teacher:
        settings, reference = self.settings.labelling, self.teaching.reference
        fitted = self.first  # whose features are kept
        teacher = cleaned_teacher(model, self.frames, self.features, fitted, examples, settings, cache)
        if not (reference and settings.tune_steps and self.plan.steps):
            return teacher
        tuned = self._tuned(reference, teacher, numbers, examples, cache / "tuning", name)
        return cleaned_teacher(
            model, self.frames, self.features, fitted, examples, settings, cache, ModelTeacher(tuned, True)
        )

    def _tuned(
        self,
        reference: Reference,
        teacher: Teacher,
        numbers: Sequence[int],
        examples: Sequence[Example],
        cache: Cache,
        name: str,
    ) -> Predictor:
        """DINOv2 with a head, fine-tuned on the teacher's labels."""
        frames, compute, seed = self.frames, self.plan.student.compute, self.plan.options.seed or 0
        torch.manual_seed(seed)
        model = dinov2_student(self.teaching.model.model, frames.size, reference.folder)
        settings = TUNING.changed({"batch": max(TUNING.cropping.batch, self.settings.cropping.batch)})
        student, soft = Student(model, settings, compute, self.plan.student.accumulate), Labelling(soft=True)

        def samples(_average: Model, _cache: Cache) -> Sequence[Sample]:
            targets, _ = label_frames(teacher, frames, frames, numbers, len(model.classes), soft, 0, cache)
            return mixed_in(_samples(frames, targets), examples, soft=True)

        crop, steps = (
            pick_crop(model, frames.size, settings.cropping.crop, 1, False),
            self.settings.labelling.tune_steps,
        )
        checkpointer = self.active.checkpointer_for(f"dinov2-{name}")
        tuned = fit(
            Training(student, frames, crop, [Round(steps, samples)], seed, "Fine-tuning DINOv2"), checkpointer
        )
        return Predictor(tuned, compute)

    def _labelled(
        self,
        teacher: Teacher,
        numbers: Sequence[int],
        examples: Sequence[Example],
        round_: int,
        step: int,
        cache: Cache,
    ) -> Sequence[Sample]:
        settings, frames, classes = self.settings.labelling, self.plan.frames, self.plan.student.model.classes
        found = label_frames(
            teacher, self.frames, frames, numbers, len(classes), settings, round_, cache / "rankings"
        )
        targets, thresholds = found[0], dict(zip(classes.names, found[1], strict=False))
        if thresholds:
            self.active.record(thresholds=thresholds)
        if step == self.active.checkpointer.step and distributed.is_leader():
            self._show(targets, thresholds, step)
        return mixed_in(_samples(frames, targets), examples, settings.soft)

    def _show(self, targets: TargetStore, thresholds: dict[str, float], step: int) -> None:
        """Pictures of the pseudo-labels, for people to look at."""

        def labels(number: int) -> Labels:
            return targets.rows[number][0].cpu().numpy()

        list(prefetch(lambda each: write_image(self.run.pseudo_label(each), labels(each)), targets.rows))
        metrics, colours = self.active.metrics, self.plan.student.model.classes.colours
        metrics.show(step, {f"threshold/{name}": value for name, value in thresholds.items()})
        for number in spread(list(targets.rows), _PICTURES) if metrics.board else ():
            pair = np.hstack([self.plan.frames.read(number), paint(labels(number), colours)])
            metrics.show(step, {f"pseudo-labels/{number:06}": pair})

    def _enough(self, numbers: Sequence[int], steps: int) -> list[int]:
        """As many as the steps need, and first those whose features an earlier run has computed."""
        count = self.settings.frames_for(steps, len(numbers))
        chosen = spread([number for number in numbers if number in self._known], count)
        return sorted(
            chosen + spread([one for one in numbers if one not in self._known], count - len(chosen))
        )

    def _record_amount(self, amount: float) -> None:
        if self.settings.labelling.batch_norm != "train":
            self.active.record(bn_amount=amount)


def _samples(frames: FrameStore, targets: TargetStore) -> list[Sample]:
    return [Sample(frames, targets, number) for number in targets.rows]


def _copied(source: Path | None, target: Path) -> Iterator[int]:
    for path in source.glob("features-*/[0-9]*.pt") if source else ():
        write_bytes(target / path.parent.name / path.name, path.read_bytes())
        yield int(path.stem)
