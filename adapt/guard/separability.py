"""How well a model's classes separate in a frozen judge's features.

Right labels follow what things look like, so a linear layer that learns them on some frames repeats them on
another. Mistakes mostly do not. No frame is scored by a layer that saw its labels.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from urma.data.classes import IGNORE
from urma.data.images import Labels
from urma.metrics.scores import class_iou, confusion

_COMPONENTS = 96
_PENALTY = 0.3
_BALANCE = 0.6  # 0 weighs classes by their size, and 1 alike
_LEAST_SHARE = 1e-3  # a rarer class is weighed as if it had this


@torch.no_grad()
def separability(labels: Labels, features: Tensor, classes: int) -> float:
    """The mean IoU of N×H×W labels with their leave-one-frame-out fit from N×rows×columns×D features.

    An absent class counts as 0. So losing a class that was only noise costs nothing, and losing a real one
    costs its IoU.
    """
    grid = features.shape[1], features.shape[2]
    present = np.setdiff1d(labels, [IGNORE])
    if not len(present):
        return 0.0
    fractions = torch.stack([_fractions(each, present, grid) for each in labels])
    matrix = np.zeros((classes, classes), np.int64)
    for own, scores in zip(labels, _cross_fitted(_principal(features), fractions), strict=True):
        fitted = F.interpolate(scores.view(1, *grid, -1).permute(0, 3, 1, 2), own.shape, mode="bilinear")
        matrix += confusion(own, present[fitted[0].max(0).indices.numpy()].astype(np.uint8), classes)
    return sum(score or 0 for score in class_iou(matrix)) / classes


def _fractions(labels: Labels, present: Labels, grid: tuple[int, int]) -> Tensor:
    """Patches×classes: how much of each patch each class covers."""
    inside = torch.from_numpy(labels == present[:, None, None]).float()
    return F.adaptive_avg_pool2d(inside, grid).flatten(1).T


def _principal(features: Tensor) -> Tensor:
    """N×patches×components, with a last one that is constant, and too large for the penalty to hold."""
    flat = features.flatten(0, 2).float()
    std, mean = torch.std_mean(flat, 0, correction=0)
    flat = (flat - mean) / std.clamp(min=1e-3)
    axes = torch.linalg.eigh((flat.T @ flat).double()).eigenvectors[:, -_COMPONENTS:].float()
    return F.pad(flat @ axes, (0, 1), value=10.0).unflatten(0, (len(features), -1))


def _cross_fitted(inputs: Tensor, fractions: Tensor) -> Tensor:
    """Each frame's scores from a class-weighted ridge regression on all the other frames."""
    weighted = fractions * fractions.mean((0, 1)).clamp(min=_LEAST_SHARE) ** -_BALANCE
    weights = weighted.sum(-1, keepdim=True)
    grams, moments = (inputs * weights).mT @ inputs, inputs.mT @ weighted
    ridge = _PENALTY * weights.sum() * torch.eye(inputs.shape[-1])
    return inputs @ torch.linalg.solve(grams.sum(0) - grams + ridge, moments.sum(0) - moments)
