"""`adapt`: a model learns from its own labels, once DINOv2 has cleaned them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from typing_extensions import Unpack

from urma.adapt.commands.distil import plan_replacement
from urma.adapt.commands.in_memory import Keywords, set_apart
from urma.adapt.commands.inputs import Inputs, read_inputs
from urma.adapt.commands.labels import find_labels, uses_labels
from urma.adapt.commands.lifecycle import execute
from urma.adapt.commands.options import Options, options_of, recorded_settings, reference_of
from urma.adapt.commands.plan import Plan, start_preflight
from urma.adapt.commands.teaching import Learner, most_frames, taught_plan, with_labels
from urma.adapt.compute.devices import Compute
from urma.adapt.guard.checks import Watcher
from urma.adapt.models.dinov2 import DinoSegmenter
from urma.adapt.models.model import Model, norms
from urma.adapt.models.modules import Numbers
from urma.adapt.models.sources import only_teaches
from urma.adapt.settings import DEFAULT_METHOD, METHODS, TUNING, Settings, settings_for
from urma.data.arrays import Frames
from urma.data.images import Size, SizeLike
from urma.errors import UsageError
from urma.runs.folder import Run, find_resumable
from urma.system.files import StrPath
from urma.system.progress import log


def adapt(
    model: StrPath | nn.Module | None = None,
    *,
    family: str | None = None,
    classes: StrPath | Sequence[str] | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    data: StrPath | None = None,
    city: str | Sequence[str] | None = None,
    images: StrPath | Sequence[StrPath] | Frames | None = None,
    ignore: StrPath | None = None,
    video_rate: float | None = None,
    size: SizeLike | None = None,
    tile: SizeLike | None = None,
    bits: int | None = None,
    method: str | None = None,
    preset: str | None = None,
    out: StrPath | None = None,
    seed: int | None = None,
    device: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    labels: StrPath | Sequence[StrPath] | Frames | None = None,
    validation: StrPath | None = None,
    label_format: str | None = None,
    resume: bool = False,
    accumulate: int | None = None,
    tensorboard: bool | None = None,
    threads: int | None = None,
    preflight: Callable[[Any, Size], object] | None = None,
    watcher: Watcher | None = None,
    **settings: Unpack[Keywords],
) -> Run:
    """Adapt a model to a city's training frames, or to a folder of `images`. Either may be several.

    `model` is a model file, a run, a Hugging Face model, or a published checkpoint of a `family`.
    `classes` names the outputs of those last two.
    It may also be an nn.Module, which is left as it is. `classes` then lists its outputs, and it is fed
    (pixel / 255 - mean) / std. A model file's other keys, such as `head`, are keyword arguments too.
    An ONNX, .pt2 or TorchScript file teaches a new network, and the run is then as `distil`'s are.
    `images` may also be arrays, tensors or PIL images, in a list or a Dataset, or else a video.
    Of each second of any video, `video_rate` frames are taken.
    `ignore` is an image, white where every frame is to be ignored.
    With `tile`, the network sees tiles of the frames, which have `size` if that is given, or else their own.
    `bits` is the depth of frames that do not fill their 16 bits.
    `settings` change the method's defaults, under the names of the command's options: `lr=1e-4`.
    `labels` are folders or zips of a few labelled frames, or (frame, mask) pairs, to learn from and to
    measure the gain by.
    A `model` that is an adapted run brings its frames, its labels and its mask.
    `preset` is fast or accurate, by default fast on a CPU and accurate on a GPU.
    `validation` is a folder or zip of labelled frames, by which the guard then chooses.
    `resume` continues the run in `out`, or else the newest unfinished one. An argument left at None is then
    the run's own, and otherwise the command's default.
    `accumulate` takes each batch in that many parts, to fit a small GPU. `threads` sets torch's CPU threads.
    `preflight(model, size)` is called before the run starts, and may refuse it by raising. If it returns a
    Future, the run goes on beside that, and is removed if it raises.
    `watcher(step, model)` sees each checkpoint that the guard rates, the source model (step None) first.
    """
    options = options_of("adapt", set_apart(locals()))
    lacking = "Pass --model, or else --resume." if model is None else None
    resumed = find_resumable(out, "adapt") if resume else None
    path = options.model
    if resumed.product == "student" if resumed else path is not None and only_teaches(Path(path)):
        return execute(replace(options, size=None, teacher_size=size), plan_replacement, lacking)
    return execute(options, _plan, lacking)


def _plan(options: Options, device: torch.device, started: float) -> Plan:
    method, preset = options.method or DEFAULT_METHOD, options.preset or Compute(device).preset
    if options.resumed:
        settings = recorded_settings(options.resumed).changed(options.settings)
    else:
        settings = settings_for(method, preset, **options.settings)
        options = _checked(options, method)
    inputs = read_inputs(options, options.size, device, most_frames(settings, options))
    source, frames = inputs.model, inputs.frames
    if not options.resumed:
        _check_suits(source, method, settings, options.steps)
        settings = _inherited(settings, options, inputs)
    preflight = start_preflight(options, options.model or source, frames.size)
    learns = options.has_labels or uses_labels(settings)
    labels = find_labels(options, inputs) if learns else (None, None)
    settings = with_labels(settings, options, labels[0])
    steps = settings.default_steps(inputs.decoded.frame_count)
    plan = taught_plan(options, inputs, labels, Learner(source.clone(), frames, settings, steps), started)
    record = {**plan.record, "method": method, "preset": preset if method == DEFAULT_METHOD else None}
    return replace(
        plan, summary=f"Adapting to {plan.summary} of {method}", record=record, preflight=preflight
    )


def _checked(options: Options, method: str) -> Options:
    if options.preset and method != DEFAULT_METHOD:
        raise UsageError(f"--preset belongs to {DEFAULT_METHOD}. Leave it out, or else --method.")
    if METHODS[method].length.most_steps or not (options.steps or options.minutes):
        return options
    log.warning(f"{method} takes no training steps, so --steps and --minutes do not apply.")
    return replace(options, steps=0, minutes=None)


def _inherited(settings: Settings, options: Options, inputs: Inputs) -> Settings:
    """With what an earlier run has found out about the same place, unless the user says otherwise."""
    changes: dict[str, object] = {}
    if inputs.is_same_place and settings.labelling.batch_norm == "choose" and options.has_labels:
        changes |= {"batch_norm": "set", "bn_amount": 0.0}
    if isinstance(inputs.model.network, DinoSegmenter):  # which a CNN's rate would wreck
        changes["backbone_rate"] = min(
            1, TUNING.optimisation.lr / METHODS[options.method or DEFAULT_METHOD].optimisation.lr
        )
    if settings.labelling.reference != "none":
        changes["reference"] = reference_of(options.previous)
    return settings.changed(changes).changed(options.settings)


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
