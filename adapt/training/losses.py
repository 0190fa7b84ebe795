"""The losses. Each takes N×C×H×W logits, or their log-softmax where that is called `log_p`."""

import math

from torch import Tensor
from torch.nn import functional as F

from urma.adapt.data.targets import Targets


def label_loss(log_p: Tensor, targets: Targets) -> Tensor:
    """Cross-entropy over the labelled pixels, and zero where a batch has none."""
    return -(log_p.gather(1, targets.classes) * targets.weights).sum() / targets.weights.sum().clamp(min=1)


def dice_loss(log_p: Tensor, targets: Targets) -> Tensor:
    """One less the soft Dice score, over the classes in the batch. Like mIoU, it counts each class alike."""
    known, labels = targets.weights.sum(1, keepdim=True), targets.classes[:, :1]
    probabilities, truth = log_p.exp() * known, log_p.new_zeros(log_p.shape).scatter_(1, labels, known)
    hits, pixels = (probabilities * truth).sum((0, 2, 3)), truth.sum((0, 2, 3))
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
