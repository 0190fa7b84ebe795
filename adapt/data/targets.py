"""What a student learns at each pixel: classes, with their weights.

A frame's targets are stored as K×H×W bytes. Hard targets are one plane, the class or IGNORE. Soft targets add
a second class, and its share in 255ths.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from urma.adapt.data.store import TensorStore
from urma.data.classes import IGNORE

_CELLS = 4096  # of a coarse map, which is enough to find a rare class in


class Targets(NamedTuple):
    classes: Tensor  # N×K×H×W, the likeliest first
    weights: Tensor  # N×K×H×W. A pixel's add up to 1, or to 0 where it has no label
    masked: Tensor | None = None  # N×H×W, True where no loss at all counts, as on a bonnet

    @classmethod
    def unpack(cls, planes: Tensor, masked: Tensor | None = None) -> "Targets":
        known = planes[:, :1] != IGNORE
        known = known if masked is None else known & ~masked[:, None]
        if planes.shape[1] == 1:
            return cls(planes.long() * known, known.float(), masked)
        share = planes[:, 2:] / 255
        return cls(planes[:, :2].long() * known, torch.cat([1 - share, share], 1) * known, masked)

    def parts(self, count: int) -> list["Targets"]:
        split = ([None] * count if each is None else each.tensor_split(count) for each in self)
        return [Targets(*part) for part in zip(*split, strict=True)]


class TargetStore:
    """Each frame's planes, and on the host a coarse map of its classes, by which crops are placed."""

    def __init__(self, rows: TensorStore) -> None:
        self.rows = rows
        self.coarse: dict[int, NDArray[np.uint8]] = {}

    def add(self, numbers: Sequence[int], planes: Tensor) -> None:
        stride = max(2, round(math.sqrt(planes.shape[2] * planes.shape[3] / _CELLS)))
        coarse = planes[:, 0, stride // 2 :: stride, stride // 2 :: stride].cpu().numpy().copy()
        for number, row, small in zip(numbers, planes, coarse, strict=True):
            self.rows.add(number, row)
            self.coarse[number] = small


def hard_targets(labels: Tensor, soft: bool = False) -> Tensor:
    """The planes of N×H×W labels. With `soft` they can share a batch with soft ones."""
    return torch.stack([labels, labels, torch.zeros_like(labels)] if soft else [labels], 1)


def soft_targets(classes: Tensor, probabilities: Tensor) -> Tensor:
    """The planes of the two likeliest classes. Both arguments are N×2×H×W."""
    share = probabilities[:, 1:] / probabilities.sum(1, keepdim=True).clamp(min=1e-6)
    return torch.cat([classes, (255 * share).round().byte()], 1)
