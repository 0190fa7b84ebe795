"""A run's rounds: which frames each labels, and with which teacher."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from urma.adapt.commands.plan import Plan, Teaching
from urma.adapt.commands.statistics import move_statistics
from urma.adapt.commands.tuning import Tuning
from urma.adapt.compute import distributed
from urma.adapt.data.labelled import Example
from urma.adapt.data.sampler import Sample, samples_of
from urma.adapt.data.targets import TargetStore
from urma.adapt.guard.held_out import hold_out, judged_frames
from urma.adapt.inference.batch_norm import statistics
from urma.adapt.inference.predictor import Predictor
from urma.adapt.inference.reference import Features
from urma.adapt.models.label_voting import with_soft_labels
from urma.adapt.models.model import Model
from urma.adapt.state.active_run import ActiveRun
from urma.adapt.state.cache import Cache
from urma.adapt.teachers import Teacher
from urma.adapt.teachers.cleaning import Cleaner
from urma.adapt.teachers.labelling import label_frames, no_labels
from urma.adapt.teachers.true_labels import mixed_in
from urma.adapt.training.fit import Round
from urma.data.folders import spread
from urma.data.images import Labels, write_image
from urma.data.labels import paint
from urma.data.pixels import rgb_view
from urma.system.files import write_bytes
from urma.system.prefetch import prefetch

RATED_AT = 0.4  # of the steps. Later measures more of the gain, and leaves less time for the held-out labels
_PICTURES = 4  # for TensorBoard


class Rounds:
    """With true labels, a first round does without those that measure the gain, and labels fewer frames."""

    def __init__(self, plan: Plan, teaching: Teaching, active: ActiveRun) -> None:
        self.plan, self.teaching, self.active, self.settings = plan, teaching, active, plan.student.settings
        self.run, frames, labelled = active.checkpointer.run, teaching.frames, teaching.labelled
        self.adapts = self.run.product == "adapted"
        folder = self.run.feature_folder if self.adapts and teaching.reference else self.run.resume_folder
        earlier = teaching.features if teaching.reference or teaching.judge else None
        self._known = set(active.cache.once("reused", lambda: sorted(_copied(earlier, folder))))
        features = self.judge = Features(teaching.reference, frames, folder) if teaching.reference else None
        if teaching.judge is not teaching.reference:
            self.judge = Features(teaching.judge, frames, folder) if teaching.judge else None

        training, self.held_out = hold_out(frames.numbers)
        training = (labelled.others(frames, training) or training[:1]) if labelled else training
        self.training = self._enough(training, plan.steps)
        self.rated_step = math.ceil(RATED_AT * plan.steps) if labelled and labelled.held_out else 0
        self.first = self._enough(self.training, self.rated_step) if self.rated_step else self.training
        self.cleaner = Cleaner(frames, features, self.first, self.settings.labelling)

    def move_statistics(self) -> tuple[Predictor, float]:
        """The model that labels the first round, and how far its BatchNorm statistics have moved."""
        source, settings, amount = self.teaching.model, self.settings.labelling, 0.0
        if (
            self.adapts
            and statistics(source.model)
            and (settings.batch_norm == "choose" or settings.bn_amount)
        ):
            model, amount = move_statistics(
                self.teaching, self.first, settings, self.judge, self.active.cache
            )
        else:
            model = Predictor(with_soft_labels(source.model), source.compute)
        if settings.batch_norm != "train":
            self.active.record(bn_amount=amount)
        return model, amount

    def first_teacher(self, model: Predictor) -> Teacher:
        for features in filter(None, (self.judge, self.cleaner.features)):
            features.keep(judged_frames(self.training, self.held_out))
        return self._teacher(model, 0, self.active.cache / "first")

    def all(self, first_teacher: Teacher) -> list[Round]:
        count, rated, steps = self.settings.length.rounds, self.rated_step, self.plan.steps
        stops = {rated, *(rated + (steps - rated) * done // count for done in range(1, count + 1))} - {0}

        def samples(round_: int, start: int, average: Model, cache: Cache) -> Sequence[Sample]:
            if not self.settings.loss.label_weight:
                return samples_of(self.plan.frames, no_labels(self.plan.frames, self.training))
            if not round_:
                return self._samples(first_teacher, 0, 0, self.active.cache / "first")
            source = self.teaching.model
            model = Predictor(average if self.adapts else with_soft_labels(source.model), source.compute)
            return self._samples(self._teacher(model, round_, cache), round_, start, cache)

        spans = enumerate(itertools.pairwise([0, *sorted(stops or {0})]))
        return [Round(stop, partial(samples, round_, start)) for round_, (start, stop) in spans]

    def _data(self, round_: int) -> tuple[Sequence[int], Sequence[Example]]:
        """The frames that a round gives pseudo-labels, and the true labels that it learns."""
        labelled = self.teaching.labelled
        examples = (labelled.examples if round_ else labelled.first) if labelled else []
        learnt = [one for each in examples for one in each.to_learn(self.teaching.frames)]
        return self.training if round_ else self.first, learnt

    def _teacher(self, model: Predictor, round_: int, cache: Cache) -> Teacher:
        numbers, examples = self._data(round_)
        tunes = self.teaching.reference and self.settings.labelling.tune_steps and self.plan.steps
        tune = Tuning(self.plan, self.active, numbers, examples, cache) if tunes else None
        return self.cleaner.teacher(model, examples, cache, tune)

    def _samples(self, teacher: Teacher, round_: int, step: int, cache: Cache) -> Sequence[Sample]:
        (numbers, examples), frames, settings = self._data(round_), self.plan.frames, self.settings.labelling
        settings = replace(settings, share=settings.share_in(round_))
        targets, found = label_frames(
            teacher, self.teaching.frames, numbers, settings, cache / "rankings", frames
        )
        if thresholds := dict(zip(self.plan.student.model.classes.names, found, strict=False)):
            self.active.record(thresholds=thresholds)
        if step == self.active.checkpointer.step and distributed.is_leader():
            self._show(targets, thresholds, step)
        return mixed_in(samples_of(frames, targets), examples, settings.soft)

    def _show(self, targets: TargetStore, thresholds: dict[str, float], step: int) -> None:
        """Pictures of the pseudo-labels, for people to look at."""

        def labels(number: int) -> Labels:
            return targets.rows[number][0].cpu().numpy()

        list(prefetch(lambda each: write_image(self.run.pseudo_label(each), labels(each)), targets.rows))
        metrics, colours = self.active.metrics, self.plan.student.model.classes.colours
        metrics.show(step, {f"threshold/{name}": value for name, value in thresholds.items()})
        for number in spread(list(targets.rows), _PICTURES) if metrics.board else ():
            pair = np.hstack([rgb_view(self.plan.frames.read(number)), paint(labels(number), colours)])
            metrics.show(step, {f"pseudo-labels/{number:06}": pair})

    def _enough(self, numbers: Sequence[int], steps: int) -> list[int]:
        """As many as the steps need, and first those whose features an earlier run has computed."""
        count = self.settings.frames_for(steps, len(numbers))
        chosen = spread([number for number in numbers if number in self._known], count)
        others = [number for number in numbers if number not in self._known]
        return sorted(chosen + spread(others, count - len(chosen)))


def _copied(source: Path | None, target: Path) -> Iterator[int]:
    for path in source.glob("features-*/[0-9]*.pt") if source else ():
        write_bytes(target / path.parent.name / path.name, path.read_bytes())
        yield int(path.stem)
