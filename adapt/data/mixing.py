"""Labelled frames among the pseudo-labelled ones, so that a class is drawn and pasted from either kind."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.adapt.data.crops import LabelSource
from urma.adapt.data.frames import Frames
from urma.adapt.data.labelled import Example
from urma.data.images import Frame

_EVEN = 20  # with this many labelled frames, half of the crops are theirs
_MOST_SHARE = 0.7  # of the crops, unless they are more than that of the frames


@dataclass(frozen=True)
class _MixedFrames(Frames):
    examples: dict[int, Example] = field(default_factory=dict, compare=False)

    def read(self, number: int) -> Frame:
        return self.examples[number].frame if number in self.examples else super().read(number)


@dataclass(frozen=True)
class _MixedLabels:
    pseudo: LabelSource
    examples: dict[int, Example]
    pixels: dict[int, NDArray[np.int64]]

    def read(self, frame: int) -> NDArray[Any]:
        return self.examples[frame].labels if frame in self.examples else self.pseudo.read(frame)


def mixed(
    frames: Frames, numbers: Sequence[int], labels: LabelSource, examples: Sequence[Example]
) -> tuple[Frames, list[int], LabelSource]:
    """The examples take the numbers after the frames', each as many as give it its share of the crops."""
    classes, share = len(labels.pixels[numbers[0]]), share_of_crops(examples)
    repeats = max(1, round(share / (1 - share) * len(numbers) / max(1, len(examples))))
    suited = [each.suiting(frames) for each in examples]
    added = dict(enumerate(suited * repeats, len(frames)))
    pixels = {**labels.pixels, **{number: each.pixels[:classes] for number, each in added.items()}}
    joined = _MixedFrames(frames.paths, frames.size, frames.resize, frames.ignore, added)
    return joined, [*numbers, *added], _MixedLabels(labels, added, pixels)


def share_of_crops(examples: Sequence[Example]) -> float:
    """Far more than their share of the frames. A few strokes count for about a third of a frame."""
    count = sum(each.coverage**0.25 for each in examples)
    return min(_MOST_SHARE, count / (count + _EVEN))
