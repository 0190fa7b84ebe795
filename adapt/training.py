"""`train`: make a source model from labelled frames."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import ClassVar

import torch
from numpy.random import Generator
from torch import Tensor

from urma.adapt.data.augmentation import random_view
from urma.adapt.data.frames import Frames, survey, working_size
from urma.adapt.engine import distributed
from urma.adapt.engine.devices import Compute
from urma.adapt.engine.losses import label_loss
from urma.adapt.engine.optimisation import (
    LOG_EVERY,
    Batch,
    OptimiserWrapper,
    Share,
    batches,
    least_part,
    shuffled,
    warm_then_decay,
)
from urma.adapt.models import hub
from urma.adapt.models.checkpoints import load_weights, read_weights, write_weights
from urma.adapt.models.deeplab import ARCHITECTURES
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import Model, check_trains, keep_model, load_model, trainable
from urma.adapt.models.model_file import IMAGENET, ModelFile, read_model_file
from urma.adapt.models.sources import origin
from urma.adapt.settings import Training
from urma.adapt.state.active_run import ActiveRun
from urma.adapt.state.checkpointing import state_file
from urma.adapt.state.lifecycle import Plan, RunOptions, Start, carry_out
from urma.adapt.state.resume import compute_for, located, model_hashes, recalled
from urma.data import cityscapes
from urma.data.classes import IGNORE, Classes
from urma.data.datasets import Pair, find_city
from urma.data.images import Frame, Labels, Size, SizeLike, parse_size, resize_frame, resize_labels
from urma.data.pairs import files_of
from urma.errors import InputError, UsageError, suggestion
from urma.runs.folder import Run
from urma.system.files import StrPath, sha256
from urma.system.prefetch import prefetch
from urma.system.progress import track

_SCALES = 0.75, 1.5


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
    steps: int | None = None,
    lr: float | None = None,
    batch: int | None = None,
    crop: int | None = None,
    label_format: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    resume: bool = False,
    accumulate: int | None = None,
    tensorboard: bool | None = None,
    threads: int | None = None,
) -> Run:
    """Train the built-in `arch` for `classes`, or else the network of `model`, on a city's training split.

    `resume`, `accumulate`, `tensorboard` and `threads` are as for `adapt`. An argument left at None is the
    resumed run's own, and otherwise the command's default.
    """
    job = SourceTraining(
        data, city, classes, arch, model, imagenet, size, steps, lr, batch, crop, label_format
    )
    return carry_out(job, RunOptions(out, resume, seed, device, accumulate, tensorboard, threads))


@dataclass(frozen=True)
class SourceTraining:
    """`train`'s arguments, as they were given."""

    command: ClassVar[str] = "train"

    data: StrPath | None
    city: str | None
    classes: StrPath | None
    arch: str | None
    model: StrPath | None
    imagenet: bool | None
    size: SizeLike | None
    steps: int | None
    lr: float | None
    batch: int | None
    crop: int | None
    label_format: str | None

    def lacking(self) -> str | None:
        complete = self.data is not None and self.city is not None
        return None if complete else "Pass --data and --city, or --resume to continue a run."

    def inputs(self) -> dict[str, StrPath | None]:
        return {"data": self.data, "city": self.city, "classes": self.classes, "model": self.model}

    def fixed(self, earlier: Run) -> dict[str, object]:
        return self._changes() | {
            "imagenet": self.imagenet,
            "size": self.size,
            "label_format": self.label_format,
        }

    def plan(self, start: Start) -> Plan:
        earlier, changes = start.earlier, self._changes()
        settings = Training(
            *(recalled(earlier, one.name, changes[one.name], one.default) for one in fields(Training))
        )
        data, size = recalled(earlier, "data", self.data), recalled(earlier, "size", self.size)
        imagenet = recalled(earlier, "imagenet", self.imagenet, False)
        label_format = recalled(earlier, "label_format", self.label_format, "auto")
        part, asked = least_part(settings.batch, start.accumulate), None if size is None else parse_size(size)

        place = find_city(data, recalled(earlier, "city", self.city))
        labelled = {pair.image: pair for pair in place.labelled("train", label_format).pairs}
        torch.manual_seed(start.seed)
        network, own_copy = _network(earlier, settings.arch, self.classes, self.model, imagenet)
        found = survey(list(labelled))
        pairs = [labelled[image] for image in found.readable]
        _check_labels(pairs, network.classes)
        working = fit(network, working_size(asked, network.size, found.size), exact=asked is not None)
        frames = Frames(found.readable, working, network.resize)
        check_trains(network, _crop(frames.size, settings), part)
        compute = compute_for(earlier, network, frames.size, start.device)
        label_files = dict.fromkeys(path for pair in pairs for path in pair.label_files)
        hashes = {"frames": found.digest, "labels": sha256(*label_files)}

        def work(run: Run, active: ActiveRun) -> None:
            if active.checkpointer.saved_step is None:
                distributed.from_leader(lambda: keep_model(network, run))
            _fit(compute.place(network), pairs, active, settings, start, compute)
            distributed.from_leader(lambda: write_weights(run.source_weights, network.network.state_dict()))

        return Plan(
            name=place.name,
            summary=f"Training on {len(frames)} frames at {frames.size}: {settings.steps} steps",
            frames=frames,
            skipped=found.skipped,
            steps=settings.steps,
            compute=compute,
            settings=asdict(settings)
            | {"arch": network.name, "imagenet": imagenet, "label_format": label_format},
            record={"model": self.model and origin(self.model), "classes": located(self.classes)},
            places={"data": located(data), "city": place.name},
            hashes=hashes if own_copy else {**hashes, **model_hashes(network, earlier)},
            files=files_of(labelled.values()),
            work=work,
        )

    def _changes(self) -> dict[str, object]:
        arch = None if self.model else self.arch
        return {"arch": arch, "steps": self.steps, "lr": self.lr, "batch": self.batch, "crop": self.crop}


def _network(
    earlier: Run | None, arch: str, classes: StrPath | None, model: StrPath | None, imagenet: bool
) -> tuple[Model, bool]:
    """The network, and whether it is a resumed run's own copy, whose weights the saved state holds."""
    if earlier and state_file(earlier).exists() and model is classes is None:
        return Model(read_model_file(earlier.model_file)), True
    model, classes = recalled(earlier, "model", model), recalled(earlier, "classes", classes)
    return _built_in(arch, classes, imagenet) if model is None else _own(model, classes, imagenet), False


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


def _check_labels(pairs: list[Pair], classes: Classes) -> None:
    """Decode every label now, so that a bad one is not found in the third hour."""
    labelled = prefetch(lambda pair: bool((pair.read(classes)[1].labels != IGNORE).any()), pairs)
    if not sum(track(labelled, "Checking labels", len(pairs))):
        raise InputError(
            f"Every pixel in {pairs[0].label.parent} is ignored, so there is nothing to learn. "
            "Check the classes and --label-format."
        )


def _crop(size: Size, settings: Training) -> Size:
    return Size(*(min(side, settings.crop) for side in size))


def _fit(
    model: Model,
    pairs: list[Pair],
    active: ActiveRun,
    settings: Training,
    start: Start,
    compute: Compute,
) -> None:
    checkpointer, run = active.checkpointer, active.checkpointer.run
    crop, seed = _crop(run.size, settings), start.seed

    def draw(example: int, rng: Generator) -> tuple[Frame, Labels]:
        frame, decoded = pairs[shuffled(range(len(pairs)), example, seed)].read(model.classes)
        frame, labels = resize_frame(frame, run.size, model.resize), resize_labels(decoded.labels, run.size)
        return random_view(frame, labels, crop, _SCALES, rng)

    def losses(part: Batch, share: Share) -> dict[str, Tensor]:
        with compute.autocast():
            logits = wrapper.network(part.pixels)
        return {"loss": share.labels * label_loss(logits.float(), part.labels)}

    optimiser = torch.optim.AdamW(model.train().parameters(), settings.lr, fused=True)
    wrapper = OptimiserWrapper(model, optimiser, compute, start.accumulate)
    checkpointer.keep(wrapper.state, wrapper.restore)
    steps = range(checkpointer.step, settings.steps)
    loaded = batches(draw, steps, settings.batch, seed, compute)
    for step, batch in track(checkpointer.counting(loaded), "Training", settings.steps, steps.start):
        loss = wrapper.step(batch, losses, warm_then_decay(step, settings.steps))["loss"]
        if (step + 1) % LOG_EVERY == 0 or step == steps[-1]:
            active.metrics.step(step + 1, {"loss": loss.item()})
    model.eval()
