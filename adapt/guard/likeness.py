"""How like its teacher a student labels the frames that it did not learn from."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from urma.adapt.guard.checks import Guard, agreement
from urma.adapt.guard.signs import label, without_ignored
from urma.adapt.methods.soft_labels import SoftLabels
from urma.adapt.models.model import Model
from urma.errors import listing
from urma.metrics.scores import Confusion, class_iou, confusion

LOST = 10.0  # IoU with the teacher, under which a class is lost
FAR = 50.0  # mean IoU with the teacher, under which the student is no stand-in for it
_NOTICEABLE = 5e-4  # of the teacher's pixels. A class with fewer is too rare to judge


def compare(student: Model, labels: SoftLabels, guard: Guard) -> Confusion:
    """The teacher's labels against the student's, over the judged frames."""

    def count(numbers: list[int]) -> Iterator[Tensor]:
        for number in numbers:
            [found] = label(student, [guard.frames.read(number)], guard.compute)
            expected = without_ignored(labels.of_teacher(number), guard.frames)
            yield torch.from_numpy(confusion(expected, found, labels.classes))

    matrices = (guard.cache / "likeness").each(guard.basis.numbers, count).values()
    return np.sum([matrix.numpy() for matrix in matrices], 0)


def verdict_on_student(matrix: Confusion, names: Sequence[str], unseen: int) -> dict[str, Any]:
    """run.json's `verdict`. `unseen` is how many of the judged frames are new to the student."""
    shares, mean = matrix.sum(1) / matrix.sum(), agreement(matrix)
    by_class = {
        name: score if share >= _NOTICEABLE else None
        for name, score, share in zip(names, class_iou(matrix), shares, strict=True)
    }
    lost = [name for name, score in by_class.items() if score is not None and score < LOST]
    pixels = float(100 * matrix.trace() / matrix.sum())
    sentences = [f"The student agrees with its teacher on {pixels:.1f}% of the pixels, at {mean:.1f} mIoU."]
    if lost:
        sentences.append(f"It has lost {listing(lost, 20)}.")
    if worse := bool(lost) or mean < FAR:
        sentences.append("Do not deploy it unchecked. More steps or a larger student may help.")
    sentences.append(f"This is an estimate without labels, from {unseen} of the frames.")
    return {
        "outcome": "worse" if worse else "close",
        "text": " ".join(sentences),
        "estimate": True,
        "basis": "teacher",
        "agreement": {"pixels": pixels, "miou": mean, "iou": by_class},
        "lost": lost,
    }
