"""All that a run will do, settled before anything is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from urma.adapt.commands.options import Options
from urma.adapt.compute import distributed
from urma.adapt.compute.devices import Compute
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.labelled import Labelled
from urma.adapt.data.sampler import Sample
from urma.adapt.inference.predictor import Predictor, pick_compute
from urma.adapt.inference.reference import Reference
from urma.adapt.models.model import Model
from urma.adapt.state.cache import Cache
from urma.adapt.state.checkpointing import state_file
from urma.adapt.training.student import Student
from urma.data.datasets import Pair
from urma.data.images import Size
from urma.runs.folder import Run


@dataclass(frozen=True, kw_only=True)
class Teaching:
    """Who labels the frames, and what the result is judged by."""

    model: Predictor
    frames: FrameStore  # at that model's size
    baseline: str  # the model, in the verdict's words
    reference: Reference | None = None
    judge: Reference | None = None
    labelled: Labelled | None = None
    validation: Sequence[Pair] = ()
    features: Path | None = None  # an earlier run's, of the same frames at the same size
    doubt: str | None = None  # about the model's preprocessing


@dataclass(frozen=True, kw_only=True)
class Plan:
    options: Options
    name: str  # for the run's folder
    title: str  # of the progress bar
    summary: str
    student: Student
    frames: FrameStore  # at the student's size
    crop: Size
    steps: int
    teaching: Teaching | None = None
    samples: Sequence[Sample] = ()  # where true labels alone teach
    record: Mapping[str, object]  # more of run.json, written once
    places: Mapping[str, object]  # where the inputs lie, written again on resuming, since they may move
    hashes: Mapping[str, str | None]  # of the inputs, which must be the same on resuming
    files: Sequence[Path]  # the data, so that a refusal can say which files differ
    preflight: object = None  # what the options' function returned


def compute_for(options: Options, model: Model, size: Size, device: torch.device, precision: str) -> Compute:
    """A resumed run's precision and layout, or else the leader's choice, which is timed."""
    if run := options.resumed:
        chosen = run.record["compute"]
    else:
        chosen = distributed.from_leader(lambda: vars(pick_compute(model, size, device, precision)))
    return Compute(device, chosen["precision"], chosen["channels_last"])


def has_start(run: Run) -> bool:
    """Whether the run holds the model file and the weights of a network that is new to it."""
    return state_file(run).exists() or Cache(run.resume_folder).has("start")


def start_preflight(options: Options, model: object, size: Size) -> object:
    """The leader calls it for a new run. It may refuse at once, or return a Future that does so later."""
    found = []
    if (check := options.preflight) and not options.resumed:
        distributed.from_leader(lambda: found.append(check(model, size)))
    return found[0] if found else None
