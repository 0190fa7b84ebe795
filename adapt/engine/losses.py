"""The paper's three losses. Each takes logits, N×C×H×W unless it says otherwise."""

import math
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from urma.data.classes import IGNORE

MASKED = IGNORE + 1  # in a crop's labels: not merely unlabelled, but kept out of every loss
_SECOND, _SHARE = 9, 17  # the bits of a soft label at which its other parts begin

Packed = TypeVar("Packed", Tensor, NDArray[Any])


def soft(first: NDArray[Any], second: NDArray[Any], share: NDArray[Any]) -> NDArray[np.int32]:
    """Two classes and the second's share as one number, so that it is cropped and pasted as a label is."""
    level = np.rint(255 * share).astype(np.int32)
    return first.astype(np.int32) | second.astype(np.int32) << _SECOND | level << _SHARE


def hard(labels: Packed) -> Packed:
    """A soft label's first class. Any other label stays as it is."""
    return labels if labels.itemsize == 1 else labels & (1 << _SECOND) - 1


def thinned(labels: Tensor, stride: int) -> Tensor:
    """About every `stride`th row and column: those on which logits that are resized to match are centred."""
    for axis in (-2, -1) if stride > 1 else ():
        count = -(-(side := labels.shape[axis]) // stride)
        centres = (2 * torch.arange(count, device=labels.device) + 1) * side // (2 * count)
        labels = labels.index_select(axis, centres)
    return labels


def label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy over the labelled pixels, and zero where a batch has none. The labels may be soft."""
    if not (known := hard(labels) < IGNORE).any():
        return logits.sum() * 0
    if labels.max() <= MASKED:
        return F.cross_entropy(logits, labels.clamp(max=IGNORE), ignore_index=IGNORE)
    classes = torch.stack([hard(labels), labels >> _SECOND & 255], 1) * known[:, None]
    first, second = logits.log_softmax(1).gather(1, classes).unbind(1)
    return -(first.lerp(second, (labels >> _SHARE) / 255) * known).sum() / known.sum()


def dice_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """One less the soft Dice score, over the classes in the batch. Like mIoU, it counts each class alike."""
    known = (labels < IGNORE)[:, None]
    probabilities, index = logits.softmax(1) * known, labels[:, None] * known
    empty, flat = logits.new_zeros(logits.shape[1]), index.flatten()
    hits = empty.index_add(0, flat, probabilities.gather(1, index).flatten())
    pixels = empty.index_add(0, flat, known.flatten().float())
    misses = 1 - 2 * hits / (pixels + probabilities.sum((0, 2, 3)) + 1)
    return (misses * (pixels > 0)).sum() / (pixels > 0).sum().clamp(min=1)


def entropy_loss(logits: Tensor, masked: Tensor | None = None) -> Tensor:
    """The mean entropy of a pixel's prediction, as a share of the most that it can be.

    A pixel that is `masked`, N×H×W at any size, adds nothing.
    """
    log_p = logits.log_softmax(1)
    return -_without(masked, log_p.exp() * log_p).sum(1).mean() / math.log(logits.shape[1])


def uncertainty_loss(
    main: Tensor, auxiliary: list[Tensor], kind: str = "squared", masked: Tensor | None = None
) -> Tensor:
    """The sum over noisy decoders of the mean squared distance to the main decoder's probabilities.

    The main decoder is the target, so no gradient flows through it.
    The `kind` 'entropy' sums each noisy decoder's own entropy, which asks for certainty and not agreement.
    """
    if kind == "entropy":
        return sum((entropy_loss(noisy, masked) for noisy in auxiliary), main.new_zeros(()))
    target = _without(masked, main.detach().softmax(1))
    distances = (F.mse_loss(_without(masked, noisy.softmax(1)), target) for noisy in auxiliary)
    return sum(distances, main.new_zeros(()))


def _without(masked: Tensor | None, values: Tensor) -> Tensor:
    """Zero in each cell that holds a masked pixel."""
    if masked is None:
        return values
    return values * (1 - F.adaptive_max_pool2d(masked[:, None].float(), values.shape[-2:]))
