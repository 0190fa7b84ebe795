"""The part of a plan that `adapt` and `distil` share: the teacher, the labels and the run's length."""

import math
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from urma.adapt.commands.inputs import Inputs
from urma.adapt.commands.labels import uses_labels
from urma.adapt.commands.minutes import steps_in
from urma.adapt.commands.options import Options
from urma.adapt.commands.plan import Plan, Teaching, compute_for
from urma.adapt.compute import distributed
from urma.adapt.compute.devices import Compute
from urma.adapt.data.files import one_or_list
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.labelled import Labelled
from urma.adapt.data.validation import find_validation, without_learnt
from urma.adapt.guard.held_out import MOST_HELD_OUT
from urma.adapt.inference.predictor import Predictor
from urma.adapt.inference.reference import Reference
from urma.adapt.models.model import Model, norms, pick_crop
from urma.adapt.preprocessing.check import preprocessing_doubt
from urma.adapt.settings import DINOV2, Settings
from urma.adapt.state.resume import located
from urma.adapt.training.student import Student, least_part
from urma.data.datasets import Pair
from urma.data.pairs import files_of
from urma.errors import UnavailableError, UsageError
from urma.runs.lineage import lineage
from urma.system.files import several, sha256
from urma.system.progress import log

STEPS_WITH_LABELS = 0.8  # of a run's without, which pays for labelling some frames twice
_FEWEST_HELD = 2000  # of a larger set's images


class Learner(NamedTuple):
    """The network that a run trains."""

    model: Model
    frames: FrameStore  # the inputs', at its size
    settings: Settings
    steps: int  # unless the options give a length


def most_frames(settings: Settings, options: Options) -> int | None:
    """How many images the run can use. The store does without the others."""
    if options.resumed:
        return options.resumed.record.get("most_frames")
    if not settings.length.crops_per_frame or options.minutes is not None:
        return None
    steps = settings.length.most_steps if options.steps is None else options.steps
    return max(_FEWEST_HELD, settings.frames_for(steps, sys.maxsize)) + MOST_HELD_OUT


def with_labels(settings: Settings, options: Options, labelled: Labelled | None) -> Settings:
    """A new run's settings. True labels say more than the guard's signs, so it rates fewer checkpoints."""
    if not labelled or options.resumed:
        return settings
    if not uses_labels(settings):
        raise UsageError("This method learns from no labels. Leave out --labels, or else --method.")
    return settings.changed({"checks": 1}).changed(options.settings)


def taught_plan(
    options: Options,
    inputs: Inputs,
    labels: tuple[Labelled | None, str | None],
    learner: Learner,
    started: float,
) -> Plan:
    """`labels` come with their hash."""
    (labelled, labels_hash), (model, frames, settings, _) = labels, learner
    device, accumulate = frames.compute.device, options.parts
    part, validation = least_part(settings.cropping.batch, accumulate), _validation(options, inputs)
    compute = compute_for(options, model, frames.size, device, settings.optimisation.precision)
    trains_norms = settings.labelling.batch_norm == "train" or (settings.loss.decoders and norms(model.head))
    crop = pick_crop(model.to(device), frames.size, settings.cropping.crop, part, bool(trains_norms))
    doubt = _doubt(options, inputs)
    settings, reference, judge = _references(settings, compute, options)
    previous = options.previous
    shares_features = previous and inputs.has_same_frames and previous.size == inputs.frames.size
    teaching = Teaching(
        model=Predictor(compute.place(inputs.model), compute),
        frames=inputs.frames,
        baseline=_baseline(options, inputs.model),
        reference=reference,
        judge=judge,
        labelled=labelled,
        validation=validation,
        features=previous.feature_folder if previous and shares_features else None,
        doubt=doubt,
    )
    torch.manual_seed(options.seed or 0)
    student, steps = Student(model, settings, compute, accumulate), learner.steps
    if options.steps is None and options.minutes is not None:
        steps = steps_in(60 * options.minutes - (time.monotonic() - started), student, frames, crop, teaching)
    steps = _steps(options, steps, labelled)
    count = f"{inputs.decoded.frame_count} {'tiles' if frames.tiling else 'frames'}" + (
        f" ({len(labelled.names)} labelled)" if labelled else ""
    )
    return Plan(
        options=options,
        name=inputs.files.name,
        title="Adapting",
        summary=f"{count} at {frames.size}: {steps} steps",
        student=student,
        frames=frames,
        crop=crop,
        steps=steps,
        teaching=teaching,
        record=_record(options, inputs, teaching),
        places=_places(options, inputs, teaching),
        hashes={**inputs.hashes, "labels": labels_hash, **_hashes(teaching)},
        files=inputs.files.paths,
    )


def _steps(options: Options, usual: int, labelled: Labelled | None) -> int:
    measures = bool(labelled and labelled.held_out)
    steps = round(STEPS_WITH_LABELS * usual) if measures else usual
    steps = steps if options.steps is None else options.steps
    if measures and steps < 2:
        raise UsageError("Learning from --labels takes 2 steps at least. Give more --steps or --minutes.")
    return steps


def _baseline(options: Options, model: Model) -> str:
    if options.command == "distil":
        return "its teacher"
    if not model.can_learn:
        return "the ONNX file" if model.file.is_onnx else f"the file {Path(model.file.build).name}"
    return "the starting model" if options.previous else "the source model"


def _validation(options: Options, inputs: Inputs) -> list[Pair]:
    if options.validation is None:
        return []
    files, mask, label_format = inputs.files, inputs.frames.mask, options.mask_format
    folder, classes, earlier = Path(options.validation), inputs.model.classes, lineage(options.model)
    found = find_validation(folder, classes, label_format, files.cities, mask, files.paths, earlier)
    return [
        replace(pair, pixels=inputs.frames.format) for pair in without_learnt(found, earlier, inputs.frames)
    ]


def _record(options: Options, inputs: Inputs, teaching: Teaching) -> dict[str, object]:
    return {
        **inputs.record,
        "frames": inputs.decoded.frame_count,
        "camera_size": str(max(inputs.decoded.sizes, key=math.prod)),
        "most_frames": inputs.most,
        "skipped_frames": inputs.decoded.left_out,
        "minutes": options.minutes,
        "label_format": options.mask_format,
        "preprocessing_doubt": teaching.doubt,
        **({"labelled_frames": teaching.labelled.names} if teaching.labelled else {}),
    }


def _places(options: Options, inputs: Inputs, teaching: Teaching) -> dict[str, object]:
    return {
        **inputs.files.places(),
        "labels": one_or_list(map(located, several(options.labels))),
        "validation": located(options.validation),
        "reference": teaching.reference.source if teaching.reference else "none",
    }


def _hashes(teaching: Teaching) -> dict[str, str | None]:
    return {
        "validation": sha256(*files_of(teaching.validation)) if teaching.validation else None,
        "reference": teaching.reference.digest if teaching.reference else None,
        "judge": teaching.judge.digest if teaching.judge else None,
    }


def _doubt(options: Options, inputs: Inputs) -> str | None:
    if options.resumed or options.command == "distil":
        return options.resumed.record.get("preprocessing_doubt") if options.resumed else None
    return distributed.from_leader(lambda: preprocessing_doubt(inputs.model, inputs.frames))


def _references(
    settings: Settings, compute: Compute, options: Options
) -> tuple[Settings, Reference | None, Reference | None]:
    """The DINOv2 that cleans the labels, and the one that the guard judges in.

    A method that needs no download must still run offline, so its new run then records no judge.
    """
    named, name = settings.labelling.reference, settings.guarding.judge
    if named == "none" and options.settings.get("tune_steps"):
        raise UsageError("--tune-steps fine-tunes DINOv2, and this run has none. Name one with --reference.")
    reference = None if named == "none" else Reference(named, compute)
    if name in ("none", "reference", named):
        return settings, reference, None if name == "none" else reference
    try:
        judge = Reference(name, compute, "--judge")
    except UnavailableError as error:
        if name != DINOV2 or options.resumed:
            raise
        log.warning(f"The guard goes by stability alone, which tells less. {error}")
        return settings.changed({"judge": "none"}), reference, None
    return settings.changed({"judge": judge.source}), reference, judge
