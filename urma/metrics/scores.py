"""Intersection over union and Dice, from one confusion matrix."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from urma.data.classes import IGNORE
from urma.data.images import Labels, Size, resize_labels

Confusion = NDArray[np.int64]  # rows are true classes, columns predicted ones


def confusion(truth: Labels, predicted: Labels, classes: int) -> Confusion:
    """Pixel counts at the size of `truth`. Its ignored pixels count nowhere."""
    predicted = resize_labels(predicted, Size.of(truth))
    counted = truth != IGNORE
    cells = truth[counted].astype(np.int64) * classes + predicted[counted]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def class_iou(matrix: Confusion) -> list[float | None]:
    """Each class's IoU in percent, or None where neither side has the class."""
    hits = np.diag(matrix)
    unions = matrix.sum(0) + matrix.sum(1) - hits
    return [float(100 * hit / union) if union else None for hit, union in zip(hits, unions, strict=True)]


def mean_iou(matrix: Confusion) -> float:
    """The mean over the classes that have an IoU, or 0 where none has."""
    return mean_score(class_iou(matrix)) or 0.0


def mean_score(scores: Iterable[float | None]) -> float | None:
    counted = [score for score in scores if score is not None]
    return sum(counted) / len(counted) if counted else None


def dice_of(iou: float | None) -> float | None:
    """Both are in percent, and count the same pixels: Dice is 2·IoU / (1 + IoU)."""
    return None if iou is None else 200 * iou / (100 + iou)
