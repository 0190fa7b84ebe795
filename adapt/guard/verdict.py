"""Which checkpoint a run hands back, and what the guard says of it.

The best evidence decides: true labels, or else a student's likeness to its teacher, or else the signs.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from torch import Tensor

from urma.adapt.guard.choice import Check, Evidence, choose
from urma.adapt.guard.gain import CONFIDENCE, Gain, frames_to_settle, gain_between
from urma.adapt.inference.agreement import class_iou
from urma.errors import listing

CLEAR_LOSS = 3.0  # mIoU on labelled frames. A model that loses this much is worse, however wide the interval
LOST = 10.0  # IoU with the teacher, under which a student has lost a class
FAR = 50.0  # mean IoU with the teacher, under which a student is no stand-in for it
_NOTICEABLE = 0.1  # percent of the pixels
_CHANGE = 4  # times
_WORDS = {
    "source": "No checkpoint beat {}, so the run keeps those weights.",
    "better": "The result {verb} better than {}.",
    "unclear": "The guard cannot tell whether the result is better than {}.",
    "worse": "The result {verb} worse than {}. Do not deploy it unchecked.",
}


@dataclass(frozen=True)
class Verdict:
    """run.json's `verdict`."""

    outcome: str  # better, unclear, worse or source, or for a student close
    text: str
    basis: str  # signs, validation, teacher or labels
    step: int | None
    best_step: int | None
    vanishing: list[str]
    swelling: list[str]
    evidence: dict[str, Any]
    checks: list[dict[str, Any]]
    agreement: dict[str, Any] | None = None
    lost: list[str] | None = None
    measured: dict[str, Any] | None = None

    def record(self) -> dict[str, Any]:
        optional = "agreement", "lost", "measured"
        known = {
            key: value for key, value in asdict(self).items() if value is not None or key not in optional
        }
        return known | {"estimate": self.basis != "labels"}


class Labels(NamedTuple):
    """What a run's true labels can measure."""

    frame_count: int
    held_out: Sequence[str]  # frames that the model learnt only after `step`
    step: int
    has_ended: bool = True  # whether training reached its last step
    original: Tensor | None = None  # the first source model's confusion matrices on those


@dataclass(frozen=True)
class Case:
    """All that the verdict rests on."""

    checks: Sequence[Check]
    evidence: Evidence
    names: Sequence[str]
    guarded: bool = False  # whether the run may hand back another checkpoint than its last
    baseline: str = "the source model"  # what the first check rated
    imitates: bool = False  # whether the student is to be like its teacher, and not better than the baseline
    replacement: str | None = None  # the new network, where the baseline is a file that cannot learn
    doubt: str | None = None  # about the model's preprocessing
    labels: Labels | None = None

    @property
    def rated(self) -> Check | None:
        """The checkpoint that the held-out labels measured, if training got that far and then ended."""
        step = self.labels.step if self.labels and self.labels.held_out and self.labels.has_ended else -1
        return next((check for check in self.checks if check.step == step), None)

    def gain(self, of: Check, over: Tensor | None = None) -> Gain:
        return gain_between(
            _matrices(self.checks[0].to_labels if over is None else over), _matrices(of.to_labels)
        )


def decide(case: Case) -> Verdict:
    source, kept = case.checks[0], _kept(case)
    vanishing, swelling = _changed(case, case.checks[-1] if kept is source else kept)
    basis, checks = (
        "signs" if source.validation is None else "validation",
        [each.signs() for each in case.checks],
    )
    best = choose(case.checks, case.evidence).step
    verdict = Verdict("", "", basis, kept.step, best, vanishing, swelling, case.evidence._asdict(), checks)
    verdict = _by_teacher(case, verdict) if case.imitates else _by_signs(case, kept, verdict)
    if case.labels and (rated := case.rated):
        return _by_labels(case, case.labels, rated, verdict)
    if case.labels:
        why = (
            "the run has no score from before it learnt the held-out frames"
            if case.labels.held_out
            else f"{case.baseline} has learnt every labelled frame"
        )
        return replace(verdict, text=f"{verdict.text} No gain is measured, because {why}.")
    return verdict


def _kept(case: Case) -> Check:
    """With labels it is the last step, since the signs say less than those do."""
    source, last = case.checks[0], case.checks[-1]
    if not case.guarded:
        return last
    if rated := case.rated:
        return source if _measures_worse(case, rated) else last
    if case.labels and case.labels.has_ended:
        return source if last.trails(source) else last
    return choose(case.checks, case.evidence)


def _by_signs(case: Case, kept: Check, verdict: Verdict) -> Verdict:
    source, last, labelled = case.checks[0], case.checks[-1], verdict.basis == "validation"
    obstacle = None if labelled else _obstacle(case)
    outcome = "better" if kept.beats(source) and not obstacle else "unclear"
    outcome = "source" if kept is source else "worse" if kept.trails(source) else outcome
    sentences = [_WORDS[outcome].format(case.baseline, verb="looks"), *filter(None, [obstacle])]
    if case.replacement:
        sentences.insert(0, f"The result is a new network, {case.replacement}, which {case.baseline} taught.")
        sentences += ["So keep the original file."] * (outcome != "better")
    if kept is not source and kept is not last:
        sentences.append(f"It is from step {kept.step}, which rates above the later ones.")
    if outcome == "worse" and verdict.best_step != kept.step and not case.replacement:
        best = case.baseline if verdict.best_step is None else f"step {verdict.best_step}"
        sentences.append(f"The best rating is that of {best}.")
    for what, classes in ("Shrinking", verdict.vanishing), ("Growing", verdict.swelling):
        if classes:
            sentences.append(
                f"{what} fourfold{' by the last step' * (kept is source)}: {listing(classes, 20)}."
            )
    if labelled:
        sentences.append(
            f"This is an estimate: validation mIoU went from {source.rating:.1f} to {kept.rating:.1f}."
        )
    else:
        sentences.append(f"This is an estimate without labels, from {case.evidence.frames} of the frames.")
    is_open = outcome == "unclear" or (outcome == "source" and last is not source and not last.trails(source))
    if is_open and not labelled and source.to_teacher is not None:
        count = frames_to_settle(_matrices(source.to_teacher), _matrices(last.to_teacher))
        sentences.append(f"About {count} labelled frames, given as --validation, would settle it.")
    return replace(verdict, outcome=outcome, text=" ".join(sentences))


def _obstacle(case: Case) -> str | None:
    """Why a higher rating is no gain here."""
    if case.doubt:
        return "The model's [input] looks wrong, and a gain on that means little. Mend it with urma init."
    if not case.evidence.is_familiar:
        return (
            "The model's labels change too much under a flip or zoom, so these frames may not show what "
            "it was trained for. If they are the right frames, pass --validation or --no-guard."
        )
    if not any(check.is_consistent for check in case.checks):
        return (
            "The model gives like things different classes from frame to frame, so these frames may not show "
            "what it was trained for. If they are the right frames, pass --validation or --no-guard."
        )
    if not case.evidence.frames:
        return "Every frame is trained on, or is a copy of one that is. Give more frames that differ."
    return None


def _by_teacher(case: Case, verdict: Verdict) -> Verdict:
    last = case.checks[-1]
    assert last.to_teacher is not None
    matrix = last.to_teacher.sum(0)
    judged = (100 * matrix.sum(1) / matrix.sum().clamp(min=1) >= _NOTICEABLE / 2).tolist()
    found = zip(case.names, class_iou(matrix).tolist(), judged, strict=True)
    by_class = {name: score if counts else None for name, score, counts in found}
    lost = [name for name, score in by_class.items() if score is not None and score < LOST]
    pixels, miou = float(100 * matrix.trace() / matrix.sum().clamp(min=1)), last.agreement
    sentences = [f"The student agrees with its teacher on {pixels:.1f}% of the pixels, at {miou:.1f} mIoU."]
    if lost:
        sentences.append(f"It has lost {listing(lost, 20)}.")
    if worse := bool(lost) or miou < FAR:
        sentences.append("Do not deploy it unchecked. More steps or a larger student may help.")
    sentences.append(f"This is an estimate without labels, from {case.evidence.frames} of the frames.")
    agreement = {"pixels": pixels, "miou": miou, "iou": by_class}
    outcome = "worse" if worse else "close"
    return replace(
        verdict, outcome=outcome, text=" ".join(sentences), basis="teacher", agreement=agreement, lost=lost
    )


def _by_labels(case: Case, labels: Labels, rated: Check, verdict: Verdict) -> Verdict:
    gain, last, held = case.gain(rated), case.gain(case.checks[-1]), labels.held_out
    outcome = "better" if gain.interval and gain.interval[0] > 0 else "unclear"
    if _measures_worse(case, rated):
        outcome = "source" if case.guarded else "worse"
    sentences = [
        _WORDS[outcome].format(case.baseline, verb="is"),
        f"On {len(held)} of the {labels.frame_count} labelled frames, held out, the gain is {gain}.",
    ]
    measured = {"frames": held, "step": labels.step, "confidence": CONFIDENCE, **gain._asdict()}
    if labels.original is not None:
        sentences.append(
            f"Over the first source model it is {(further := case.gain(rated, labels.original))}."
        )
        measured["over_original"] = further._asdict()
    sentences.append(f"That is at step {labels.step}, after which the model learnt those frames too.")
    if last.gain < 0:
        sentences.append(f"The last step scores only {last.after:.1f} on them.")
    if fading := verdict.vanishing or verdict.lost:
        sentences.append(f"Shrinking: {listing(fading, 20)}.")
    if outcome == "unclear":
        count = frames_to_settle(_matrices(case.checks[0].to_labels), _matrices(rated.to_labels))
        sentences.append(f"About {count} held-out frames would settle it.")
    return replace(verdict, outcome=outcome, text=" ".join(sentences), basis="labels", measured=measured)


def _measures_worse(case: Case, rated: Check) -> bool:
    """The last step has learnt the held-out frames, so they can only count against it."""
    gain, last = case.gain(rated), case.gain(case.checks[-1]).gain
    _, high = gain.interval or (0, 0)
    return min(gain.gain, last) <= -CLEAR_LOSS or max(last, high) < 0


def _changed(case: Case, now: Check) -> tuple[list[str], list[str]]:
    """The classes whose share shrinks, and those whose share grows. They are named, and decide nothing."""
    vanishing, swelling = [], []
    for name, *usual, after in zip(
        case.names, case.checks[0].shares, case.evidence.shares, now.shares, strict=True
    ):
        if min(usual) >= max(_NOTICEABLE, _CHANGE * after):
            vanishing.append(name)
        if after >= max(10 * _NOTICEABLE, _CHANGE * max(usual)):
            swelling.append(name)
    return vanishing, swelling


def _matrices(found: Tensor | None) -> list[Any]:
    assert found is not None
    return list(found.numpy())
