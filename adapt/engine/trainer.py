"""What learns from labels, whoever made them: the student's steps, its moving average, and the checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from urma.adapt.data.crops import LabelSource, examples
from urma.adapt.data.frames import Frames, spread
from urma.adapt.engine.optimisation import LOG_EVERY, DivergedError, batches, warm_then_decay
from urma.adapt.guard.checks import Guard
from urma.adapt.guard.choice import Check, choose
from urma.adapt.guard.held_out import hold_out
from urma.adapt.methods.ema import ModelEma
from urma.adapt.methods.labeller import Labeller
from urma.adapt.methods.reference import Reference
from urma.adapt.methods.student import Student
from urma.adapt.models.model import Model
from urma.adapt.state.active_run import ActiveRun
from urma.adapt.state.checkpointing import State
from urma.data.images import Size
from urma.system.progress import log, track

# A round's labels, from the student's moving average, the round's number and its first step.
LabelRound = Callable[[Model, int, int], LabelSource]


@dataclass
class Trainer:
    student: Student
    frames: Frames  # at the student's size
    crop: Size
    steps: int
    seed: int
    active: ActiveRun
    title: str = "Adapting"  # of the progress bar
    memory: int = 0  # bytes for decoded frames

    def __post_init__(self) -> None:
        self.settings, self.checkpointer = self.student.settings, self.active.checkpointer
        training, self.held_out = hold_out(len(self.frames))
        self.training = spread(training, self.settings.frames_for(self.steps, len(training)))
        checks = self.settings.guarding.checks
        self.checked = {-(-self.steps * count // checks) for count in range(1, checks + 1)} - {0}
        self.losses: dict[str, float] = {}

    def fit(self, label: LabelRound, guard: Guard) -> Check:
        """Train, from the saved state if there is one. The student ends as the checkpoint returned."""
        self.guard, guarded = guard, self.settings.guarding.guard
        self.ema = ModelEma(self.student.model, self.settings.ema, self.steps, len(self.frames))
        self.checkpointer.keep(self._state, self._restore)
        if self.checkpointer.step in self.checked:  # saved just before its check
            self._report(self.checkpointer.step)
        try:
            self._rounds(label)
        except DivergedError as error:
            if not guarded:
                raise
            log.warning(f"{error} The guard chooses among the checkpoints so far.")
            self.active.record(diverged=True)
        return self._hand_back()

    def labeller(self, frames: Frames, reference: Reference | None) -> Labeller:
        """For the frames that this trains on and judges by. `frames` are those at the teacher's size."""
        settings, compute = self.settings.labelling, self.student.compute
        return Labeller(frames, self.training, self.held_out, settings, reference, compute, self.active)

    def _hand_back(self) -> Check:
        guard, guarded = self.guard, self.settings.guarding.guard
        self.student.model.load_state_dict(guard.best if guarded else self.ema.model.state_dict())
        return choose(guard.checks, guard.evidence) if guarded else guard.checks[-1]

    def _rounds(self, label: LabelRound) -> None:
        rounds, needs_labels = self.settings.length.rounds, self.settings.loss.label_weight
        for round_ in range(rounds):
            start, stop = self.steps * round_ // rounds, self.steps * (round_ + 1) // rounds
            if span := range(max(start, self.checkpointer.step), stop):
                labels = label(self.ema.model, round_, start) if needs_labels else None
                self._learn(span, self.frames, self.training, labels)

    def _learn(self, span: range, frames: Frames, numbers: Sequence[int], labels: LabelSource | None) -> None:
        crops, decays = self.settings.crops, self.settings.optimisation.schedule == "decay"
        draw = examples(frames, numbers, labels, self.crop, crops, self.seed, self.memory)
        loaded = batches(draw, span, crops.batch, self.seed, self.student.compute)
        for step, batch in track(self.checkpointer.counting(loaded), self.title, self.steps, span.start):
            rate = warm_then_decay(step, self.steps) if decays else 1
            self.losses = {name: loss.item() for name, loss in self.student.step(batch, rate).items()}
            self.ema.update()
            self._report(step + 1)

    def _report(self, step: int) -> None:
        signs = {}
        if step in self.checked:
            self.checkpointer.save()  # a check is long, and its cached pieces belong to these weights
            signs = self.guard.check(step, self.ema.model).signs()
        if signs or step % LOG_EVERY == 0:
            self.active.metrics.step(step, self.losses | signs)

    def _state(self) -> State:
        return {
            "student": self.student.optimiser.state(),
            "teacher": self.ema.model.state_dict(),
            "checks": list(map(tuple, self.guard.checks)),
            "best": self.guard.best,
            "losses": self.losses,
        }

    def _restore(self, state: State) -> None:
        self.student.optimiser.restore(state["student"])
        self.ema.model.load_state_dict(state["teacher"])
        self.guard.checks, self.guard.best = [Check(*each) for each in state["checks"]], state["best"]
        self.losses = state["losses"]
