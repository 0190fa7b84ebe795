"""How far two sets of labels agree, for whole batches on their device."""

import torch
from torch import Tensor


def confusion(expected: Tensor, found: Tensor, classes: int) -> Tensor:
    """N×C×C counts from N×H×W labels. A pixel that has no class in either counts nowhere."""
    side = classes + 1
    frame = torch.arange(len(expected), device=expected.device).view(-1, 1, 1)
    cells = (frame * side + expected.clamp(max=classes)) * side + found.clamp(max=classes)
    return cells.flatten().bincount(minlength=len(expected) * side**2).view(-1, side, side)[:, :-1, :-1]


def class_iou(matrix: Tensor) -> Tensor:
    """In percent, from …×C×C counts. It is NaN for a class that neither side has."""
    hits = matrix.diagonal(dim1=-2, dim2=-1)
    return 100 * hits / (matrix.sum(-1) + matrix.sum(-2) - hits)


def kappa(matrix: Tensor) -> float:
    """Cohen's: the share of pixels that agree, beyond chance. One class everywhere scores 0."""
    joint = matrix.double() / matrix.sum().clamp(min=1)
    chance = joint.sum(0) @ joint.sum(1)
    return float((joint.trace() - chance) / (1 - chance)) if chance < 1 else 0.0
