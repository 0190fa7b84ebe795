"""`distil`: a new network learns from a model. So does `adapt`'s, where the model is a file that cannot."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import nn
from typing_extensions import Unpack

from urma.adapt.commands.budget import Budget, Candidates, NoSlower, Timer
from urma.adapt.commands.in_memory import Keywords, set_apart
from urma.adapt.commands.inputs import Inputs, new_store, read_inputs
from urma.adapt.commands.labels import find_labels
from urma.adapt.commands.lifecycle import execute
from urma.adapt.commands.options import Options, options_of, recorded_settings, reference_of
from urma.adapt.commands.plan import Plan, has_start, start_preflight
from urma.adapt.commands.scale import use_tiling
from urma.adapt.commands.teaching import Learner, most_frames, taught_plan, with_labels
from urma.adapt.compute import distributed
from urma.adapt.compute.devices import Compute
from urma.adapt.data.arrays import decoder_of
from urma.adapt.data.frames import FrameStore, working_size
from urma.adapt.models import dinov2, dry_run
from urma.adapt.models.kept_modules import student_of
from urma.adapt.models.model import Model, trainable
from urma.adapt.models.model_file import read_model_file
from urma.adapt.models.modules import Numbers
from urma.adapt.models.onnx_network import OnnxNetwork
from urma.adapt.models.programs import Program
from urma.adapt.models.sources import origin
from urma.adapt.models.students import is_student_name, load_student, operations
from urma.adapt.settings import (
    DEFAULT_METHOD,
    DINOV2,
    DISTILLING,
    METHODS,
    PRESETS,
    TUNING,
    Settings,
    flag,
)
from urma.adapt.state.resume import model_hashes, recorded_options
from urma.data.arrays import Frames
from urma.data.images import Size, SizeLike, parse_size
from urma.data.tiles import chosen_tiling
from urma.data.video import sampling_rate
from urma.errors import UsageError, listing
from urma.runs.folder import Run, find_resumable, open_run
from urma.system.files import StrPath
from urma.system.progress import log

_MOST_LENGTHS = 4  # of an adaptation's default steps
_OWN_NETWORK = "batch_norm", "bn_amount", "only_norms", "frozen", "anchor", "guard"


def distil(
    model: StrPath | nn.Module | None = None,
    *,
    speedup: float | None = None,
    latency: float | None = None,
    backend: str | None = None,
    export_precision: str | None = None,
    timings: StrPath | None = None,
    student: StrPath | nn.Module | None = None,
    size: SizeLike | None = None,
    tile: SizeLike | None = None,
    bits: int | None = None,
    family: str | None = None,
    classes: StrPath | Sequence[str] | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    data: StrPath | None = None,
    city: str | Sequence[str] | None = None,
    images: StrPath | Sequence[StrPath] | Frames | None = None,
    ignore: StrPath | None = None,
    video_rate: float | None = None,
    labels: StrPath | Sequence[StrPath] | Frames | None = None,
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
    **settings: Unpack[Keywords],
) -> Run:
    """Train another network to label frames as `model` does, which is by default the newest run.

    `speedup`, or `latency` in milliseconds, chooses the student and its size by timing exports here, with
    `backend` in `export_precision`, or else by another device's file of `timings`. `timer` does the timing.
    Otherwise `student` is a name such as resnet18-111 or dinov2-small,
    or a model, whose file may lack weights, or an nn.Module, at `size`.
    Beside `tile`, `size` is the frames', as in `adapt`.
    `mean`, `std` and the like describe `model` if that is a module, and else the student.
    The frames and the mask are by default the run's own.
    `preflight(student, size)` is called before the run starts, and may refuse it by raising.
    The other arguments are as for `adapt`.
    """
    options = options_of("distil", set_apart(locals()))
    if isinstance(student, nn.Module):
        options = replace(options, student=f"{type(student).__name__} (in memory)")
    if chosen_tiling(tile, None, None):
        options = replace(options, size=None, teacher_size=size)
    chooses = speedup is not None or latency is not None or options.student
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
    plan = _student_plan(options, device, started, budget)
    return replace(plan, record={**plan.record, "method": "distil"})


def plan_replacement(options: Options, device: torch.device, started: float) -> Plan:
    """`adapt` of a file that cannot learn, whose student is no slower than the file, even in fp32."""
    if options.method not in (None, DEFAULT_METHOD):
        cause = "trains a model's own weights" if options.method in METHODS else "is unknown"
        raise UsageError(f"The method {options.method} {cause}. For this file, leave out --method.")
    if needless := [flag(name) for name in _OWN_NETWORK if options.settings.get(name) is not None]:
        raise UsageError(
            "This file can only teach a new network, whose last step the guard compares with it. "
            f"So leave out {listing(needless)}."
        )
    if not options.resumed:
        log.info("This file cannot learn, so it will teach a new network, which is the result")
    budget = NoSlower(speedup=1, backend="onnxruntime", export_precision="fp32")
    plan = _student_plan(replace(options, preflight=None), device, started, budget)
    return replace(plan, record={**plan.record, "method": DEFAULT_METHOD, "product": "student"})


def _student_plan(options: Options, device: torch.device, started: float, budget: Budget) -> Plan:
    options = replace(options, preset=options.preset or Compute(device).preset)
    _check_learns(usual := _settings(options, str(options.student), cleans=False), options.steps)
    inputs = read_inputs(options, options.teacher_size, device, most_frames(usual, options))
    _check_sharp(options, inputs)
    labels, timed = find_labels(options, inputs), None
    if budget and not options.resumed:
        timed = distributed.from_leader(lambda: budget.choose(Candidates.of(inputs), options.timer))
        options = replace(options, student=timed["chosen"]["student"], size=timed["chosen"]["size"])
    name = str(options.student)
    settings = _settings(options, name, cleans=bool(labels[0]) or _cleans(options, inputs.model))
    learner, hashes = _learner(options, inputs, with_labels(settings, options, labels[0]))
    preflight = (
        None if is_student_name(name) else start_preflight(options, learner.model, learner.frames.size)
    )
    plan = taught_plan(options, inputs, labels, learner, started)
    if not plan.steps:
        raise UsageError("Labelling alone leaves the student no steps. Give more --minutes.")
    record = {
        "student": name if is_student_name(name) or "student" in options.in_memory.names else origin(name),
        "budget": timed,
        "preset": options.preset,
        "teacher_size": str(inputs.frames.size),
    }
    return replace(
        plan,
        name=f"{plan.name}-student",
        title="Distilling",
        summary=f"Distilling {name} on {plan.summary}",
        record={**plan.record, **budget.options(), **record},
        hashes={**plan.hashes, **hashes},
        preflight=preflight,
    )


def _settings(options: Options, student: str, cleans: bool) -> Settings:
    """With `cleans`, DINOv2 corrects the teacher's labels."""
    replaces = options.command == "adapt"
    if options.resumed:
        settings = recorded_settings(options.resumed)
    else:
        changes = dict(PRESETS[str(options.preset)])
        reference = reference_of(options.previous) or changes.get("reference", DINOV2)
        settings = DISTILLING.changed(changes)
        if student in dinov2.SHAPES:  # which has its own schedule, and gains only from a larger tuned teacher
            is_smaller = (options.settings.get("reference") or reference) != dinov2.PUBLISHED[student]
            settings = TUNING.changed({"tune_steps": changes.get("tune_steps") if is_smaller else None})
        settings = settings.changed(
            {"reference": reference} if cleans else {"reference": "none", "sharpness": 1.0}
        ).changed({"judge": "reference" if replaces else None})
    settings = settings.changed(options.settings)
    return replace(settings, labelling=replace(settings.labelling, imitates=not replaces))


def _cleans(options: Options, teacher: Model) -> bool:
    """Whether DINOv2 can improve on this teacher, where there are no true labels for it to spread.

    Otherwise a student copies its teacher, unless DINOv2 cleaned that one's labels and the guard approved.
    """
    if options.command == "adapt" or options.settings.get("tune_steps"):
        return True
    if isinstance(teacher.network, dinov2.DinoSegmenter):
        return False
    if str(options.student) in dinov2.SHAPES:
        return True
    if not (run := options.previous) or recorded_options(run).get("reference", "none") == "none":
        return False
    return (run.record.get("verdict") or {}).get("outcome") not in ("source", "worse")


def _learner(options: Options, inputs: Inputs, settings: Settings) -> tuple[Learner, dict[str, str]]:
    """And the student's hashes. A resumed run has its own copy, against which one that is named is held."""
    asked, hashes = None if options.size is None else parse_size(options.size), {}
    torch.manual_seed(options.seed or 0)
    if options.resumed and has_start(options.resumed) and "student" not in options.given:
        model = Model(read_model_file(options.resumed.model_file))
    else:
        model = _new_student(options, inputs.model, asked or inputs.frames.size, settings.labelling.reference)
        hashes = {f"student's {what}": digest for what, digest in model_hashes(model).items()}
    use_tiling(model, inputs.frames.tiling)
    frames = _frames_for(model, asked, options, inputs)
    steps = settings.default_steps(inputs.decoded.frame_count)
    if options.steps is None and options.minutes is None:
        saving = operations(inputs.model, inputs.frames.size) / max(1, operations(model, frames.size))
        settings, steps = _lengthened(settings, steps, saving)
    return Learner(model, frames, settings, steps), hashes


def _new_student(options: Options, teacher: Model, size: Size, reference: str) -> Model:
    if (held := options.in_memory).student is not None:
        return student_of(held.student, teacher, held.keys if held.model is None else {})
    reference = (reference_of(options.previous) or reference) if reference == "none" else reference
    return trainable(load_student(str(options.student), teacher, size, reference))


def _lengthened(settings: Settings, steps: int, saving: float) -> tuple[Settings, int]:
    """A cheaper student takes more steps. Half of its saving goes on cropping and the loss.

    DINOv2 takes longer over a frame than many such steps do, so it labels no more frames for that.
    """
    factor, crops = min(max(1, saving / 2), _MOST_LENGTHS), settings.length.crops_per_frame
    if settings.labelling.reference != "none":
        settings = settings.changed({"crops_per_frame": round(factor * crops)})
    return settings, round(factor * steps)


def _frames_for(student: Model, asked: Size | None, options: Options, inputs: Inputs) -> FrameStore:
    """At the size asked for, or else at the student's own if that suits them, or else at the teacher's."""
    frames, device = inputs.frames, inputs.frames.compute.device
    suits = not frames.tiling and working_size(None, student.size, inputs.decoded.sizes[0]) == student.size
    size = dry_run.fit(
        student.to(device), asked or (suits and student.size) or frames.size, exact=bool(asked)
    )
    if frames.tiling or (size.width <= frames.size.width and size.height <= frames.size.height):
        return frames.at(size, student.resize)
    decoder = decoder_of(inputs.files, sampling_rate(options.video_rate), frames.format)  # for the detail
    larger = decoder.decode(new_store(options, device), size, student.resize, inputs.most)
    return replace(larger.frames, mask=frames.mask)


def _check_learns(settings: Settings, steps: int | None) -> None:
    if steps == 0 or not (settings.length.most_steps and settings.optimisation.lr):
        raise UsageError("A student that does not learn labels at random. Give --steps and --lr above 0.")
    if settings.guarding.guard:
        raise UsageError("A distilled run keeps its last step, so `guard` does not apply. Leave it out.")


def _check_sharp(options: Options, inputs: Inputs) -> None:
    network, asked = inputs.model.network, inputs.frames.size
    if options.command != "adapt" or options.resumed or not isinstance(network, OnnxNetwork | Program):
        return
    fixed = network.graph.size_for(asked) if isinstance(network, OnnxNetwork) else network.size or asked
    if options.teacher_size and (asked.width < fixed.width or asked.height < fixed.height):
        log.warning(
            f"The file takes only {fixed}, so it will label blurred frames, shrunk to {asked} and "
            "stretched again. For its best labels, leave out --size."
        )
