"""The only training loop."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from urma.adapt.compute import distributed
from urma.adapt.compute.graphs import Step, replayed
from urma.adapt.data.augmentation import Crops, augment
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.sampler import Sample, Sampler
from urma.adapt.guard.checks import Guard
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.model import Model
from urma.adapt.settings import MAX_STEPS
from urma.adapt.state.cache import Cache, on_host
from urma.adapt.state.checkpointing import Checkpointer, State
from urma.adapt.state.signals import DivergedError
from urma.adapt.training.ema import ModelEma
from urma.adapt.training.optimiser import warm_then_decay
from urma.adapt.training.student import Student
from urma.data.images import Size
from urma.system.progress import log, track

LOG_EVERY = 10
_READ_SECONDS = 1  # between two readings of the losses, each of which waits for the device


class Round(NamedTuple):
    """The steps up to `stop`, and what they learn. `samples` gets the moving average as the round began."""

    stop: int
    samples: Callable[[Model, Cache], Sequence[Sample]]


@dataclass(frozen=True)
class Training:
    student: Student
    frames: FrameStore  # at the student's size
    crop: Size
    rounds: Sequence[Round]
    seed: int
    title: str
    log: Callable[[int, dict[str, object]], object] = lambda step, metrics: None
    guard: Guard | None = None
    checked: Collection[int] = ()  # the steps that the guard rates

    @property
    def steps(self) -> int:
        return self.rounds[-1].stop


def fit(training: Training, checkpointer: Checkpointer) -> Model:
    """The student's moving average after the last step. It goes on from the saved state, if there is one."""
    student, start = training.student, 0
    average = ModelEma(student.model, student.settings.averaging, training.steps, len(training.frames))
    progress = _Progress(training, average.model, checkpointer)
    checkpointer.keep(progress.state, progress.restore, training.steps)
    progress.catch_up()
    for number, (stop, samples) in enumerate(training.rounds):
        if steps := range(max(start, checkpointer.step), stop):
            _learn(training, samples(*progress.round_start(number, start)), steps, average, progress)
        start = stop
    student.check_finite()
    return average.model


def _learn(
    training: Training, samples: Sequence[Sample], steps: range, average: ModelEma, progress: "_Progress"
) -> None:
    student, checkpointer = training.student, progress.checkpointer
    batches = Sampler(samples, training.crop, student.settings.cropping, training.seed).batches(
        steps, student.compute
    )
    step = replayed(training_step(student, average, training.crop, training.frames), student.compute)
    seed = training.seed * 10**8 + distributed.rank() * MAX_STEPS  # each process drops its own channels
    for at, crops in zip(steps, track(batches, training.title, training.steps, steps.start), strict=True):
        checkpointer.begin_step()
        student.compute.seed(seed + at)
        progress.add(step(_rate(training, at), *crops))
        checkpointer.end_step()
    student.noisy.zero_grad()  # they would hold on to the graph's memory
    progress.read()
    checkpointer.pause()


def training_step(student: Student, average: ModelEma, crop: Size, frames: FrameStore) -> Step:
    """From whole frames to new weights, with nothing left to the host."""
    ignore = frames.ignore

    def step(rate: Tensor, *crops: Tensor) -> Tensor:
        pixels, targets = augment(Crops(*crops), crop, ignore, student.settings.loss.loss_stride)
        losses = student.step(pixels, targets, rate)
        average.update()
        return losses

    return step


def _rate(training: Training, step: int) -> Tensor:
    student = training.student
    share = warm_then_decay(step, training.steps) if student.settings.optimisation.schedule == "decay" else 1
    return torch.full((), share, dtype=torch.float32, device=student.compute.device)


@dataclass
class _Progress:
    """What happens between steps: logging, the guard's checks, and the state that is saved."""

    training: Training
    average: Model
    checkpointer: Checkpointer
    losses: dict[str, float] = field(default_factory=dict)  # the last that were read
    _unread: list[tuple[int, Tensor]] = field(default_factory=list)
    _read_at: float = field(default_factory=time.monotonic)

    def add(self, losses: Tensor) -> None:
        step, training = self.checkpointer.step, self.training
        if step % LOG_EVERY == 0 or step in training.checked or step == training.steps:
            self._unread.append((step, losses.clone()))
            if distributed.any_process(time.monotonic() - self._read_at > _READ_SECONDS):
                self.read()
        self.check()

    def read(self) -> None:
        unread, self._unread, self._read_at = self._unread, [], time.monotonic()
        rows = torch.stack([losses for _, losses in unread]).tolist() if unread else []
        for (step, _), row in zip(unread, rows, strict=True):
            if not math.isfinite(row[0]):
                raise DivergedError("The loss is no longer a finite number. Lower --lr.")
            self.losses = dict(zip(("loss", *self.training.student.weights), row, strict=True))
            if step not in self.training.checked:
                self.training.log(step, {**self.losses})

    def check(self) -> None:
        training, checkpointer, step = self.training, self.checkpointer, self.checkpointer.step
        if not (guard := training.guard) or step not in training.checked or guard.checks[-1].step == step:
            return
        self.read()
        training.student.check_finite()
        checkpointer.pause()
        cache = checkpointer.cache if checkpointer.saved_step == step else Cache(None)
        signs = guard.check(
            step, Predictor(self.average, training.student.compute), training.frames, cache
        ).signs()
        training.log(step, self.losses | {name: value for name, value in signs.items() if name != "step"})

    def catch_up(self) -> None:
        """Rate what a resumed run holds and its guard has not rated: an earlier round's end, or this step."""
        training, guard, step = self.training, self.training.guard, self.checkpointer.step
        for number, (stop, _) in enumerate(training.rounds, 1):
            missed = guard and not guard.checks[-1].step and stop in training.checked and stop < step
            if guard and missed and self._cache_of(number).has("average"):
                then = Predictor(self.round_start(number, stop)[0], training.student.compute)
                guard.check(stop, then, training.frames, Cache(None))
        self.check()

    def round_start(self, number: int, step: int) -> tuple[Model, Cache]:
        """The moving average as it was at that step, and a cache for what comes of it."""
        if not step:
            return self.average, Cache(None)
        self.checkpointer.save()
        cache, then = self._cache_of(number), self.average.clone()

        def present() -> dict[str, Tensor]:
            if step != self.checkpointer.step:
                log.warning("This round's teacher is lost, so the weights may differ from an unbroken run's.")
            return on_host(then)

        then.load_state_dict(cache.once("average", present))
        self._cache_of(number - 1).discard()
        return then, cache

    def _cache_of(self, round_: int) -> Cache:
        return self.checkpointer.cache / f"round-{round_}"

    def state(self) -> State:
        student, guard = self.training.student, self.training.guard
        self.read()
        student.check_finite()
        others = {
            "average": self.average.state_dict(),
            "guard": guard and guard.state(),
            "losses": self.losses,
        }
        return student.state() | others

    def restore(self, state: State) -> None:
        self.training.student.restore(state)
        self.average.load_state_dict(state["average"])
        if self.training.guard and state["guard"]:
            self.training.guard.restore(state["guard"])
        self.losses = state["losses"]
