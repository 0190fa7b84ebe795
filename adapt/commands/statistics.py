"""A run's first move: BatchNorm's statistics go some way towards those of the frames."""

from collections.abc import Sequence

from torch import Tensor

from urma.adapt.commands.plan import Teaching
from urma.adapt.guard.batch_norm import choose_amount
from urma.adapt.guard.signs import SAMPLE
from urma.adapt.inference.batch_norm import measure_statistics, with_statistics
from urma.adapt.inference.predictor import Predictor
from urma.adapt.inference.reference import Features
from urma.adapt.settings import Labelling
from urma.adapt.state.cache import Cache
from urma.data.folders import spread


def move_statistics(
    teaching: Teaching, numbers: Sequence[int], settings: Labelling, judge: Features | None, cache: Cache
) -> tuple[Predictor, float]:
    """A copy of the model with its statistics moved, and how far. The `judge` helps to choose that."""
    source, frames = teaching.model, teaching.frames
    choosing, sample = settings.batch_norm == "choose", spread(numbers, SAMPLE)
    if judge and choosing:
        judge.keep(sample)

    def move() -> tuple[float, dict[str, Tensor]]:
        target, amount = measure_statistics(source, frames, numbers), settings.bn_amount
        if choosing:
            amount = choose_amount(source, target, frames, sample, judge(sample) if judge else None)
        buffers = with_statistics(source, target, amount).model.named_buffers()
        return amount, {name: values.cpu() for name, values in buffers}

    (amount, buffers), moved = cache.once("statistics", move), source.model.clone()
    for name, values in buffers.items():
        moved.get_buffer(name).copy_(values)
    return Predictor(moved, source.compute), amount
