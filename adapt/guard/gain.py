"""A gain in mIoU that is measured on held-out labelled frames, with its interval."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from urma.metrics.scores import Confusion

CONFIDENCE = 95  # percent
# Student's t for that, from 1 degree of freedom up. More take the last, which is a little too wide.
_T = 12.71, 4.3, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.2, 2.18, 2.16, 2.14, 2.13
_ALIKE = 1.5  # mIoU
_FEWEST_FRAMES, _MOST_FRAMES = 10, 200


class Gain(NamedTuple):
    before: float
    after: float
    gain: float
    interval: tuple[float, float] | None  # None from one frame

    def __str__(self) -> str:
        spread = f"{CONFIDENCE}% interval {{:+.1f}} to {{:+.1f}}".format(*self.interval or (0, 0))
        return (
            f"{self.gain:+.1f} mIoU, from {self.before:.1f} to {self.after:.1f} "
            f"({spread if self.interval else 'one frame gives no interval'})"
        )


def gain_between(before: Sequence[Confusion], after: Sequence[Confusion]) -> Gain:
    """From two models' matrices for each frame.

    The interval is a paired jackknife over frames with Student's t. A bootstrap of three frames could reach
    no further than those three do, and pixels of one frame are far from independent.
    """
    matrices, frames = np.array([before, after]), len(before)
    total = matrices.sum(1)
    first, second = map(labelled_miou, total)
    if frames < 2:
        return Gain(first, second, second - first, None)
    without = [np.diff([labelled_miou(each) for each in total - matrices[:, at]]) for at in range(frames)]
    reach = _T[min(frames - 2, len(_T) - 1)] * math.sqrt((frames - 1) * np.var(without))
    return Gain(
        first, second, second - first, (max(0, second - reach) - first, min(100, second + reach) - first)
    )


def frames_to_settle(before: Sequence[Confusion], after: Sequence[Confusion]) -> int:
    """About how many labelled frames would tell the two models apart, or show that they are alike."""
    gain = gain_between(before, after)
    low, high = gain.interval or (-100, 100)
    wanted = len(before) * ((high - low) / 2 / max(abs(gain.gain), _ALIKE)) ** 2
    return min(_MOST_FRAMES, 5 * math.ceil(max(wanted, len(before) + 1, _FEWEST_FRAMES) / 5))


def labelled_miou(matrix: NDArray[np.int64]) -> float:
    """Over the classes that the labels hold, so that both models have the same ones in their mean."""
    hits, present = matrix.diagonal(), matrix.sum(1) > 0
    unions = matrix.sum(0) + matrix.sum(1) - hits
    return float(100 * np.mean(hits[present] / unions[present])) if present.any() else 0.0
