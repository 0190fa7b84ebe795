"""Labels that people made."""

from collections.abc import Iterable, Sequence

import torch

from urma.adapt.data.frames import FrameStore
from urma.adapt.data.labelled import Example
from urma.adapt.data.sampler import Sample, samples_of
from urma.adapt.data.targets import TargetStore, hard_targets
from urma.data.images import Labels

_EVEN = 20  # with this many labelled frames, half of the crops are theirs
_MOST_SHARE = 0.7  # of the crops, unless they are more than that of the frames


def true_samples(frames: FrameStore, labels: Iterable[Labels], soft: bool = False) -> list[Sample]:
    """The store's frames, with labels at their size."""
    targets = TargetStore(frames.rows.like())
    for number, each in zip(frames.numbers, labels, strict=True):
        targets.add([number], hard_targets(torch.tensor(each)[None], soft))
    return samples_of(frames, targets)


def mixed_in(samples: list[Sample], examples: Sequence[Example], soft: bool) -> list[Sample]:
    """The pseudo-labelled samples, and each example as often as gives it its share of the crops."""
    if not examples:
        return samples
    like, share = samples[0].frames, share_of_crops(examples)
    suited = [each.suiting(like) for each in examples]
    frames = FrameStore.of((each.frame for each in suited), like.compute)
    repeats = max(1, round(share / (1 - share) * len(samples) / len(examples)))
    return samples + repeats * true_samples(frames, (each.labels for each in suited), soft)


def share_of_crops(examples: Sequence[Example]) -> float:
    """Far more than their share of the frames. A few strokes count for about a third of a frame."""
    count = sum(each.coverage**0.25 for each in examples)
    return min(_MOST_SHARE, count / (count + _EVEN))
