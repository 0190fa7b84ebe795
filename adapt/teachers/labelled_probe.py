"""The linear probe where a few frames have true labels.

Those teach it where classes part. The pseudo-labels of many frames teach it the classes and the places that
the few lack, so a few strokes are enough.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from urma.adapt.teachers.linear_probe import fit_linear, surest

PENALTY = 0.05  # far less than without labels, since there are fewer mistakes to keep from learning
BALANCE = 0.4  # as in linear_probe
PSEUDO_FRAMES = 0.7  # how many whole labelled frames all the pseudo-labels count for
_MOST_PATCHES = 20_000
_FEW = 10  # patches. A class with fewer gains little more weight


def fit_to_labels(
    truths: Sequence[tuple[Tensor, Tensor]], features: Tensor, probabilities: Tensor
) -> nn.Linear:
    """From labelled frames' H×W×D features and labels, and other patches as `fit_probe` takes them."""
    shares = [_class_shares(*each, probabilities.shape[1]) for each in truths]
    frames = sum(each.sum(1).mean() ** 0.5 for each in shares)  # a stroke tells more than its area
    (kept, known), (chosen, guessed) = _balanced(torch.cat(shares)), surest(probabilities)
    inputs = torch.cat([patches.flatten(0, 1) for patches, _ in truths])
    targets = torch.cat([frames * known, PSEUDO_FRAMES * guessed]) / (frames + PSEUDO_FRAMES)
    return fit_linear(torch.cat([inputs[kept], features[chosen]]), targets, features, PENALTY)


def _class_shares(patches: Tensor, labels: Tensor, classes: int) -> Tensor:
    """N×C, of each patch's pixels. A pole is the most of no patch, and still has its share."""
    rows, columns = patches.shape[:2]
    ys, xs = (torch.arange(side, device=labels.device) for side in labels.shape)
    place = (ys * rows // len(ys))[:, None] * columns + xs * columns // len(xs)
    cells = place * (classes + 1) + labels.long().clamp(max=classes)
    counts = cells.flatten().bincount(minlength=rows * columns * (classes + 1)).view(-1, classes + 1)
    return counts[:, :classes] / counts.sum(1, keepdim=True).clamp(min=1)


def _balanced(shares: Tensor) -> tuple[Tensor, Tensor]:
    """Which patches to fit, drawn by their weight, and their targets, which add up to 1."""
    targets = shares * (shares.sum(0) + _FEW) ** -BALANCE
    chance = (_MOST_PATCHES * F.normalize(targets.sum(1), 1, 0)).clamp(max=1)
    kept = torch.rand(len(chance), generator=torch.Generator().manual_seed(0)).to(chance) < chance
    targets = targets[kept] / chance[kept, None]
    return kept, targets / targets.sum()
