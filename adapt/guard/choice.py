"""From the checkpoints' signs to which of them is best, and whether one beats the source model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

LEAST_FAMILIARITY = 0.55
_LEAST_AGREEMENT = 0.7  # of the source model's. Classes that have traded places still separate well


class Margins(NamedTuple):
    """Shares of a sign, so that they ask the same of a weak model as of a strong one."""

    discount: float  # training lifts the sign by about this much even where mIoU stays
    better: float
    worse: float


BY_SEPARABILITY = Margins(discount=0.08, better=0.03, worse=0.03)
BY_STABILITY = Margins(discount=0.15, better=0.1, worse=0.2)


class Check(NamedTuple):
    """The signs of one checkpoint. The first check of a run is always the source model's."""

    step: int | None  # None is the source model, and 0 is that with its statistics moved
    agreement: float
    stability: float
    shares: list[float]
    validation: float | None = None
    separability: float | None = None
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

    def beats(self, source: "Check") -> bool:
        if self.validation is not None:
            return self.rating >= source.rating + 1
        return self.rating > source.rating * (1 + self.margins.better) and not self._drifted(source)

    def trails(self, source: "Check") -> bool:
        """With no discount, so that doubt alone makes no model worse."""
        if self.validation is not None:
            return self.rating <= source.rating - 1
        return self.sign < source.sign * (1 - self.margins.worse) or self._drifted(source)

    def signs(self) -> dict[str, Any]:
        known = {
            name: value for name, value in self._asdict().items() if isinstance(value, float | int | list)
        }
        return known | {"step": self.step, "rating": self.rating}

    def _drifted(self, source: "Check") -> bool:
        """Agreement can only speak against a checkpoint, since the labels are the ones that it learnt."""
        return self.agreement < _LEAST_AGREEMENT * source.agreement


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
    source = checks[0]
    if source.validation is None:
        checks = [check for check in checks if evidence.suffices and check.beats(source)] or [source]
    return max(checks, key=lambda check: check.rating)
