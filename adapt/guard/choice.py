"""From the checkpoints' signs to which of them is best, and whether one beats the source model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

LEAST_FAMILIARITY = 0.55
# Before training and after. Below it, the labels do not mean the same thing from one frame to the next.
LEAST_CONSISTENCY = 0.5, 0.65
_SHARP_EDGES = 1.8
_LEAST_AGREEMENT = 0.7  # of the source model's. Classes that have traded places still separate well
_LEAST_EDGES = 0.75  # of the source model's. A thin class that has swollen into blobs separates well too


class Margins(NamedTuple):
    """All but `rise` are shares of a sign, so that they ask the same of a weak model as of a strong one."""

    discount: float  # training lifts the sign by about this much even where mIoU stays
    better: float
    worse: float
    rise: float = 0  # in consistency, that a trained checkpoint needs too
    nearer: float = 0  # its teacher. Losing a class to smooth labels lifts the other signs, but not agreement


BY_SEPARABILITY = Margins(discount=0.08, better=0.03, worse=0.03, rise=0.03, nearer=0.03)
BY_STABILITY = Margins(discount=0.15, better=0.1, worse=0.2)


class Check(NamedTuple):
    """The signs of one checkpoint. The first check of a run is always the source model's."""

    step: int | None  # None is the source model, and 0 is that with its statistics moved
    agreement: float
    stability: float
    shares: list[float]
    validation: float | None = None
    separability: float | None = None
    consistency: float | None = None
    edges: float | None = None
    to_teacher: Tensor | None = None  # a confusion matrix for each judged frame
    to_labels: Tensor | None = None  # and for each labelled frame that is held out

    @property
    def margins(self) -> Margins:
        return BY_STABILITY if self.separability is None else BY_SEPARABILITY

    @property
    def sign(self) -> float:
        return self.stability if self.separability is None else self.separability

    @property
    def rating(self) -> float:
        if self.validation is not None:
            return self.validation
        return self.sign * (1 - self.margins.discount if self.step else 1)

    @property
    def is_consistent(self) -> bool:
        """DINOv2 misses a thin class. Before any training, sharp borders show that it is real."""
        is_sharp = not self.step and (self.edges or 0) >= _SHARP_EDGES
        return is_sharp or self.consistency is None or self.consistency >= LEAST_CONSISTENCY[bool(self.step)]

    def beats(self, source: "Check") -> bool:
        if self.validation is not None:
            return self.rating >= source.rating + 1
        if self._has_drifted(source) or not self.is_consistent:
            return False
        if self.consistency is None or source.consistency is None or not self.step:
            return self.rating > source.rating * (1 + self.margins.better)
        rises = self.consistency >= source.consistency + self.margins.rise
        learnt = self.agreement >= source.agreement * (1 + self.margins.nearer)
        return rises and learnt and self.sign > source.sign * (1 + self.margins.better)

    def trails(self, source: "Check") -> bool:
        """With no discount, so that doubt alone makes no model worse."""
        if self.validation is not None:
            return self.rating <= source.rating - 1
        return self.sign < source.sign * (1 - self.margins.worse) or self._has_drifted(source)

    def signs(self) -> dict[str, Any]:
        known = {
            name: value for name, value in self._asdict().items() if isinstance(value, float | int | list)
        }
        return known | {"step": self.step, "rating": self.rating}

    def _has_drifted(self, source: "Check") -> bool:
        """These two can only speak against a checkpoint, since it learnt labels that follow the edges."""
        blurs = self.edges is not None and self.edges < _LEAST_EDGES * (source.edges or 0)
        return blurs or self.agreement < _LEAST_AGREEMENT * source.agreement


class Evidence(NamedTuple):
    """What the checks rest on."""

    frames: int  # kept out of training, and no copy of a frame in it
    shares: list[float]  # of each class in the cleaned pseudo-labels of the judged frames
    familiarity: float

    @property
    def is_familiar(self) -> bool:
        return self.familiarity >= LEAST_FAMILIARITY

    @property
    def suffices(self) -> bool:
        return self.frames > 0 and self.is_familiar


def choose(checks: Sequence[Check], evidence: Evidence) -> Check:
    """Of those that beat the source. Agreement counts among them where DINOv2 was a second opinion."""
    source = checks[0]
    if source.validation is not None:
        return max(checks, key=lambda check: check.rating)
    better = [check for check in checks if evidence.suffices and check.beats(source)] or [source]
    return max(better, key=lambda check: check.rating * (1 if check.consistency is None else check.agreement))
