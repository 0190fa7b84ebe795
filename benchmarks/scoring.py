"""The one pass over a city's frames, which keeps counts and no pictures."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from urma.benchmarks.entrants import Entrant
from urma.benchmarks.measure import confusions
from urma.benchmarks.splits import Split, read_or_warn
from urma.data.classes import Classes
from urma.data.images import Frame, Labels, Size
from urma.metrics.mapping import ClassMapping
from urma.metrics.scores import Confusion, confusion
from urma.system.prefetch import prefetch
from urma.system.progress import track


@dataclass(frozen=True)
class Scores:
    """What the labels say. Classes are the scored ones."""

    iou: list[dict[str, float | None]]  # of every entrant
    matrices: Confusion  # models × classes × (classes + 1): the last column is what no scored class covers
    hits: NDArray[np.int64]  # frames × models × classes
    unions: NDArray[np.int64]
    labelled: NDArray[np.bool_]  # frames × classes: whether the frame's labels have the class

    def of(self, models: list[int]) -> "Scores":
        hits, unions = self.hits[:, models], self.unions[:, models]
        return replace(self, matrices=self.matrices[models], hits=hits, unions=unions)

    def by_frame(self) -> dict[int, list[float]]:
        """Each model's mIoU on each frame that is not all ignored, over the classes in its labels."""
        iou = 100 * self.hits / self.unions.clip(1)
        return {at: iou[at][:, has].mean(1).tolist() for at, has in enumerate(self.labelled) if has.any()}


@dataclass(frozen=True)
class Survey:
    """What the models say of frames that have no labels. Masked pixels count nowhere."""

    classes: Classes
    differing: dict[Path, NDArray[np.float64]]  # models × models: the percent of a frame that they dispute
    matrices: Confusion  # models × models × classes × classes: one's labels against another's

    def of(self, models: list[int]) -> "Survey":
        cells = np.ix_(models, models)
        differing = {path: percents[cells] for path, percents in self.differing.items()}
        return Survey(self.classes, differing, self.matrices[cells])

    def shares(self, model: int) -> dict[str, float]:
        pixels = self.matrices[model, model].diagonal()
        return dict(zip(self.classes.names, (100 * pixels / pixels.sum()).tolist(), strict=True))

    def agreement(self, one: int, other: int) -> float:
        return 100 * float(self.matrices[one, other].trace() / self.matrices[one, other].sum())


def score(
    entrants: Sequence[Entrant], models: list[int], split: Split, classes: Classes, mapping: ClassMapping
) -> Scores:
    """`models` are the entrants of which more is kept than their IoU."""
    segments = [partial(_checked_labels, entrant, len(mapping.model)) for entrant in entrants]
    frames, count = len(split.pairs), len(mapping.groups)
    totals = np.zeros((len(entrants), mapping.width, mapping.width), np.int64)
    hits, unions = np.zeros((2, frames, len(models), count), np.int64)
    labelled = np.zeros((frames, count), bool)
    each = confusions(segments, split.pairs, classes, mapping.width)
    for at, matrices in enumerate(track(each, f"Scoring {split.coverage.city}", frames)):
        totals += matrices
        joined = np.stack([mapping.joined(matrices[model]) for model in models])
        hits[at] = joined.diagonal(0, 1, 2)
        unions[at] = joined.sum(2) + joined.sum(1)[:, :-1] - hits[at]
        labelled[at] = joined[0].any(1)
    whole = np.stack([mapping.joined(totals[model]) for model in models])
    return Scores(list(map(mapping.iou, totals)), whole, hits, unions, labelled)


def survey(models: Sequence[Entrant], split: Split, classes: Classes) -> Survey:
    count, differing = len(classes), {}
    total = np.zeros((len(models), len(models), count, count), np.int64)
    frames = track(
        prefetch(partial(read_or_warn, pixels=split.pixels), split.sample),
        f"Labelling {split.coverage.city}",
        len(split.sample),
    )
    for path, frame in zip(split.sample, frames, strict=True):
        if frame is None:
            continue
        said = [_checked_labels(model, count, frame) for model in models]
        if mask := split.mask_of(path):
            mask.check_fits([Size.of(frame)])
            said = list(map(mask.blank, said))
        matrices = np.zeros_like(total)
        for one, other in itertools.combinations_with_replacement(range(len(models)), 2):
            matrix = confusion(said[one], said[other], count)
            matrices[one, other], matrices[other, one] = matrix, matrix.T
        total += matrices
        pixels = matrices[0, 0].sum()
        differing[path] = 100 * (pixels - matrices.trace(0, 2, 3)) / max(1, pixels)
    return Survey(classes, differing, total)


def _checked_labels(entrant: Entrant, count: int, frame: Frame) -> Labels:
    return entrant.checked(entrant.labels(frame), count)
