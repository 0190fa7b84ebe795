"""`train`: a network learns from true labels alone."""

from dataclasses import asdict, fields
from pathlib import Path

import torch

from urma.adapt.commands.inputs import new_store
from urma.adapt.commands.lifecycle import execute
from urma.adapt.commands.options import Options, options_of
from urma.adapt.commands.plan import Plan, compute_for, has_start
from urma.adapt.commands.scale import run_format, use_tiling, whole_size
from urma.adapt.data.decoding import Decoder
from urma.adapt.data.files import FrameFiles
from urma.adapt.models import hub
from urma.adapt.models.checkpoints import load_weights, read_weights
from urma.adapt.models.deeplab import ARCHITECTURES
from urma.adapt.models.model import Model, check_trains, load_model, trainable
from urma.adapt.models.model_file import IMAGENET, ModelFile, read_model_file
from urma.adapt.models.sources import origin
from urma.adapt.settings import SourceTraining
from urma.adapt.state.resume import located, model_hashes, recorded_options
from urma.adapt.teachers.true_labels import true_samples
from urma.adapt.training.student import Student, least_part
from urma.data import cityscapes
from urma.data.classes import IGNORE
from urma.data.datasets import find_city
from urma.data.images import Labels, Size, SizeLike, resize_labels
from urma.data.pairs import files_of
from urma.errors import InputError, UsageError, suggestion
from urma.runs.folder import Run
from urma.system.files import StrPath, sha256
from urma.system.prefetch import prefetch
from urma.system.progress import track


def train(
    *,
    data: StrPath | None = None,
    city: str | None = None,
    classes: StrPath | None = None,
    arch: str | None = None,
    model: StrPath | None = None,
    imagenet: bool | None = None,
    out: StrPath | None = None,
    size: SizeLike | None = None,
    bits: int | None = None,
    steps: int | None = None,
    lr: float | None = None,
    batch: int | None = None,
    crop_size: int | None = None,
    label_format: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    resume: bool = False,
    accumulate: int | None = None,
    tensorboard: bool | None = None,
    threads: int | None = None,
) -> Run:
    """Train the built-in `arch` for `classes`, or else the network of `model`, on a city's training split.

    `bits`, `resume`, `accumulate`, `tensorboard` and `threads` are as for `adapt`. An argument left at None
    is the resumed run's own, and otherwise the command's default.
    """
    settings = {"arch": None if model else arch, "lr": lr, "batch": batch, "crop_size": crop_size}
    lacking = (
        "Pass --data and --city, or --resume to continue a run." if data is None or city is None else None
    )
    return execute(options_of("train", locals()), _plan, lacking)


def _plan(options: Options, device: torch.device, started: float) -> Plan:
    then = recorded_options(options.resumed) if options.resumed else {}
    given = {
        name: value
        for name, value in {**options.settings, "steps": options.steps}.items()
        if value is not None
    }
    settings = SourceTraining(
        **{each.name: (then | given).get(each.name, each.default) for each in fields(SourceTraining)}
    )
    accumulate, label_format = options.parts, options.mask_format
    part = least_part(settings.batch, accumulate)
    assert options.data is not None
    city = find_city(options.data, str(options.city))
    labelled = city.labelled("train", label_format, holds_out=then.get("holds_out", True))
    pairs = {pair.image: pair for pair in labelled.pairs}
    torch.manual_seed(options.seed or 0)
    model, hashes = _network(options, settings.arch)

    use_tiling(model, None)
    decoder = Decoder(list(pairs), pixels=run_format(options, FrameFiles(list(pairs), None, [], []), model))
    size = whole_size(model.to(device), options, options.size, decoder.frame_size)
    decoded = decoder.decode(
        new_store(options, device), size, model.resize, max(1, settings.steps * settings.batch)
    )
    decoder.check(decoded, is_new=not options.resumed)
    readable, frames = [pair for pair in pairs.values() if pair.image not in decoded.skipped], decoded.frames

    def labels(number: int) -> Labels:
        return resize_labels(readable[number].read(model.classes)[1].labels, size)

    checked = enumerate(track(prefetch(labels, range(len(readable))), "Reading labels", len(readable)))
    samples = true_samples(frames, (each for number, each in checked if number in frames.rows))
    if all((each.targets.rows[each.number] == IGNORE).all() for each in samples):
        raise InputError(
            f"Every pixel in {readable[0].label.parent} is ignored, so there is nothing to learn. "
            "Check the classes and --label-format."
        )
    check_trains(model, crop := Size(*(min(side, settings.crop_size) for side in size)), part)
    student = Student(
        model, settings.settings(), compute_for(options, model, size, device, "auto"), accumulate
    )
    recorded = asdict(settings) | {
        "arch": model.name,
        "imagenet": bool(options.imagenet),
        "label_format": label_format,
    }
    label_files = dict.fromkeys(path for pair in readable for path in pair.label_files)
    return Plan(
        options=options,
        name=city.name,
        title="Training",
        summary=f"Training on {decoded.frame_count} frames at {size}: {settings.steps} steps",
        student=student,
        frames=frames,
        crop=crop,
        steps=settings.steps,
        samples=samples,
        record={"model": options.model and origin(options.model), "classes": located(options.classes)}
        | {
            "settings": recorded,
            "frames": decoded.frame_count,
            "skipped_frames": decoded.left_out,
        },
        places={"data": located(options.data), "city": city.name},
        hashes={"frames": decoded.digest, "labels": sha256(*label_files), **hashes},
        files=files_of(pairs.values()),
    )


def _network(options: Options, arch: str) -> tuple[Model, dict[str, str]]:
    """A resumed run needs nothing but its own copy. A model that is named is held against that."""
    if options.resumed and has_start(options.resumed) and not options.given & {"model", "classes"}:
        return Model(read_model_file(options.resumed.model_file)), {}
    path, classes, imagenet = options.model, options.classes, bool(options.imagenet)
    model = _built_in(arch, classes, imagenet) if path is None else _own(path, classes, imagenet)
    return model, model_hashes(model, options.resumed)


def _built_in(arch: str, classes: StrPath | None, imagenet: bool) -> Model:
    if arch not in ARCHITECTURES:
        raise UsageError(f"Unknown architecture '{arch}'. {suggestion(arch, ARCHITECTURES)}")
    if classes is None:
        raise UsageError(f"Pass --classes, with a CSV file or one of {', '.join(cityscapes.CLASS_SETS)}.")
    model = Model(ModelFile(Path(arch), arch, str(classes), "head", input=IMAGENET))
    if imagenet:
        repository = f"timm/{arch.partition('-')[2]}.a1_in1k"
        path = hub.fetch(repository, "model.safetensors", "Connect, or train without --imagenet.")
        weights = {key: value for key, value in read_weights(path).items() if not key.startswith("fc.")}
        load_weights(model.network.get_submodule("backbone"), weights, path)
    return model


def _own(model: StrPath, classes: StrPath | None, imagenet: bool) -> Model:
    """The user's network, from its weights where the model file names any."""
    if classes is not None or imagenet:
        raise UsageError("--model brings its own classes and weights. Leave out --classes and --imagenet.")
    if Path(model).suffix == ".toml" and (file := read_model_file(Path(model))).weights is None:
        return Model(file)
    return trainable(load_model(model))
