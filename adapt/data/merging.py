"""Joining the labels of several exports and runs, so that each frame has one."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count

import numpy as np
from torch import Tensor

from urma.adapt.data.copies import all_copies, thumbnail
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.labelled import WHOLE, Example
from urma.data.classes import IGNORE
from urma.data.images import Frame, Labels, Size, resize_labels
from urma.errors import InputError

MOST_FRAMES = 1000  # they are all held in memory


class Merged:
    """Examples at the size of the frames `like`. The latest labels are added first."""

    def __init__(self, like: FrameStore, background: int | None) -> None:
        self.like, self.background = like, background
        self.examples: list[Example] = []
        self._thumbnails: list[Tensor] = []

    def add(self, examples: Iterable[Example]) -> None:
        """Those of one export or run. A run's own are all of different frames."""
        first = len(self.examples)
        for each in examples:
            self._add(each, first if each.learnt else MOST_FRAMES)

    def _add(self, older: Example, rivals: int) -> None:
        own = thumbnail(older.frame, self.like)
        copies = all_copies(own, self._thumbnails)
        for at in copies:
            if at < rivals and (later := self.examples[at]).is_of(older.name, older.frame):
                # An earlier run's label was merged already with those of the runs before it.
                labels = later.labels if later.learnt else self._corrected(older, later)
                self.examples[at] = replace(later, labels=labels, learnt=later.learnt or older.learnt)
                return
        check_count(len(self.examples) + 1)
        scene = self.examples[copies[0]].scene if copies else older.copy_of
        self.examples.append(replace(older, name=self._free(older.name), copy_of=scene))
        self._thumbnails.append(own)

    def mark_learnt(self, frames: Iterable[Frame]) -> None:
        """The model has learnt these frames' labels, so they and their near-copies measure nothing."""
        for frame in frames:
            for at in all_copies(thumbnail(frame, self.like), self._thumbnails):
                self.examples[at] = replace(self.examples[at], learnt=True)

    def _corrected(self, older: Example, later: Example) -> Labels:
        """A mask replaces the older label, and strokes are drawn over it. An empty one was left untouched."""
        older = replace(older, labels=resize_labels(older.labels, Size.of(later.labels)))
        if (later.labels[later.labels != IGNORE] == self.background).all() and later.coverage > WHOLE:
            return older.labels
        if later.coverage > WHOLE:
            return later.labels
        return np.where(later.labels == IGNORE, older.labels, later.labels)

    def _free(self, name: str) -> str:
        """Another camera's frame may have the name too."""
        taken = {each.name for each in self.examples}
        names = (name if number == 1 else f"{name} ({number})" for number in count(1))
        return next(each for each in names if each not in taken)


def check_count(labelled: int) -> None:
    if labelled > MOST_FRAMES:
        raise InputError(
            f"Over {MOST_FRAMES:,} frames are labelled, in all --labels and earlier runs together, and that "
            "is the limit. With so many, use urma train --model."
        )
