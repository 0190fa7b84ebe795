"""What labels the frames. It knows nothing of the student, which may be another network at another size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from urma.adapt.data.frames import Frames, spread
from urma.adapt.data.labelled import Example
from urma.adapt.engine.devices import Compute
from urma.adapt.guard.held_out import judged_frames
from urma.adapt.guard.signs import SAMPLE
from urma.adapt.methods.batch_norm import move_statistics, norms
from urma.adapt.methods.labelling import predict
from urma.adapt.methods.pseudo_labels import ROUND, PseudoLabels, make_pseudo_labels
from urma.adapt.methods.reference import FITTING_FRAMES, Reference, consult, kept_features
from urma.adapt.models.model import Model
from urma.adapt.settings import Labelling
from urma.adapt.state.active_run import ActiveRun
from urma.adapt.state.cache import Cache, read_saved
from urma.data.images import Labels
from urma.system.progress import log


@dataclass(frozen=True)
class Labeller:
    """All that it computes is cached, so a resumed run reads it."""

    frames: Frames  # at the teacher's size
    training: Sequence[int]
    held_out: Sequence[int]
    settings: Labelling
    reference: Reference | None
    compute: Compute
    active: ActiveRun
    taught: Sequence[Example] = ()  # true labels, which the reference learns too
    later: "Labeller | None" = None  # takes over after round 0, with more of those
    stage: str = ""  # sets its cached work apart from that of the labeller before it
    fitted: Sequence[int] = ()  # the frames whose features are kept, if not of all `training`

    def move_statistics(self, source: Model, judge: Reference | None = None) -> tuple[Model, float]:
        """A copy with BatchNorm's statistics moved towards the frames', and how far they moved."""
        moved, choosing = source.clone(), self.settings.batch_norm == "choose"
        sample = self._sample() if choosing and norms(source) else []
        features = kept_features(judge, self.frames, sample, self.active.cache) if judge else None

        def move() -> tuple[float, dict[str, Tensor]]:
            amount = None if choosing else self.settings.bn_amount
            amount = move_statistics(moved, self.frames, self.training, amount, self.compute, features)
            return amount, {name: values.cpu() for name, values in moved.named_buffers()}

        amount, buffers = self.active.cache.once("statistics", move)
        for name, values in buffers.items():
            moved.get_buffer(name).copy_(values)
        return moved, amount

    def fit_reference(self, teacher: Model) -> None:
        """Teach the reference, if there is one, the teacher's classes. This comes before any labels."""
        if reference := self.reference:
            frames, cache = self.frames, self.active.cache
            kept = [*judged_frames(self.training, self.held_out), *self._sample()]
            kept += spread(self.fitted or self.training, FITTING_FRAMES)
            known = kept_features(reference, frames, list(dict.fromkeys(kept)), cache)
            scores, settings = cache / f"reference{self.stage}", self.settings
            consult(
                reference, teacher, frames, self.training, known, settings, self.compute, scores, self.taught
            )

    def judged_labels(self, teacher: Model) -> dict[int, Labels]:
        """A class for every pixel of the frames that the guard judges by."""

        def label(numbers: list[int]) -> Iterator[Tensor]:
            return (values.max(0).indices.byte().cpu() for _, values in self.predict(teacher, numbers))

        labels = (self.active.cache / "held-out").each(judged_frames(self.training, self.held_out), label)
        return {number: values.numpy() for number, values in labels.items()}

    def pseudo_labels(self, teacher: Model, round_: int = 0, step: int = 0) -> PseudoLabels:
        """The surest pixels of each class in the training frames, for the round that starts at `step`."""
        if round_ and self.later:
            self.later.fit_reference(teacher)
            return self.later.pseudo_labels(teacher, round_, step)
        active, classes = self.active, teacher.classes
        cache = active.cache / f"{ROUND}{round_}"
        if step == active.checkpointer.step:
            cache.once("teacher", lambda: {key: value.cpu() for key, value in teacher.state_dict().items()})
            (active.cache / f"{ROUND}{round_ - 1}").discard()
        labels = make_pseudo_labels(
            lambda numbers: self.predict(self._at_start(teacher, step, cache), numbers),
            self.training,
            len(classes),
            self.settings.share_in(round_),
            self.settings.max_threshold,
            active.checkpointer.run.pseudo_label_folder,
            cache,
            self.settings.relabel,
            self.frames.ignore,
        )
        active.record(thresholds=dict(zip(classes.names, labels.thresholds, strict=True)))
        if step == active.checkpointer.step:
            active.metrics.labels(step, labels, self.frames, self.training, classes)
        return labels

    def _at_start(self, teacher: Model, step: int, cache: Cache) -> Model:
        """The teacher as it was at the round's first `step`, to make a label again that was lost since."""
        if step == self.active.checkpointer.step:
            return teacher
        if not cache.path("teacher").exists():
            log.warning(
                "A later teacher labels again, so the weights will differ a little from an unbroken run's."
            )
            return teacher
        earlier = teacher.clone()
        earlier.load_state_dict(read_saved(cache.path("teacher")))
        return earlier

    def _sample(self) -> list[int]:
        return spread(self.training, SAMPLE)

    def predict(self, teacher: Model, numbers: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """Each frame's cleaned probabilities."""
        scores = (self.active.cache / f"reference{self.stage}").folder if self.reference else None
        return predict(teacher, self.frames, numbers, self.compute, self.settings, scores)
