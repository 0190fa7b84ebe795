"""A linear layer that names the reference's features with the model's classes.

It is held far too simple to learn the model's mistakes, and that is what cleans the labels.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

PENALTY = 0.5  # on the squared weights
BALANCE = 0.7  # 0 weighs classes by their size, and 1 alike, which invents classes that are absent
_MOST_PATCHES = 1500  # of a class
_SHARPENING = 2.5  # the penalty leaves the probe far less sure than it is right
_SURER = 0.05  # than the model, in mean confidence, that the probe may be
_SAMPLE = 20_000  # patches, from which a mean is taken
_FLOOR = 0.05  # added to each of the model's probabilities


def fuse(probabilities: Tensor, scores: Tensor) -> Tensor:
    """A product of experts: the model's probabilities and the probe's logits, with classes on axis 1.

    On a new domain the model is often confidently wrong, so a floor keeps it from ruling the right class out.
    """
    return (_SHARPENING * scores + (probabilities + _FLOOR).log()).softmax(1)


def fit_twice(features: Tensor, probabilities: Tensor) -> nn.Linear:
    """The mean of two probes. The second fits labels that the first has cleaned, but may have drifted."""
    probe = fit_probe(features, probabilities, _very_few)
    scores = torch.cat([probe(part.float()) for part in features.split(_SAMPLE)])
    later = fit_probe(features, fuse(probabilities, scores))
    for mean, values in zip(probe.parameters(), later.parameters(), strict=True):
        mean.lerp_(values, 0.5)
    return _calibrated(probe, features, probabilities)


def _calibrated(probe: nn.Linear, features: Tensor, probabilities: Tensor) -> nn.Linear:
    """Scaled down until it is hardly surer than the model. Otherwise it outvotes a model that is modest."""
    scores, scales = probe(_sample(features)), torch.logspace(-3, 0, 25, 2).tolist()
    most = probabilities.amax(1).mean() + _SURER
    allowed = (scale for scale in scales if (scale * _SHARPENING * scores).softmax(1).amax(1).mean() <= most)
    scale = max(allowed, default=scales[0])
    for parameter in probe.parameters():
        parameter.mul_(scale)
    return probe


def _sample(features: Tensor) -> Tensor:
    return features[:: -(-len(features) // _SAMPLE)].float()


def _very_few(patches: int) -> float:
    """On a new domain, most of what a model calls a rare class is clutter, which a refit would spread."""
    return min(patches / 2, 1.5 * patches**0.5)


def _many(patches: int) -> float:
    return 0.3 * patches


def fit_probe(features: Tensor, probabilities: Tensor, count: Callable[[int], float] = _many) -> nn.Linear:
    """From N×D features and the model's N×C probabilities for the same patches."""
    chosen, targets = surest(probabilities, count)
    return fit_linear(features[chosen], targets, features, PENALTY)


def surest(probabilities: Tensor, count: Callable[[int], float] = _many) -> tuple[Tensor, Tensor]:
    """The `count` surest of each class's patches, and for each a row with its weight under its class."""
    confidence, labels = probabilities.max(1)
    examples, weights = [], []
    for class_ in labels.unique():
        patches = (labels == class_).nonzero()[:, 0]
        surest = patches[confidence[patches].topk(max(1, int(count(len(patches))))).indices]
        examples.append(surest[:: -(-len(surest) // _MOST_PATCHES)])
        weights.append(
            confidence.new_full(examples[-1].shape, len(patches) ** (1 - BALANCE) / len(examples[-1]))
        )
    chosen, weight = torch.cat(examples), F.normalize(torch.cat(weights), 1, 0)
    return chosen, F.one_hot(labels[chosen], probabilities.shape[1]) * weight[:, None]


def fit_linear(inputs: Tensor, targets: Tensor, features: Tensor, penalty: float) -> nn.Linear:
    """Logistic regression on the inputs, standardised as all the `features` are."""
    std, mean = torch.std_mean(_sample(features), 0, correction=0)
    std = std.clamp(min=1e-3)
    inputs = (inputs.float() - mean) / std

    probe = nn.Linear(inputs.shape[1], targets.shape[1], device=inputs.device)
    for parameter in probe.parameters():
        nn.init.zeros_(parameter)
    optimiser = torch.optim.LBFGS(probe.parameters(), max_iter=30, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = (
            F.cross_entropy(probe(inputs), targets, reduction="sum") + penalty * probe.weight.square().sum()
        )
        total.backward()
        return total

    optimiser.step(loss)
    probe.requires_grad_(False).weight.div_(std)
    probe.bias.sub_(probe.weight @ mean)
    return probe
