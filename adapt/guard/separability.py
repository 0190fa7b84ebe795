"""How well a model's classes separate in frozen DINOv2 features.

Right labels follow what things look like, so a linear layer that learns them on some frames repeats them on
another. Mistakes mostly do not. No frame is scored by a layer that saw its labels.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from urma.adapt.inference.agreement import class_iou, confusion, kappa

_COMPONENTS = 96
_PENALTY = 0.3
_BALANCE = 0.6  # 0 weighs classes by their size, and 1 alike
_LEAST_SHARE = 1e-3  # a rarer class is weighed as if it had this


def principal_components(features: Tensor) -> Tensor:
    """Of N×rows×columns×D features. One more is constant, and too large for the penalty to hold."""
    flat = features.flatten(0, 2).float()
    std, mean = torch.std_mean(flat, 0, correction=0)
    flat = (flat - mean) / std.clamp(min=1e-3)
    axes = torch.linalg.eigh((flat.T @ flat).cpu().double()).eigenvectors[:, -_COMPONENTS:].to(flat)
    return F.pad(flat @ axes, (0, 1), value=10.0).unflatten(0, features.shape[:3])


class Separability(NamedTuple):
    """Of labels and their leave-one-frame-out fit.

    In `miou` an absent class counts as 0. So losing a class that was only noise costs nothing, and losing a
    real one costs its IoU. Smoothing rare classes into blobs lifts it, which hardly moves `kappa`.
    """

    miou: float
    kappa: float


def separability(labels: Tensor, components: Tensor, classes: int) -> Separability:
    grid, present = (
        components.shape[1:3],
        labels.flatten().bincount(minlength=classes)[:classes].nonzero()[:, 0],
    )
    if not len(present):
        return Separability(0, 0)
    masks = (each[:, None] == present.view(-1, 1, 1) for each in labels.split(8))
    fractions = torch.cat([F.adaptive_avg_pool2d(each.float(), (*grid,)) for each in masks]).flatten(2).mT
    scores = _cross_fitted(components.flatten(1, 2), fractions).unflatten(1, grid).permute(0, 3, 1, 2)
    fitted = [
        F.interpolate(each, labels.shape[1:], mode="bilinear").max(1).indices for each in scores.split(8)
    ]
    matrix = confusion(labels, present[torch.cat(fitted)], classes).sum(0)
    return Separability(float(class_iou(matrix).nansum() / classes), kappa(matrix))


def _cross_fitted(inputs: Tensor, fractions: Tensor) -> Tensor:
    """Each frame's scores from a class-weighted ridge regression on all the other frames."""
    weighted = fractions * fractions.mean((0, 1)).clamp(min=_LEAST_SHARE) ** -_BALANCE
    weights = weighted.sum(-1, keepdim=True)
    grams, moments = (inputs * weights).mT @ inputs, inputs.mT @ weighted
    ridge = _PENALTY * weights.sum() * torch.eye(inputs.shape[-1], device=inputs.device)
    return inputs @ torch.linalg.solve(grams.sum(0) - grams + ridge, moments.sum(0) - moments)
