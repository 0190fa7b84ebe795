"""From a teacher's probabilities to a student's targets."""

from collections.abc import Sequence

import torch
from torch import Tensor

from urma.adapt.data.frames import FrameStore
from urma.adapt.data.targets import TargetStore, hard_targets, soft_targets
from urma.adapt.models.model import resized
from urma.adapt.settings import Labelling
from urma.adapt.state.cache import Cache
from urma.adapt.teachers import Teacher
from urma.adapt.teachers.thresholds import assign, histogram, probabilities_of, rank, thresholds_of
from urma.data.classes import IGNORE


def label_frames(
    teacher: Teacher,
    frames: FrameStore,
    student_frames: FrameStore,
    numbers: Sequence[int],
    classes: int,
    settings: Labelling,
    round_: int,
    cache: Cache,
) -> tuple[TargetStore, list[float]]:
    """Targets at the student's size, and each class's threshold. Soft targets have none."""
    size, ignore, send = student_frames.size, student_frames.ignore, frames.compute.send

    def ranked(batch: Sequence[int]) -> Tensor:
        probabilities = resized(teacher(batch, frames.pixels(batch)), size[::-1])
        return rank(probabilities, 2 if settings.soft or settings.relabel else 1)

    rankings, counts = frames.rows.like(), torch.zeros((), dtype=torch.long, device=frames.compute.device)
    for batch, found in cache.each(frames.batches(numbers), ranked, "Labelling"):
        counts = counts + histogram(found := send(found), classes, ignore)
        for number, row in zip(batch, found, strict=True):
            rankings.add(number, row)
    thresholds = thresholds_of(counts, settings.share_in(round_), settings.max_threshold)
    targets = TargetStore(frames.rows.like())
    for batch in frames.batches(numbers):
        ranking = rankings.batch(batch)
        planes = (
            soft_targets(ranking[:, 0], probabilities_of(ranking))
            if settings.soft
            else hard_targets(assign(ranking, thresholds))
        )
        planes[:, 0] = student_frames.blanked(planes[:, 0])
        targets.add(batch, planes)
    return targets, [] if settings.soft else thresholds.tolist()


def no_labels(frames: FrameStore, numbers: Sequence[int]) -> TargetStore:
    """For a method whose losses need none."""
    targets = TargetStore(frames.rows.like())
    for number in numbers:
        targets.add([number], torch.full((1, 1, *frames.size[::-1]), IGNORE, dtype=torch.uint8))
    return targets
