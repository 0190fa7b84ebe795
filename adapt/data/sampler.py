"""Which frames a step takes, and where and how it crops them.

The host draws this from the seed and the step alone. So it never reads the device, a resumed run draws the
same, and frames that lie on disk can be read ahead.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from urma.adapt.compute import distributed
from urma.adapt.compute.devices import Compute
from urma.adapt.data.augmentation import NO_CLASS, Crops
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.store import stacked
from urma.adapt.data.targets import TargetStore
from urma.adapt.settings import Cropping
from urma.data.classes import IGNORE
from urma.data.images import Size
from urma.system.prefetch import prefetch

_LEAST_SHARE = 1e-3  # a class below this is likelier a mistake than a rarity, and is drawn less


class Sample(NamedTuple):
    """A frame to learn from."""

    frames: FrameStore
    targets: TargetStore
    number: int

    @property
    def coarse(self) -> NDArray[np.uint8]:
        return self.targets.coarse[self.number]


def samples_of(frames: FrameStore, targets: TargetStore) -> list[Sample]:
    return [Sample(frames, targets, number) for number in targets.rows]


class Sampler:
    def __init__(self, samples: Sequence[Sample], crop: Size, settings: Cropping, seed: int) -> None:
        self.samples, self.crop, self.settings, self.seed = samples, crop, settings, seed
        self.size, self.channels = samples[0].frames.size, samples[0].frames.read(samples[0].number).shape[2]
        classes = 1 + max(int(each.coarse[each.coarse != IGNORE].max(initial=0)) for each in samples)
        cells = np.array([np.bincount(each.coarse.ravel(), minlength=classes)[:classes] for each in samples])
        shares = cells.sum(0) / max(1, cells.sum())
        self._rarity = np.minimum(shares / _LEAST_SHARE, 1) / np.maximum(shares, _LEAST_SHARE) ** 0.5
        self._amounts = cells.T**0.75

    def batches(self, steps: range, compute: Compute) -> Iterator[Crops]:
        """This process's share of each step's batch."""

        def load(step: int) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
            samples, *values = self.draw(step)
            return (
                [each.frames.rows[each.number] for each in samples],
                [each.targets.rows[each.number] for each in samples],
                [compute.pinned(torch.tensor(each, dtype=torch.float32)) for each in values],
            )

        for frames, targets, values in prefetch(load, steps, 2):
            yield Crops(stacked(frames, compute), stacked(targets, compute), *map(compute.send, values))

    def draw(self, step: int) -> tuple[list[Sample], list[list[float]], list[list[float]], list[int]]:
        """The samples, and their `Crops.boxes`, `colours` and `pasted`."""
        settings = self.settings
        places = distributed.share(range(step * settings.batch, (step + 1) * settings.batch))
        crops, donors, colours, pasted = [], [], [], []
        for place in places:
            rng = np.random.default_rng([self.seed, place])
            if self._rarity.any() and rng.random() < settings.rare:
                crops.append(self._around(_pick(self._rarity, rng), rng))
            else:
                epoch, at = divmod(place, len(self.samples))
                sample = self.samples[_shuffled(len(self.samples), self.seed, epoch)[at]]
                crops.append((sample, self._box(rng)))
            pastes = self._rarity.any() and rng.random() < settings.paste
            pasted.append(_pick(self._rarity, rng) if pastes else NO_CLASS)
            if settings.paste:
                donors.append(self._around(pasted[-1], rng) if pastes else crops[-1])
            colours.append(rng.uniform(-settings.colour, settings.colour, 4 + self.channels).tolist())
        return [each for each, _ in crops + donors], [box for _, box in crops + donors], colours, pasted

    def _around(self, class_: int, rng: Generator) -> tuple[Sample, list[float]]:
        """A frame, by how much of the class it has, and a box that holds some of that."""
        sample = self.samples[_pick(self._amounts[class_], rng)]
        cell = rng.choice(np.argwhere(sample.coarse == class_))
        return sample, self._box(rng, (2 * (cell + 0.5) / sample.coarse.shape - 1)[::-1])

    def _box(self, rng: Generator, point: NDArray[np.float64] | None = None) -> list[float]:
        """It lies inside the frame, or else the frame inside it."""
        half = np.divide(self.crop, self.size) / rng.uniform(self.settings.min_scale, self.settings.max_scale)
        reach = abs(1 - half)
        centre = rng.uniform(-reach, reach) if point is None else point + half * rng.uniform(-0.7, 0.7, 2)
        return [*centre.clip(-reach, reach), half[0] * rng.choice([-1, 1]), half[1]]


@lru_cache(4)
def _shuffled(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch, 1]).permutation(count)


def _pick(weights: NDArray[np.float64], rng: Generator) -> int:
    return int(rng.choice(len(weights), p=weights / weights.sum()))
