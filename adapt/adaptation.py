"""`adapt`: check the inputs, and plan a run of `loop.self_train`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import torch
from typing_extensions import Unpack

from urma.adapt.data.target import Footage, Target
from urma.adapt.data.validation import find_validation
from urma.adapt.engine import distributed
from urma.adapt.engine.optimisation import least_part
from urma.adapt.engine.time_budget import steps_in
from urma.adapt.engine.trainer import Trainer
from urma.adapt.guard.checks import Watcher
from urma.adapt.guard.evidence import load_judge
from urma.adapt.labels import GivenLabels, has_frames, previous_run, reference_of
from urma.adapt.loop import self_train
from urma.adapt.methods.batch_norm import norms
from urma.adapt.methods.reference import Reference
from urma.adapt.methods.student import Student
from urma.adapt.models.model import Model, pick_crop
from urma.adapt.models.sources import only_teaches
from urma.adapt.options import Method, Source, keep_source
from urma.adapt.preprocessing.check import preprocessing_doubt
from urma.adapt.replacement import Replacement
from urma.adapt.settings import METHODS, SettingChanges, Settings
from urma.adapt.state.active_run import ActiveRun
from urma.adapt.state.features import keep_features
from urma.adapt.state.lifecycle import Plan, RunOptions, Start, carry_out
from urma.adapt.state.resume import compute_for, located, recalled
from urma.adapt.teachers import footage_of
from urma.data.images import Size, SizeLike, parse_size
from urma.data.pairs import files_of
from urma.errors import UsageError
from urma.runs.folder import Run, find_resumable
from urma.system.files import StrPath, sha256
from urma.system.progress import log


def adapt(
    model: StrPath | None = None,
    *,
    family: str | None = None,
    classes: StrPath | None = None,
    data: StrPath | None = None,
    city: str | Sequence[str] | None = None,
    images: StrPath | Sequence[StrPath] | None = None,
    ignore: StrPath | None = None,
    video_rate: float | None = None,
    size: SizeLike | None = None,
    method: str | None = None,
    out: StrPath | None = None,
    seed: int | None = None,
    device: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    labels: StrPath | None = None,
    validation: StrPath | None = None,
    label_format: str | None = None,
    resume: bool = False,
    accumulate: int | None = None,
    tensorboard: bool | None = None,
    threads: int | None = None,
    preflight: Callable[[StrPath, Size], object] | None = None,
    watcher: Watcher | None = None,
    **settings: Unpack[SettingChanges],
) -> Run:
    """Adapt a model to a city's training frames, or to a folder of `images`. Either may be several.

    `model` is a model file, a run, a Hugging Face model, or a published checkpoint of a `family`.
    `classes` names the outputs of those last two.
    A model file that names an ONNX file teaches a new network, and the run is then as `distil`'s are.
    `images` may also be a video. Of each second of any video, `video_rate` frames are taken.
    `ignore` is an image, white where every frame is to be ignored.
    `settings` change the method's defaults, under the names of the command's options: `lr=1e-4`.
    `labels` is a folder or zip of a few labelled frames, to learn from and to measure the gain by. With it, a
    `model` that is a run brings its frames.
    `validation` is a folder or zip of labelled frames, by which the guard then chooses.
    `resume` continues the run in `out`, or else the newest unfinished one. An argument left at None is then
    the run's own, and otherwise the command's default.
    `accumulate` takes each batch in that many parts, to fit a small GPU. `threads` sets torch's CPU threads.
    `preflight(model, size)` is called before the run starts, and may refuse it by raising.
    `watcher(step, model)` sees each checkpoint that the guard rates, the source model (step None) first.
    """
    given = GivenLabels(labels, label_format)
    given.refuse_with(validation)
    job: Adaptation | Replacement = Adaptation(
        Source(model, family, classes),
        Target(data, city, images, video_rate, size, ignore),
        Method(method, steps, minutes, settings),
        validation,
        label_format,
        preflight,
        watcher,
        given,
    )
    if _is_onnx(model, find_resumable(out, "adapt") if resume else None):
        more = {"validation": validation, "label_format": label_format, "watcher": watcher}
        job = Replacement.of(job.source, job.target, job.method, labels=given, **more)
    return carry_out(job, RunOptions(out, resume, seed, device, accumulate, tensorboard, threads))


@dataclass(frozen=True)
class Adaptation:
    """`adapt`'s arguments, as they were given."""

    command: ClassVar[str] = "adapt"

    source: Source
    target: Target
    method: Method
    validation: StrPath | None
    label_format: str | None
    preflight: Callable[[StrPath, Size], object] | None
    watcher: Watcher | None
    labels: GivenLabels

    def lacking(self) -> str | None:
        return "Pass --model, or else --resume." if self.source.model is None else None

    def inputs(self) -> dict[str, StrPath | Sequence[StrPath] | None]:
        labels = {"validation": self.validation, "labels": self.labels.path}
        return {**self.source.inputs(), **self.target.inputs(), **labels}

    def fixed(self, earlier: Run) -> dict[str, object]:
        others = self.target.fixed(earlier) | self.labels.fixed(earlier) | {"label_format": self.label_format}
        return self.method.fixed(earlier) | others | self.method.differences(earlier)

    def plan(self, start: Start) -> Plan:
        earlier = start.earlier
        method, settings, steps, minutes = self.method.settle(earlier)
        part = least_part(settings.crops.batch, start.accumulate)
        previous = previous_run(self.source.model, earlier)
        footage = self._footage(earlier, previous)
        source, source_hashes, source_record = self.source.load(earlier)
        if not earlier and not footage.mask:
            _note_mask(self.source.model, self.target.ignore)
        folder = recalled(earlier, "validation", self.validation)
        label_format = recalled(earlier, "label_format", self.label_format, "auto")
        labelled = (
            []
            if folder is None
            else find_validation(
                Path(folder), source.classes, label_format, footage.cities, footage.mask, footage.paths
            )
        )
        frames, found, footage_record = footage.read(source, earlier)
        labels = self.labels.find(earlier, previous, footage, frames, found.digest, source.classes)
        if not earlier:
            settings = labels.settings(
                settings, self.method.changes, **_reused(previous, found.digest, settings)
            )
            _check_suits(source, method, settings, steps)
        doubt = None if earlier else distributed.from_leader(lambda: preprocessing_doubt(source, frames))
        if (preflight := self.preflight) and (model := self.source.model) and not earlier:
            distributed.from_leader(lambda: bool(preflight(model, frames.size)))
        compute = compute_for(earlier, source, frames.size, start.device, settings.optimisation.precision)
        trains_norms = settings.labelling.batch_norm == "train" or bool(
            settings.loss.decoders and norms(source.head)
        )
        crop = pick_crop(source, frames.size, settings.crops.crop, part, trains_norms)
        named = settings.labelling.reference
        reference = None if named == "none" else Reference(named, compute)
        settings, judge = load_judge(settings, reference, compute, is_new=not earlier)
        validation_files = files_of(labelled)
        hashes = {
            "frames": found.digest,
            "ignore": footage.mask.digest if footage.mask else None,
            "validation": sha256(*validation_files) if labelled else None,
            "labels": labels.digest,
            "reference": reference.digest if reference else None,
            "judge": judge.digest if judge else None,
        }
        torch.manual_seed(start.seed)
        student = Student(source, settings, compute, start.accumulate)
        if minutes is not None:
            steps = steps_in(60 * minutes - start.seconds(), student, frames, crop, reference)
        length = settings.default_steps(len(frames)) if steps is None else steps
        length = labels.steps(length, is_given=steps is not None and minutes is None)

        def work(run: Run, active: ActiveRun) -> dict[str, object]:
            if mask := footage.mask:
                distributed.from_leader(lambda: mask.write(run.ignore_mask))
            keep_source(source, run, active)
            trainer = Trainer(student, frames, crop, length, start.seed, active)
            loop = partial(
                self_train, reference=reference, judge=judge, validation=labelled, watcher=self.watcher
            )
            baseline = "the starting model" if run.original_folder.is_dir() else "the source model"
            verdict = labels.train(trainer, source, frames, loop, baseline)
            if reference:
                keep_features(active.cache, run)
            return {"verdict": verdict}

        return Plan(
            name=footage.name,
            summary=f"Adapting to {len(frames)} frames{labels.summary()} at {frames.size}: "
            f"{length} steps of {method}",
            frames=frames,
            skipped=found.skipped,
            steps=length,
            compute=compute,
            settings=settings.flat(),
            record=source_record
            | footage_record
            | labels.record()
            | {"method": method, "minutes": minutes, "label_format": label_format}
            | {"preprocessing_doubt": doubt},
            places=footage.places()
            | {"labels": labels.path}
            | {"validation": located(folder), "reference": reference.source if reference else "none"},
            hashes=hashes | source_hashes,
            files=footage.paths,
            work=work,
        )

    def _footage(self, earlier: Run | None, previous: Run | None) -> Footage:
        """With labels, a run that goes on from another has that one's frames, size and mask by default."""
        if earlier or not (previous and self.labels.path) or self.target.data or self.target.images:
            return self.target.find(earlier)
        footage = footage_of(self.target, None, previous)
        return replace(footage, size=parse_size(self.target.size or previous.size))


def _reused(previous: Run | None, digest: str, settings: Settings) -> dict[str, object]:
    """The settings that keep what an earlier run has found out about the same frames."""
    if not previous:
        return {}
    changes: dict[str, object] = {}
    if has_frames(previous, digest) and settings.labelling.batch_norm == "choose":
        changes |= {"batch_norm": "set", "bn_amount": 0.0}
    if settings.labelling.reference != "none":
        changes["reference"] = reference_of(previous)
    return changes


def _is_onnx(model: StrPath | None, earlier: Run | None) -> bool:
    return earlier.product == "student" if earlier else model is not None and only_teaches(Path(model))


def _note_mask(model: StrPath | None, ignore: StrPath | None) -> None:
    """A mask is not inherited, because the new frames may be another camera's."""
    if ignore is None and (mask := Run(Path(model or ""), {}).ignore_mask).is_file():
        log.warning(f"{model} ignored a part of each frame. To go on ignoring it, pass --ignore {mask}")


def _check_suits(source: Model, method: str, settings: Settings, steps: int | None) -> None:
    """Refuse a new run whose method could change nothing in this network."""
    if not METHODS[method].length.most_steps:
        if not norms(source):
            raise UsageError(f"This network has no BatchNorm for {method} to change. Use another --method.")
    elif steps != 0 and not (source.features_learn or settings.optimisation.head_rate):
        raise UsageError(
            f"{method} freezes the head, and no gradient reaches this network's other layers. "
            "Take no_grad() and detach() out of its forward method, or pass --head-rate 1."
        )
