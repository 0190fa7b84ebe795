"""`distil`: a new network learns from a model. So does `adapt`'s, where the model is a file that cannot."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from typing_extensions import Unpack

from urma.adapt.commands.budget import Budget, Candidates, NoSlower, Timer
from urma.adapt.commands.inputs import Inputs, new_store, read_inputs
from urma.adapt.commands.labels import find_labels
from urma.adapt.commands.lifecycle import execute
from urma.adapt.commands.options import Options, options_of, recorded_settings, reference_of
from urma.adapt.commands.plan import Plan, has_start, start_preflight
from urma.adapt.commands.teaching import most_frames, taught_plan, with_labels
from urma.adapt.compute import distributed
from urma.adapt.compute.devices import Compute
from urma.adapt.data.decoding import Decoder
from urma.adapt.data.frames import FrameStore, working_size
from urma.adapt.models import dinov2, dry_run
from urma.adapt.models.model import Model, trainable
from urma.adapt.models.model_file import read_model_file
from urma.adapt.models.onnx_network import OnnxNetwork
from urma.adapt.models.sources import origin
from urma.adapt.models.students import is_student_name, load_student, operations
from urma.adapt.settings import (
    DEFAULT_METHOD,
    DINOV2,
    DISTILLING,
    METHODS,
    PRESETS,
    TUNING,
    SettingChanges,
    Settings,
    flag,
)
from urma.adapt.state.resume import model_hashes, recorded_options
from urma.data.images import Size, SizeLike, parse_size
from urma.data.video import sampling_rate
from urma.errors import UsageError, listing
from urma.runs.folder import Run, find_resumable, open_run
from urma.system.files import StrPath
from urma.system.progress import log

_MOST_LENGTHS = 4  # of an adaptation's default steps
_OWN_NETWORK = "batch_norm", "bn_amount", "only_norms", "frozen", "anchor", "guard"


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
    labels: StrPath | Sequence[StrPath] | None = None,
    label_format: str | None = None,
    out: StrPath | None = None,
    seed: int | None = None,
    device: str | None = None,
    preset: str | None = None,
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
    """Train another network to label frames as `model` does, which is by default the newest run.

    `speedup`, or `latency` in milliseconds, chooses the student and its size by timing exports here, with
    `backend` in `export_precision`, or else by another device's file of `timings`. `timer` does the timing.
    Otherwise `student` is a name such as resnet18-111 or dinov2-small,
    or a model, whose file may lack weights, at `size`.
    The frames and the mask are by default the run's own.
    `preflight(student, size)` is called before the run starts, and may refuse it by raising.
    The other arguments are as for `adapt`.
    """
    options = options_of("distil", locals())
    chooses = speedup is not None or latency is not None or student
    if chooses and model is None and not (resume and find_resumable(out, "distil")):
        options = replace(options, model=open_run().folder)
    return execute(
        options, _plan, None if chooses else "Pass --speedup, --latency or --student, or else --resume."
    )


def _plan(options: Options, device: torch.device, started: float) -> Plan:
    budget = Budget(
        options.speedup, options.latency, options.timings, options.backend, options.export_precision
    )
    if not options.resumed:
        budget.check(options.student, options.size)
    return _student_plan(options, device, started, budget, "its teacher", {"method": "distil"})


def plan_replacement(options: Options, device: torch.device, started: float) -> Plan:
    """`adapt` of an ONNX file, whose student is no slower than the file, even in fp32."""
    if options.method not in (None, DEFAULT_METHOD):
        cause = "trains a model's own weights" if options.method in METHODS else "is unknown"
        raise UsageError(f"The method {options.method} {cause}. For an ONNX file, leave out --method.")
    if needless := [flag(name) for name in _OWN_NETWORK if options.settings.get(name) is not None]:
        raise UsageError(
            "An ONNX file teaches a new network, whose last step the guard compares with it. "
            f"So leave out {listing(needless)}."
        )
    if not options.resumed:
        log.info("An ONNX file cannot learn, so it will teach a new network, which is the result")
    budget = NoSlower(speedup=1, backend="onnxruntime", export_precision="fp32")
    record = {"method": DEFAULT_METHOD, "product": "student"}
    return _student_plan(replace(options, preflight=None), device, started, budget, "the ONNX file", record)


def _student_plan(
    options: Options,
    device: torch.device,
    started: float,
    budget: Budget,
    baseline: str,
    record: dict[str, Any],
) -> Plan:
    preset = options.preset or Compute(device).preset
    _check_learns(usual := _settings(options, preset, "", False), options.steps)
    inputs = read_inputs(options, options.teacher_size, device, most_frames(usual))
    _check_sharp(options, inputs)
    labels, name, size, timed = find_labels(options, inputs), str(options.student), options.size, None
    if budget and not options.resumed:
        timed = distributed.from_leader(lambda: budget.choose(Candidates.of(inputs), options.timer))
        name, size = timed["chosen"]["student"], timed["chosen"]["size"]
    settings = with_labels(_settings(options, preset, name, labels[0] is not None), options, labels[0])
    asked = None if size is None else parse_size(size)
    torch.manual_seed(options.seed or 0)
    model, hashes = _load(options, name, inputs, asked or inputs.frames.size, settings)
    frames = _frames_for(model, asked, options, inputs)
    preflight = None if is_student_name(name) else start_preflight(options, model, frames.size)
    steps = settings.default_steps(inputs.decoded.frame_count)
    if options.steps is None and options.minutes is None:
        settings, steps = _lengthened(
            settings,
            steps,
            operations(inputs.model, inputs.frames.size) / max(1, operations(model, frames.size)),
        )
    record = (
        record
        | budget.options()
        | {"budget": timed, "preset": preset, "teacher_size": str(inputs.frames.size)}
    )
    record["student"] = name if is_student_name(name) else origin(name)
    plan = taught_plan(options, inputs, labels, model, frames, settings, steps, started, baseline, record)
    if not plan.steps:
        raise UsageError("Labelling alone leaves the student no steps. Give more --minutes.")
    named = {
        "name": f"{plan.name}-student",
        "title": "Distilling",
        "summary": f"Distilling {name} on {plan.summary}",
    }
    return replace(plan, **named, hashes={**plan.hashes, **hashes}, preflight=preflight)  # type: ignore[arg-type]


def _settings(options: Options, preset: str, student: str, has_labels: bool) -> Settings:
    """DINOv2 cleans the labels where it did so for the teacher's run, or has true labels to spread."""
    replaces, run = options.command == "adapt", options.previous
    if options.resumed:
        settings = recorded_settings(options.resumed)
    else:
        is_dinov2, changes = student in dinov2.SHAPES, dict(PRESETS[preset])
        reference = reference_of(run) or changes.get("reference", DINOV2)
        if is_dinov2:  # which has its own schedule, and needs a tuned teacher only if that is the larger
            changes = {
                "tune_steps": changes.get("tune_steps") if dinov2.PUBLISHED[student] != reference else None
            }
        cleans = replaces or has_labels or is_dinov2 or _was_cleaned(run)
        changes |= {"reference": reference if cleans else "none", "judge": "reference" if replaces else None}
        settings = (TUNING if is_dinov2 else DISTILLING).changed(changes)
    settings = settings.changed(options.settings)
    return replace(settings, labelling=replace(settings.labelling, soft=not replaces))


def _was_cleaned(run: Run | None) -> bool:
    """Whether DINOv2 cleaned the run's labels, and the guard found no fault with the result."""
    outcome = run and (run.record.get("verdict") or {}).get("outcome")
    return bool(
        run
        and recorded_options(run).get("reference", "none") != "none"
        and outcome not in ("source", "worse")
    )


def _lengthened(settings: Settings, steps: int, saving: float) -> tuple[Settings, int]:
    """A cheaper student takes more steps. Half of its saving goes on cropping and the loss.

    DINOv2 takes longer over a frame than many such steps do, so it labels no more frames for that.
    """
    factor, crops = min(max(1, saving / 2), _MOST_LENGTHS), settings.length.crops_per_frame
    if settings.labelling.reference != "none":
        settings = settings.changed({"crops_per_frame": round(factor * crops)})
    return settings, round(factor * steps)


def _load(
    options: Options, name: str, inputs: Inputs, size: Size, settings: Settings
) -> tuple[Model, dict[str, str]]:
    """A resumed run needs nothing but its own copy. A student that is named is held against that."""
    if options.resumed and has_start(options.resumed) and "student" not in options.given:
        return Model(read_model_file(options.resumed.model_file)), {}
    model = trainable(load_student(name, inputs.model, size, settings.labelling.reference))
    return model, {f"student's {what}": digest for what, digest in model_hashes(model).items()}


def _frames_for(student: Model, asked: Size | None, options: Options, inputs: Inputs) -> FrameStore:
    """At the size asked for, or else at the student's own if that suits them, or else at the teacher's."""
    frames, own = inputs.frames, working_size(None, student.size, inputs.decoded.sizes[0]) == student.size
    size = dry_run.fit(
        student.to(frames.compute.device),
        asked or (own and student.size) or frames.size,
        exact=asked is not None,
    )
    if size.width <= frames.size.width and size.height <= frames.size.height:
        return frames.at(size, student.resize)
    decoder = Decoder(
        inputs.files.paths, sampling_rate(options.video_rate)
    )  # for detail that the teacher's lack
    larger = decoder.decode(new_store(options, frames.compute.device), size, student.resize, inputs.most)
    return replace(larger.frames, mask=frames.mask)


def _check_learns(settings: Settings, steps: int | None) -> None:
    if steps == 0 or not (settings.length.most_steps and settings.optimisation.lr):
        raise UsageError("A student that does not learn labels at random. Give --steps and --lr above 0.")
    if settings.guarding.guard:
        raise UsageError("A distilled run keeps its last step, so `guard` does not apply. Leave it out.")


def _check_sharp(options: Options, inputs: Inputs) -> None:
    if (
        options.command == "adapt"
        and options.teacher_size
        and isinstance(network := inputs.model.network, OnnxNetwork)
    ):
        asked = inputs.frames.size
        fixed = network.graph.size_for(asked)
        if not options.resumed and (asked.width < fixed.width or asked.height < fixed.height):
            log.warning(
                f"The ONNX file takes only {fixed}, so it will label blurred frames, shrunk to {asked} and "
                "stretched again. For its best labels, leave out --size."
            )
