"""Sensitivity analysis: the layers whose INT8 hurts a class, found in a few trials and with no labels.

A trial puts one group of layers in INT8, leaves the rest in float, and measures the error. The worst group
is halved until it is one layer, so a culprit among n layers costs about 2 log2(n) trials.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence

from urma.export.agreement import Limits, class_errors, failed_classes, sum_of
from urma.metrics.scores import Confusion

MAX_TRIALS = 48
TRIAL_FRAMES = 3


def rank_by_sensitivity(layers: Sequence[str], error: Callable[[Sequence[str]], float]) -> Iterator[str]:
    """Every layer, the most harmful first. Trials are run only as layers are asked for."""
    groups = [(0.0, tuple(layers))]
    trials = 0
    while groups:
        score, group = heapq.heappop(groups)
        if len(group) == 1:
            yield group[0]
            continue
        for half in group[: len(group) // 2], group[len(group) // 2 :]:
            trials += 1
            estimate = -error(half) if trials <= MAX_TRIALS else score * len(half) / len(group)
            heapq.heappush(groups, (estimate, half))


def quantisation_error(matrix: Confusion, whole: Confusion, limits: Limits) -> float:
    """The wrong pixels in `matrix`, as shares of each class that fails in `whole`, or else of all pixels."""
    errors, _ = class_errors(matrix)
    _, unions = class_errors(whole)
    failed = failed_classes(whole, limits)
    return float((errors[failed] / unions[failed]).sum() + errors.sum() / whole.sum())


def worst_frames(matrices: Sequence[Confusion], limits: Limits) -> list[int]:
    """The few frames, by index, on which the failing classes lose most."""
    whole = sum_of(matrices)
    order = sorted(
        range(len(matrices)), key=lambda index: -quantisation_error(matrices[index], whole, limits)
    )
    return order[:TRIAL_FRAMES]
