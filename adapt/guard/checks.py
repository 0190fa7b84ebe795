"""Watching a run on frames kept out of training, and keeping its best checkpoint."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from urma.adapt.data.frames import Frames
from urma.adapt.engine import distributed
from urma.adapt.engine.devices import Compute
from urma.adapt.guard.choice import Check, Evidence, choose
from urma.adapt.guard.separability import separability
from urma.adapt.guard.signs import Masks, label, observe, shares, stability
from urma.adapt.models.model import Model
from urma.adapt.state.cache import Cache
from urma.data.classes import IGNORE
from urma.data.datasets import Pair
from urma.data.images import Labels, Size, resize_frame, resize_labels
from urma.metrics.scores import Confusion, class_iou, confusion, mean_iou
from urma.system.prefetch import prefetch
from urma.system.progress import track

_LEAST_SHARE = 2e-4  # of the pseudo-labels' pixels, for a class to count in agreement

Watcher = Callable[[int | None, Model], object]


class Basis(NamedTuple):
    """What every checkpoint is measured against. It is fixed before training."""

    numbers: list[int]  # the judged frames
    classes: int
    labels: Labels  # N×H×W, their cleaned pseudo-labels
    features: Tensor | None = None  # N×rows×columns×D, from the frozen judge


def measure(step: int | None, masks: Sequence[Masks], basis: Basis) -> Check:
    """A checkpoint's signs, from nothing but its masks, so that stored masks can be rated again."""
    labels = np.stack([each[0] for each in masks])  # perhaps at another size than the basis has
    against = np.sum([_against(*pair, basis.classes) for pair in zip(basis.labels, labels, strict=True)], 0)
    check = Check(step, agreement(against), stability(masks, basis.classes), shares(labels, basis.classes))
    if basis.features is None:
        return check
    return check._replace(separability=separability(labels, basis.features, basis.classes))


def _against(fixed: Labels, labels: Labels, classes: int) -> Confusion:
    labels = resize_labels(labels, Size.of(fixed))
    return confusion(np.where(labels == IGNORE, labels, fixed), labels, classes)


@dataclass
class Guard:
    frames: Frames
    evidence: Evidence
    basis: Basis
    validation: Sequence[Pair]
    compute: Compute
    cache: Cache
    watcher: Watcher | None = None
    checks: list[Check] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)

    def check(self, step: int | None, model: Model) -> Check:
        """Rate the model after `step` steps. None stands for the source model."""
        cache = self.cache / f"check-{step}"
        check = measure(step, self._observe(model, step, cache / "masks"), self.basis)
        check = check._replace(validation=self._validate(model, cache / "validation"))
        self.checks.append(check)
        if choose(self.checks, self.evidence) is check:
            self.best = {key: value.to("cpu", copy=True) for key, value in model.state_dict().items()}
        if self.watcher and distributed.leads():
            self.watcher(step, model)
        return check

    def _observe(self, model: Model, step: int | None, cache: Cache) -> list[Masks]:
        def look(numbers: list[int]) -> Iterator[Tensor]:
            masks = observe(model, self.frames, numbers, self.compute)
            title = "Rating the source model" if step is None else f"Rating step {step}"
            return map(torch.from_numpy, track(masks, title, len(numbers)))

        return [masks.numpy() for masks in cache.each(self.basis.numbers, look).values()]

    def _validate(self, model: Model, cache: Cache) -> float | None:
        def score(numbers: list[int]) -> Iterator[Tensor]:
            for frame, truth in prefetch(lambda number: self.validation[number].read(model.classes), numbers):
                [labels] = label(model, [resize_frame(frame, self.frames.size, model.resize)], self.compute)
                yield torch.from_numpy(confusion(truth.labels, labels, len(model.classes)))

        matrices = cache.each(range(len(self.validation)), score).values()
        return mean_iou(np.sum([matrix.numpy() for matrix in matrices], 0)) if matrices else None


def agreement(matrix: Confusion) -> float:
    """Mean IoU over the classes that the pseudo-labels have, which are the same for every checkpoint."""
    counted = matrix.sum(1) >= _LEAST_SHARE * matrix.sum()
    return fmean(score or 0 for score, counts in zip(class_iou(matrix), counted, strict=True) if counts)
