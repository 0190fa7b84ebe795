"""How far an exported file's labels may differ from torch's, overall and by class."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from urma.data.classes import IGNORE
from urma.data.images import Labels
from urma.errors import listing
from urma.metrics.scores import Confusion, class_iou

# Between torch's best two logits. A lower precision is not blamed for choosing the other.
NEAR_TIE = {"fp16": 0.05, "int8": 0.5}


@dataclass(frozen=True)
class Limits:
    pixels: float  # the least share of pixels, in percent, with torch's label
    class_iou: float  # the least IoU, in percent, of any class with torch's
    spare_pixels: int = 32  # forgiven in each class: a few near ties would sink the IoU of a tiny one
    confidence: float = 100.0  # the largest mean difference from torch's confidence, in points
    spare_share: float = 0.0  # of all pixels, in percent. It is forgiven in each class if that is more


LIMITS = {
    "fp32": Limits(pixels=99.9, class_iou=99.0, confidence=0.1),
    "fp16": Limits(pixels=99.5, class_iou=95.0, confidence=1.0),
    "int8": Limits(pixels=98.5, class_iou=85.0, confidence=3.0, spare_share=0.003),
}
# A dynamic export's other sizes get too few frames to judge rounding by class. fp32 shows any fault of shape.
OTHER_SIZE_LIMITS = {
    "fp32": LIMITS["fp32"],
    "fp16": Limits(pixels=99.0, class_iou=0, confidence=2.0),
    "int8": Limits(pixels=95.0, class_iou=0, confidence=10.0),
}


@dataclass(frozen=True)
class Agreement:
    """One file's labels against torch's, in percent. A class that neither gives has no IoU."""

    backend: str
    device: str
    frames: int
    pixels: float
    iou: dict[str, float | None]
    limits: Limits
    confidence_error: float | None = None  # the mean, in points, where the file gives confidences
    other_sizes: dict[str, float] = field(default_factory=dict)  # a dynamic file's `pixels`, by size
    clear_pixels: float | None = None  # as `pixels` and `iou`, without near ties. The limits are on these
    clear_iou: dict[str, float | None] | None = None
    forgiven: dict[str, str] = field(default_factory=dict)  # why each `iou` below the limit does not count
    camera_pixels: float | None = None  # with the resizes in the graph, against the runtime's own
    other_batches: dict[str, float] = field(default_factory=dict)  # a dynamic batch's `pixels`, by its size

    @property
    def worst_class(self) -> tuple[str, float]:
        """Of those that count, if any does."""
        scores = [(name, score) for name, score in self.iou.items() if score is not None]
        return min(scores, key=lambda entry: (entry[0] in self.forgiven, entry[1]))


def without_near_ties(labels: Labels, leads: NDArray[np.float32], tie: float) -> Labels:
    """Labels whose lead over the next class is slight become ignored, but never over half of a class.

    An unsure model has many such pixels, and either label is as likely to be right there.
    """
    clear = labels.copy()
    for index in np.unique(labels):
        mine = labels == index
        clear[mine & (leads < min(tie, np.median(leads[mine])))] = IGNORE
    return clear


def sum_of(matrices: Sequence[Confusion]) -> Confusion:
    return np.sum(matrices, 0)


def pixel_agreement(matrix: Confusion) -> float:
    return float(100 * np.trace(matrix) / matrix.sum())


def class_errors(matrix: Confusion) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each class, the pixels that only one side gives it, and those that either does."""
    hits = np.diag(matrix)
    unions = matrix.sum(0) + matrix.sum(1) - hits
    return unions - hits, unions


def failed_classes(matrix: Confusion, limits: Limits) -> NDArray[np.bool_]:
    errors, unions = class_errors(matrix)
    return 100 * (unions - errors + _spare(matrix, limits)) < limits.class_iou * unions


def _spare(matrix: Confusion, limits: Limits) -> float:
    return max(limits.spare_pixels, limits.spare_share / 100 * matrix.sum())


def forgiven(matrix: Confusion, judged: Confusion, names: Sequence[str], limits: Limits) -> dict[str, str]:
    """In a file that passed, why each class whose IoU is below the limit does not count, the lowest first."""
    (errors, unions), (clear_errors, clear_unions) = class_errors(matrix), class_errors(judged)
    low = np.flatnonzero(100 * (unions - errors) < limits.class_iou * unions).tolist()
    reasons = {}
    for at in sorted(low, key=lambda at: -errors[at] / unions[at]):
        ties, rest = errors[at] - clear_errors[at], clear_errors[at]
        parts = [f"{errors[at]:,} of its {unions[at]:,} pixels differ"]
        if ties:
            parts.append(f"{ties:,} of them in near ties")
        if 100 * (clear_unions[at] - rest) < limits.class_iou * clear_unions[at]:
            parts.append(f"and each class is forgiven {_spare(judged, limits):,.0f}")
        reasons[names[at]] = ", ".join(parts)
    return reasons


def shortfalls(
    matrix: Confusion, names: Sequence[str], limits: Limits, confidence_error: float | None = None
) -> list[str]:
    """Each limit that is missed, in words. The matrix has torch's labels as its rows."""
    missed = []
    if (pixels := pixel_agreement(matrix)) < limits.pixels:
        missed.append(f"{pixels:.2f}% of pixels agree, where the limit is {limits.pixels:g}%")
    failed = failed_classes(matrix, limits)
    scores = sorted((iou or 0, names[index]) for index, iou in enumerate(class_iou(matrix)) if failed[index])
    if scores:
        classes = listing(f"{iou:.1f}% for {name}" for iou, name in scores)
        missed.append(f"the IoU with torch's labels is {classes}, where the limit is {limits.class_iou:g}%")
    if confidence_error is not None and not confidence_error <= limits.confidence:
        missed.append(
            f"confidences are {confidence_error:.2f} points off, where the limit is {limits.confidence:g}"
        )
    return missed
