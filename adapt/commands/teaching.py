"""The part of a plan that `adapt` and `distil` share: the teacher, the labels and the run's length."""

import time
from collections.abc import Mapping
from pathlib import Path

import torch

from urma.adapt.commands.inputs import Inputs
from urma.adapt.commands.minutes import steps_in
from urma.adapt.commands.options import Options
from urma.adapt.commands.plan import Plan, Teaching, compute_for
from urma.adapt.compute import distributed
from urma.adapt.compute.devices import Compute
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.labelled import Labelled
from urma.adapt.data.validation import find_validation
from urma.adapt.guard.held_out import MOST_HELD_OUT
from urma.adapt.inference.predictor import Predictor
from urma.adapt.inference.reference import Reference
from urma.adapt.models.model import Model, norms, pick_crop
from urma.adapt.preprocessing.check import preprocessing_doubt
from urma.adapt.settings import DINOV2, Settings
from urma.adapt.state.resume import located
from urma.adapt.training.student import Student, least_part
from urma.data.pairs import files_of
from urma.errors import UnavailableError, UsageError
from urma.system.files import several, sha256
from urma.system.progress import log

STEPS_WITH_LABELS = 0.8  # of a run's without, which pays for labelling some frames twice


def most_frames(settings: Settings) -> int | None:
    """That a run of any length would use. The store does without the others."""
    length = settings.length
    if not length.crops_per_frame:
        return None
    return max(2000, length.most_steps * settings.cropping.batch // length.crops_per_frame) + MOST_HELD_OUT


def with_labels(settings: Settings, options: Options, labelled: Labelled | None) -> Settings:
    """A new run's settings. True labels say more than the guard's signs, so it rates fewer checkpoints."""
    if not labelled or options.resumed:
        return settings
    if not (settings.loss.label_weight and settings.length.most_steps):
        raise UsageError("This method learns from no labels. Leave out --labels, or else --method.")
    return settings.changed({"checks": 1}).changed(options.settings)


def taught_plan(
    options: Options,
    inputs: Inputs,
    labels: tuple[Labelled | None, str | None],
    model: Model,
    frames: FrameStore,
    settings: Settings,
    usual_steps: int,
    started: float,
    baseline: str,
    record: Mapping[str, object],
) -> Plan:
    """For training `model` on `frames`, which are the inputs' at its size."""
    (labelled, labels_hash), files, decoded = labels, inputs.files, inputs.decoded
    device, accumulate = frames.compute.device, 1 if options.accumulate is None else options.accumulate
    part, label_format = least_part(settings.cropping.batch, accumulate), options.label_format or "auto"
    validation = []
    if options.validation is not None:
        validation = find_validation(
            Path(options.validation), model.classes, label_format, files.cities, frames.mask, files.paths
        )
    compute = compute_for(options, model, frames.size, device, settings.optimisation.precision)
    trains_norms = settings.labelling.batch_norm == "train" or bool(
        settings.loss.decoders and norms(model.head)
    )
    crop = pick_crop(model.to(device), frames.size, settings.cropping.crop, part, trains_norms)
    doubt = _doubt(options, inputs)
    settings, reference, judge = _references(settings, compute, is_new=not options.resumed)
    previous, is_alike = options.previous, inputs.has_same_frames
    teaching = Teaching(
        model=Predictor(compute.place(inputs.model), compute),
        frames=inputs.frames,
        baseline=baseline,
        reference=reference,
        judge=judge,
        labelled=labelled,
        validation=validation,
        features=previous.feature_folder
        if previous and is_alike and previous.size == inputs.frames.size
        else None,
        doubt=doubt,
    )
    torch.manual_seed(options.seed or 0)
    student, steps = Student(model, settings, compute, accumulate), options.steps
    if steps is None:
        if options.minutes is not None:
            usual_steps = steps_in(
                60 * options.minutes - (time.monotonic() - started), student, frames, crop, teaching
            )
        steps = round(STEPS_WITH_LABELS * usual_steps) if labelled and labelled.held_out else usual_steps
    if labelled and labelled.held_out and steps < 2:
        raise UsageError("Learning from --labels takes 2 steps at least. Give more --steps or --minutes.")
    given = [located(each) for each in several(options.labels)]
    count = f"{decoded.frame_count} frames" + (f" ({len(labelled.names)} labelled)" if labelled else "")
    return Plan(
        options=options,
        name=files.name,
        title="Adapting",
        summary=f"{count} at {frames.size}: {steps} steps",
        student=student,
        frames=frames,
        crop=crop,
        steps=steps,
        teaching=teaching,
        record={
            **inputs.record,
            **record,
            "frames": decoded.frame_count,
            "skipped_frames": list(map(str, decoded.skipped)),
        }
        | {"minutes": options.minutes, "label_format": label_format, "preprocessing_doubt": doubt}
        | ({"labelled_frames": labelled.names} if labelled else {}),
        places=files.places()
        | {
            "labels": given[0] if len(given) == 1 else given or None,
            "validation": located(options.validation),
        }
        | {"reference": reference.source if reference else "none"},
        hashes={
            **inputs.hashes,
            "labels": labels_hash,
            "validation": sha256(*files_of(validation)) if validation else None,
        }
        | {"reference": reference.digest if reference else None, "judge": judge.digest if judge else None},
        files=files.paths,
    )


def _doubt(options: Options, inputs: Inputs) -> str | None:
    if options.resumed or options.command == "distil":
        return options.resumed.record.get("preprocessing_doubt") if options.resumed else None
    return distributed.from_leader(lambda: preprocessing_doubt(inputs.model, inputs.frames))


def _references(
    settings: Settings, compute: Compute, is_new: bool
) -> tuple[Settings, Reference | None, Reference | None]:
    """The DINOv2 that cleans the labels, and the one that the guard judges in.

    A method that needs no download must still run offline, so its new run then records no judge.
    """
    named, name = settings.labelling.reference, settings.guarding.judge
    reference = None if named == "none" else Reference(named, compute)
    if name in ("none", "reference", named):
        return settings, reference, None if name == "none" else reference
    try:
        judge = Reference(name, compute, "--judge")
    except UnavailableError as error:
        if name != DINOV2 or not is_new:
            raise
        log.warning(f"The guard goes by stability alone, which tells less. {error}")
        return settings.changed({"judge": "none"}), reference, None
    return settings.changed({"judge": judge.source}), reference, judge
