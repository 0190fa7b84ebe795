"""`distil`: check the inputs, and plan a run of `teaching.teach`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import torch
from typing_extensions import Unpack

from urma.adapt.budget import Budget, Ladder, Timer
from urma.adapt.data.frames import Frames, working_size
from urma.adapt.data.target import Target
from urma.adapt.engine import distributed
from urma.adapt.engine.devices import Compute
from urma.adapt.engine.optimisation import least_part
from urma.adapt.engine.time_budget import student_steps_in
from urma.adapt.engine.trainer import Trainer
from urma.adapt.labels import GivenLabels
from urma.adapt.methods.labeller import Labeller
from urma.adapt.methods.reference import Reference
from urma.adapt.methods.student import Student
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import Model, keep_model, pick_crop, trainable
from urma.adapt.models.model_file import read_model_file
from urma.adapt.models.sources import origin
from urma.adapt.models.students import is_student_name, load_student, operations
from urma.adapt.options import Method, Source, kept_whole
from urma.adapt.settings import DISTILLING, SettingChanges, Settings
from urma.adapt.state.active_run import ActiveRun
from urma.adapt.state.lifecycle import Plan, RunOptions, Start, carry_out
from urma.adapt.state.resume import compute_for, model_hashes, recalled
from urma.adapt.teachers import Teacher, find_teacher
from urma.adapt.teaching import teach
from urma.data.images import Size, SizeLike, parse_size
from urma.errors import InputError, UsageError
from urma.runs.folder import Run
from urma.system.files import StrPath, sha256

_MOST_LENGTHS = 4  # of an adaptation's default steps
_BESIDE_REFERENCE = 0.85  # of the steps
_MEMORY = 400 << 20  # for decoded frames. Decoding takes a small student as long as its network does


def distil(
    model: StrPath | None = None,
    *,
    speedup: float | None = None,
    latency: float | None = None,
    backend: str | None = None,
    export_precision: str | None = None,
    timings: StrPath | None = None,
    student: StrPath | None = None,
    size: SizeLike | None = None,
    family: str | None = None,
    classes: StrPath | None = None,
    data: StrPath | None = None,
    city: str | Sequence[str] | None = None,
    images: StrPath | Sequence[StrPath] | None = None,
    ignore: StrPath | None = None,
    video_rate: float | None = None,
    labels: StrPath | None = None,
    label_format: str | None = None,
    out: StrPath | None = None,
    seed: int | None = None,
    device: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    resume: bool = False,
    accumulate: int | None = None,
    tensorboard: bool | None = None,
    threads: int | None = None,
    preflight: Callable[[Model, Size], object] | None = None,
    timer: Timer | None = None,
    **settings: Unpack[SettingChanges],
) -> Run:
    """Train a smaller network to label frames as `model` does, which is by default the newest run.

    `speedup`, or `latency` in milliseconds, chooses the student and its size by timing exports here, with
    `backend` in `export_precision`, or else by another device's file of `timings`. `timer` does the timing.
    Otherwise `student` is a name such as resnet18-111, or a model, whose file may lack weights, at `size`.
    The frames and the mask are by default the run's own.
    `preflight(student, size)` is called before the run starts, and may refuse it by raising.
    The other arguments are as for `adapt`.
    """
    job = Distillation(
        Source(model, family, classes),
        Target(data, city, images, video_rate, size, ignore),
        Method("distil", steps, minutes, settings, DISTILLING),
        student,
        Budget(speedup, latency, timings, backend, export_precision),
        preflight,
        timer,
        GivenLabels(labels, label_format),
    )
    return carry_out(job, RunOptions(out, resume, seed, device, accumulate, tensorboard, threads))


class Lesson(NamedTuple):
    """How the student is taught and judged, and what that adds to the `Plan`."""

    teach: Callable[[Trainer, Model, Labeller], dict[str, Any]]
    record: dict[str, object]
    places: dict[str, object]
    hashes: dict[str, str | None]


@dataclass(frozen=True)
class Distillation:
    """`distil`'s arguments, as they were given."""

    command: ClassVar[str] = "distil"
    baseline: ClassVar[str] = "its teacher"

    source: Source
    target: Target  # whose size is the student's
    method: Method
    student: StrPath | None
    budget: Budget
    preflight: Callable[[Model, Size], object] | None
    timer: Timer | None
    labels: GivenLabels

    def lacking(self) -> str | None:
        return (
            None
            if self.budget or self.student
            else "Pass --speedup, --latency or --student, or else --resume."
        )

    def inputs(self) -> dict[str, StrPath | Sequence[StrPath] | None]:
        others = {"student": self.student, "labels": self.labels.path}
        return {**self.source.inputs(), **self.target.inputs(), **others}

    def fixed(self, earlier: Run) -> dict[str, object]:
        others = self.target.fixed(earlier) | self.labels.fixed(earlier) | self.budget.options()
        return self.method.fixed(earlier) | others | self.method.differences(earlier)

    def plan(self, start: Start) -> Plan:
        earlier = start.earlier
        method, settings, steps, minutes = self.method.settle(earlier)
        _check_learns(settings, steps)
        part = least_part(settings.crops.batch, start.accumulate)
        if not earlier:
            self.budget.check(self.student, self.target.size)
        teacher = self.find_teacher(earlier)
        labels = self.labels.find(
            earlier, teacher.run, teacher.footage, teacher.frames, teacher.found.digest, teacher.model.classes
        )
        if not earlier:
            cleaner = teacher.reference if labels.are_new else None
            settings = labels.settings(settings, self.method.changes, reference=cleaner)
        if spreads := labels.are_new and settings.labelling.reference != "none":
            teacher = teacher.without_cleaned()
        name, asked, timed = self._choice(teacher, earlier)
        torch.manual_seed(start.seed)
        model, hashes = self._load(name, teacher.model, earlier)
        frames = _frames_for(model, asked, teacher)
        if (preflight := self.preflight) and not earlier and not is_student_name(name):
            distributed.from_leader(lambda: bool(preflight(model, frames.size)))
        compute = compute_for(earlier, model, frames.size, start.device, settings.optimisation.precision)
        crop = pick_crop(model, frames.size, settings.crops.crop, part, trains_norms=True)
        named = settings.labelling.reference
        reference = None if named == "none" else Reference(named, compute)
        lesson = self.lesson(teacher, settings, reference, compute, earlier)
        is_given = steps is not None
        if steps is None and minutes is None:
            steps = _default_steps(settings, teacher, model, frames)
            if spreads:
                settings, steps = _paying_for_reference(settings, steps, len(frames))
        student = Student(model, settings, compute, start.accumulate)
        compute.place(teacher.model)
        if minutes is not None:
            seconds = 60 * minutes - start.seconds()
            steps = student_steps_in(seconds, student, frames, crop, teacher.model, teacher.frames, reference)
        assert steps is not None
        steps = labels.steps(steps, is_given)

        def work(run: Run, active: ActiveRun) -> dict[str, object]:
            _keep(teacher, model, run, active)
            trainer = Trainer(student, frames, crop, steps, start.seed, active, "Distilling", _MEMORY)

            def learn(trainer: Trainer) -> dict[str, Any]:
                return lesson.teach(trainer, teacher.model, trainer.labeller(teacher.frames, reference))

            return {"verdict": labels.train(trainer, teacher.model, teacher.frames, learn, self.baseline)}

        return Plan(
            name=f"{teacher.footage.name}-student",
            summary=f"Distilling {name} at {frames.size} on {len(frames)} frames{labels.summary()}: "
            f"{steps} steps",
            frames=frames,
            skipped=teacher.found.skipped,
            steps=steps,
            compute=compute,
            settings=settings.flat(),
            record=teacher.record
            | lesson.record
            | labels.record()
            | {"student": name if is_student_name(name) else origin(name)}
            | {"method": method, "minutes": minutes, "budget": timed}
            | self.budget.options(),
            places=teacher.footage.places()
            | lesson.places
            | {"labels": labels.path, "reference": reference.source if reference else "none"},
            hashes=teacher.hashes
            | lesson.hashes
            | hashes
            | {"labels": labels.digest, "reference": reference.digest if reference else None},
            files=teacher.footage.paths,
            work=work,
        )

    def find_teacher(self, earlier: Run | None) -> Teacher:
        return find_teacher(self.source, self.target, earlier)

    def lesson(
        self,
        teacher: Teacher,
        settings: Settings,
        reference: Reference | None,
        compute: Compute,
        earlier: Run | None,
    ) -> Lesson:
        return Lesson(teach, {}, {}, {})

    def _choice(
        self, teacher: Teacher, earlier: Run | None
    ) -> tuple[str, Size | None, dict[str, Any] | None]:
        """The student's name or path, its size if that is settled, and the timings that chose them."""
        if self.budget and not earlier:
            timed = distributed.from_leader(lambda: self.budget.choose(Ladder.of(teacher), self.timer))
            return timed["chosen"]["student"], parse_size(timed["chosen"]["size"]), timed
        size = recalled(earlier, "size", self.target.size)
        return (
            str(recalled(earlier, "student", self.student)),
            None if size is None else parse_size(size),
            None,
        )

    def _load(self, name: str, teacher: Model, earlier: Run | None) -> tuple[Model, dict[str, str]]:
        """A resumed run needs nothing but its own copy. A student that is named is held against that."""
        kept = earlier if earlier and "weights" in earlier.record["hashes"] else None
        if kept and self.student is None:
            return Model(read_model_file(kept.model_file)), {}
        model = trainable(load_student(name, teacher))
        return model, {f"student's {what}": digest for what, digest in model_hashes(model).items()}


def _check_learns(settings: Settings, steps: int | None) -> None:
    if steps == 0 or not (settings.length.most_steps and settings.optimisation.lr):
        raise UsageError("A student that does not learn labels at random. Give --steps and --lr above 0.")
    if settings.guarding.guard:
        raise UsageError("A distilled run hands back its last step, so `guard` does not apply. Leave it out.")


def _frames_for(student: Model, asked: Size | None, teacher: Teacher) -> Frames:
    """At the size asked for, or else at the student's own if that suits them, or else at the teacher's."""
    own = working_size(None, student.size, teacher.found.size) == student.size
    size = fit(student, asked or (own and student.size) or teacher.frames.size, exact=asked is not None)
    ignore = None
    if (mask := teacher.footage.mask) and (ignore := mask.at(size)).all():
        raise InputError(f"The mask {mask.path} leaves no pixel at {size}. Ignore less.")
    return replace(teacher.frames, size=size, resize=student.resize, ignore=ignore)


def _default_steps(settings: Settings, teacher: Teacher, student: Model, frames: Frames) -> int:
    """As many as adapting takes, and more for a cheaper student. Half its saving goes on loading and loss."""
    saving = operations(teacher.model, teacher.frames.size) / max(1, operations(student, frames.size))
    return round(settings.default_steps(len(frames)) * min(max(1, saving / 2), _MOST_LENGTHS))


def _paying_for_reference(settings: Settings, steps: int, frames: int) -> tuple[Settings, int]:
    """A frame that the reference labels costs several times as much, so take no more than adapting does."""
    crops = round(settings.length.crops_per_frame * steps / settings.default_steps(frames))
    return settings.changed({"crops_per_frame": crops}), round(_BESIDE_REFERENCE * steps)


def _keep(teacher: Teacher, student: Model, run: Run, active: ActiveRun) -> None:
    """Copy the teacher and the student's start into the run. The hash marks the copies as whole."""

    def keep() -> str:
        if "weights" not in run.record["hashes"]:
            teacher.keep(run)
            keep_model(student, run, run.student_weights)
            if mask := teacher.footage.mask:
                mask.write(run.ignore_mask)
        kept = Run(run.teacher_folder, {}).source_weights
        return kept_whole(teacher.model, kept, run.record["hashes"].get("weights") or sha256(kept))

    start = {key: value.cpu() for key, value in student.state_dict().items()}
    student.load_state_dict(active.cache.once("start", lambda: start))
    active.record(hashes=run.record["hashes"] | {"weights": distributed.from_leader(keep)})
