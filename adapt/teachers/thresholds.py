"""Class-balanced thresholds, from histograms, so that memory does not grow with the number of frames.

Thresholds need every frame, and labels need the thresholds. So that the teacher sees a frame once, each
pixel's likeliest classes wait in between, with their probabilities as bytes. That is a ranking.
"""

import numpy as np
import torch
from torch import Tensor

from urma.data.classes import IGNORE

# The 256 probabilities that a level stands for. They crowd towards 1, where confidences do.
_GRID = 1 - np.geomspace(1, 1e-6, 100_000)
LEVELS = torch.tensor(
    np.interp(np.linspace(0, 1, 256), (_GRID + np.linspace(0, 1, len(_GRID))) / 2, _GRID)
).float()


def rank(probabilities: Tensor, count: int = 2) -> Tensor:
    """N×2×count×H×W: the one or two likeliest classes, and then their levels.

    A third class has a probability of a third at most, so it could matter only under a lower threshold.
    """
    found = [probabilities.max(1)]
    if count > 1:
        found.append(probabilities.scatter(1, found[0].indices[:, None], -1).max(1))
    values, classes = (torch.stack(each, 1) for each in zip(*found, strict=True))
    levels = torch.bucketize(values, LEVELS[1:].to(values), right=True)
    return torch.stack([classes.byte(), levels.byte()], 1)


def probabilities_of(ranking: Tensor) -> Tensor:
    return LEVELS.to(ranking.device)[ranking[:, 1].int()]


def histogram(ranking: Tensor, classes: int, ignore: Tensor | None = None) -> Tensor:
    """For each class, how many of the pixels predicted as it have each level of confidence."""
    cells = ranking[:, 0, 0].int() * len(LEVELS) + ranking[:, 1, 0]
    cells = cells.flatten() if ignore is None else cells[:, ~ignore].flatten()
    return cells.bincount(minlength=classes * len(LEVELS)).view(classes, -1)


def thresholds_of(counts: Tensor, share: float, cap: float = 1) -> Tensor:
    """Each class's highest threshold that keeps at least `share` of its pixels, and is at most `cap`."""
    at_least = counts.flip(1).cumsum(1).flip(1).double()
    levels = (at_least >= share * at_least[:, :1]).sum(1) - 1
    return LEVELS.to(counts.device)[levels.clamp(1, max(1, int((cap >= LEVELS).sum()) - 1))]


def assign(ranking: Tensor, thresholds: Tensor) -> Tensor:
    """N×H×W: the ranked class with the largest probability ÷ threshold, or IGNORE where that is below 1."""
    classes = ranking[:, 0]
    ratio, best = (probabilities_of(ranking) / thresholds[classes.int()]).max(1, keepdim=True)
    return classes.gather(1, best).masked_fill(ratio < 1, IGNORE)[:, 0]
