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
    numbers: Sequence[int],
    settings: Labelling,
    cache: Cache,
    student_frames: FrameStore | None = None,
) -> tuple[TargetStore, list[float]]:
    """Targets at the student's size, and a threshold for each class index. Soft targets have none."""
    student_frames = student_frames or frames
    size, ignore, send = student_frames.size, student_frames.ignore, frames.compute.send

    def ranked(batch: Sequence[int]) -> Tensor:
        probabilities = resized(teacher(batch, frames.pixels(batch)), size[::-1])
        return rank(probabilities, 2 if settings.soft or settings.relabel else 1)

    def add(batch: Sequence[int], planes: Tensor) -> None:
        planes[:, 0] = student_frames.blanked(planes[:, 0])
        targets.add(batch, planes)

    targets = TargetStore(frames.rows.like())
    rankings, counts = frames.rows.like(), torch.zeros((), dtype=torch.long, device=frames.compute.device)
    for batch, found in cache.each(frames.batches(numbers), ranked, "Labelling"):
        ranking = send(found)
        if settings.soft:
            add(batch, soft_targets(ranking[:, 0], probabilities_of(ranking) ** (settings.sharpness or 1)))
            continue
        counts = counts + histogram(ranking, IGNORE, ignore)
        for number, row in zip(batch, ranking, strict=True):
            rankings.add(number, row)
    if settings.soft:
        return targets, []
    thresholds = thresholds_of(counts, settings.share, settings.max_threshold)
    for batch in frames.batches(numbers):
        add(batch, hard_targets(assign(rankings.batch(batch), thresholds)))
    return targets, thresholds.tolist()


def no_labels(frames: FrameStore, numbers: Sequence[int]) -> TargetStore:
    """For a method whose losses need none."""
    targets = TargetStore(frames.rows.like())
    for number in numbers:
        targets.add([number], torch.full((1, 1, *frames.size[::-1]), IGNORE, dtype=torch.uint8))
    return targets
