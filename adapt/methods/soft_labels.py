"""What a distilled student learns from: the teacher's two likeliest classes at each pixel, cached on disk."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from urma.adapt.data.frames import Frames
from urma.adapt.engine import distributed
from urma.adapt.engine.devices import Compute
from urma.adapt.engine.losses import hard, soft
from urma.adapt.methods.pseudo_labels import LEVELS, path_of, rank, read_stored, store
from urma.adapt.models.model import Model, as_pixels, resized
from urma.data.classes import IGNORE
from urma.data.images import Labels, resize_labels
from urma.system.prefetch import prefetch
from urma.system.progress import track

CLEANED_WEIGHT = 0.85  # of a cleaned pseudo-label, beside the teacher's own opinion

Predict = Callable[[list[int]], Iterable[tuple[int, Tensor]]]  # each frame's number and C×H×W probabilities


@torch.no_grad()
def probabilities(
    teacher: Model, frames: Frames, compute: Compute, numbers: Sequence[int]
) -> Iterator[tuple[int, Tensor]]:
    """One pass for each frame."""
    loaded = track(prefetch(frames.read, numbers), "Labelling", len(numbers))
    for number, frame in zip(numbers, loaded, strict=True):
        with compute.autocast():
            logits = teacher(compute.put(as_pixels([frame])))
        yield number, logits[0].float().contiguous().softmax(0)


@dataclass
class SoftLabels:
    frames: Frames  # at the student's size, as the labels are
    classes: int
    folder: Path
    cleaned: Path  # pseudo-labels of some of the frames, or of none, at any size
    pixels: dict[int, NDArray[np.int64]] = field(default_factory=dict)  # by training frame and class

    def make(self, predict: Predict, training: Sequence[int], judged: Sequence[int]) -> None:
        """Each process takes its share of the frames that are not on disk yet."""
        mine = distributed.share(sorted({*training, *judged}))
        for number, values in predict([each for each in mine if not path_of(self.folder, each).exists()]):
            store(self.folder, number, rank(resized(values[None], self.frames.size[::-1])[0]))
        distributed.wait()
        mine = distributed.share(training)
        counts = distributed.merged(dict(zip(mine, prefetch(self._count, mine), strict=True)))
        self.pixels = {number: counts[number] for number in training}

    def of_teacher(self, frame: int) -> Labels:
        return read_stored(self.folder, frame)[..., 0]

    def read(self, frame: int) -> NDArray[Any]:
        """The frame's target, as `losses.soft` packs it. Every source of labels meets here."""
        ranking = read_stored(self.folder, frame)
        first, second = ranking[..., 0], ranking[..., 1]
        likeliest, next_best = LEVELS[ranking[..., 2]], LEVELS[ranking[..., 3]]
        share = next_best / np.maximum(likeliest + next_best, LEVELS[1])
        if path_of(self.cleaned, frame).exists():
            cleaned = resize_labels(read_stored(self.cleaned, frame), self.frames.size)
            known = cleaned != IGNORE
            overruled = known & (cleaned != first)
            share = np.where(overruled, 1 - share, share) * np.where(known, 1 - CLEANED_WEIGHT, 1)
            first, second = np.where(known, cleaned, first), np.where(overruled, first, second)
        return soft(first, second, share)

    def _count(self, frame: int) -> NDArray[np.int64]:
        counted = ... if self.frames.ignore is None else ~self.frames.ignore
        return np.bincount(hard(self.read(frame))[counted].ravel(), minlength=self.classes)[: self.classes]
