"""The life of every kind of run: check, start or resume, work, finish.

A kind of run is a `Job`, which reads its inputs and returns a `Plan`. `carry_out` does the rest.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

import torch

from urma.adapt.data.frames import Frames, keep_sample
from urma.adapt.engine import distributed
from urma.adapt.engine.devices import Compute
from urma.adapt.settings import check_number
from urma.adapt.state.active_run import ActiveRun, opening
from urma.adapt.state.damage import remove_damaged
from urma.adapt.state.metrics_log import check_tensorboard
from urma.adapt.state.resume import (
    check_inputs,
    check_options,
    device_for,
    finished,
    is_done,
    list_files,
    nothing_to_resume,
    recalled,
)
from urma.errors import UsageError
from urma.runs.folder import Run
from urma.system.files import StrPath
from urma.system.progress import log


@dataclass(frozen=True)
class RunOptions:
    """What every kind of run takes. None is an option that was not given."""

    out: StrPath | None = None
    resume: bool = False
    seed: int | None = None
    device: str | None = None
    accumulate: int | None = None
    tensorboard: bool | None = None
    threads: int | None = None


@dataclass(frozen=True)
class Start:
    """Those options, settled: as given, or else as the resumed run has them, or else the defaults."""

    earlier: Run | None  # the run that is resumed
    seed: int
    device: torch.device
    accumulate: int
    tensorboard: bool
    started: float

    def seconds(self) -> float:
        return time.monotonic() - self.started


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str  # for the run's folder
    summary: str
    frames: Frames  # at the size of the network that the run hands back
    skipped: Sequence[Path]
    steps: int
    compute: Compute
    settings: Mapping[str, object]
    record: Mapping[str, object]  # more of run.json, written once
    places: Mapping[str, object]  # where the inputs lie, written again on resuming, since they may move
    hashes: Mapping[str, str | None]  # of the inputs, which must be the same on resuming
    files: Sequence[Path]  # the data, so that a refusal can say which files differ
    work: Callable[[Run, ActiveRun], Mapping[str, object] | None]  # what it returns is added to run.json


class Job(Protocol):
    """A command's own arguments, in which None is one that was not given."""

    command: ClassVar[str]

    def lacking(self) -> str | None:
        """What to say if they are too few to start a new run."""

    def inputs(self) -> Mapping[str, StrPath | Sequence[StrPath] | None]:
        """Those that name inputs. These may move, so a run knows them by their bytes."""

    def fixed(self, earlier: Run) -> Mapping[str, object]:
        """Those that must equal a resumed run's."""

    def plan(self, start: Start) -> Plan:
        """Read and check every input. Nothing is written yet, so a refusal leaves no run behind."""


def carry_out(job: Job, options: RunOptions) -> Run:
    with opening(job.command, options.out, options.resume) as active:
        if earlier := active.run:
            check_options(earlier, {"seed": options.seed, **job.fixed(earlier)})
            if is_done(earlier, job.inputs()):
                return finished(earlier)
        elif lacking := job.lacking():
            raise nothing_to_resume(options.out) if options.resume else UsageError(lacking)
        active.use_threads(options.threads)
        start = _settle(options, active)
        plan = job.plan(start)
        run = earlier or _create(active, plan, start)
        check_inputs(run, plan.hashes, plan.files)
        if run.record["finished"]:
            return finished(run)
        log.info(f"{plan.summary}, into {run.folder}")
        active.begin(run, plan.compute, start.accumulate, start.tensorboard)
        if earlier:
            distributed.from_leader(lambda: remove_damaged(run))
        active.record(**plan.places)
        list_files(active.cache, plan.files)
        distributed.from_leader(lambda: keep_sample(plan.frames, run))
        active.finish(**plan.work(run, active) or {})
        return run


def _settle(options: RunOptions, active: ActiveRun) -> Start:
    earlier = active.run
    seed = recalled(earlier, "seed", options.seed, 0)
    accumulate = recalled(earlier, "accumulate", options.accumulate, 1)
    tensorboard = recalled(earlier, "tensorboard", options.tensorboard, False)
    check_number("seed", seed, 0, 2**31)
    check_tensorboard(tensorboard)
    return Start(earlier, seed, device_for(earlier, options.device), accumulate, tensorboard, active.started)


def _create(active: ActiveRun, plan: Plan, start: Start) -> Run:
    return active.create(
        plan.name,
        **plan.record,
        **plan.places,
        size=str(plan.frames.size),
        seed=start.seed,
        steps=plan.steps,
        settings=dict(plan.settings),
        compute=plan.compute.describe(),
        frames=len(plan.frames),
        skipped_frames=[str(path) for path in plan.skipped],
        hashes=dict(plan.hashes),
        accumulate=start.accumulate,
        tensorboard=start.tensorboard,
        verdict=None,
    )
