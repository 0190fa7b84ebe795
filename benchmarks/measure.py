"""Scores and times, for any functions. Several are always measured together, on equal terms."""

import math
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from urma.benchmarks.results import Latency
from urma.data.classes import Classes
from urma.data.datasets import Pair
from urma.data.images import Frame, Labels
from urma.metrics.scores import confusion
from urma.system.prefetch import prefetch
from urma.system.progress import track

Segment = Callable[[Frame], Labels]
Task = Callable[[], object]

WARM_UP_CALLS = 3
ROUNDS = 10
MIN_CALLS, MAX_CALLS = 20, 200
ENOUGH_SECONDS = 2.0
FEWEST_CALLS = 3  # where MIN_CALLS would take longer than the `most` seconds
SETTLING_SECONDS = 0.05


def confusions(
    segments: Sequence[Segment], pairs: Sequence[Pair], classes: Classes, width: int = 0
) -> Iterator[NDArray[np.int64]]:
    """For each frame in order, every function's confusion matrix, stacked. A frame is read once.

    `classes` are the labels'. `width` makes room for a model that has more.
    """
    width = max(width, len(classes))
    for frame, truth in prefetch(lambda pair: pair.read(classes), pairs):
        yield np.stack([confusion(truth.labels, segment(frame), width) for segment in segments])


def interleave(
    groups: Sequence[dict[str, Task]], enough: float | None = None, most: float = math.inf
) -> list[dict[str, list[float]]]:
    """The seconds of each timed call of each task. A group holds the tasks of one loaded model.

    The groups take turns, so that a busy or hot spell of the machine hits all alike. A turn starts with
    untimed calls, which refill the caches and outlast the spinning threads of the group before.
    """
    costs = [_warm_up(group) for group in groups]
    seconds: list[dict[str, list[float]]] = [{name: [] for name in group} for group in groups]
    for turn in track(range(ROUNDS), "Timing", ROUNDS):
        for place in range(len(groups)):
            index = (turn + place) % len(groups)
            group, cost = groups[index], costs[index]
            calls = min(MAX_CALLS, max(MIN_CALLS, round((enough or ENOUGH_SECONDS) / cost)))
            calls = round(min(calls, max(FEWEST_CALLS, most / cost)))
            share = len(range(turn, calls, ROUNDS))
            for _ in range(min(share, math.ceil(SETTLING_SECONDS / cost))):
                _first(group)()
            for _ in range(share):
                for name, task in group.items():
                    seconds[index][name].append(timed(task))
    return seconds


def timed(task: Task) -> float:
    start = perf_counter()
    task()
    return perf_counter() - start


def percentiles(seconds: Sequence[float]) -> Latency:
    return Latency(*(1000 * np.percentile(seconds, (50, 95, 99))).tolist())


def noise(seconds: Sequence[float]) -> float:
    """Half the width of the median's 98% interval, in milliseconds, for one task's calls from `interleave`.

    Calls in one round share the machine's state, so it is the sign test's interval over the ten rounds.
    """
    medians = [np.median(calls) for calls in np.array_split(seconds, min(ROUNDS, len(seconds)))]
    low, high = np.quantile(medians, (1 / 9, 8 / 9))  # the second and the ninth
    return float(1000 * (high - low) / 2)


def _warm_up(group: dict[str, Task]) -> float:
    """Run every task, and give the seconds that the first one takes once it is warm."""
    for task in group.values():
        task()
    return max(1e-6, min(timed(_first(group)) for _ in range(WARM_UP_CALLS - 1)))


def _first(group: dict[str, Task]) -> Task:
    return next(iter(group.values()))
