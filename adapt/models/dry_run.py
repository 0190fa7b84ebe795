"""Before a run: settle what a model file leaves open, and find a size that the network takes."""

import math
from collections.abc import Callable
from dataclasses import replace

from urma.adapt.models import heads
from urma.adapt.models.model import Model, SizeError, check_runs, trying
from urma.adapt.models.outputs import activation_of, main_output
from urma.data.images import MAX_SIDE, Size
from urma.errors import InputError
from urma.system.progress import log

_STRIDES = 32, 64, 128, 14  # the last is DINOv2's patch
_SQUARES = 224, 256, 384, 512, 128, 64


def fit(model: Model, size: Size, *, exact: bool = True) -> Size:
    """Check the model at `size`, and fill in its head, output and activation.

    A network that refuses the size is tried at others. Unless `exact`, the first that works is returned.
    """
    settle = check_runs if model.file.is_onnx else _settle
    return at_some_size(lambda each: settle(model, each), size, model.size, exact=exact)


def at_some_size(run: Callable[[Size], None], size: Size, trained: Size | None, *, exact: bool) -> Size:
    try:
        run(size)
        return size
    except SizeError as refusal:
        for other in _other_sizes(size, trained):
            try:
                run(other)
            except SizeError:
                continue
            if exact:
                raise SizeError(f"{refusal} It runs at {other}: pass --size {other}.") from refusal.__cause__
            log.info(f"The network fails at {size}, so it works at {other}")
            return other
        raise SizeError(
            f"{refusal} If it takes one size only, pass that as --size. Otherwise check 'output' in the "
            "model file, and that forward() needs nothing but the frames."
        ) from refusal.__cause__


def _other_sizes(size: Size, trained: Size | None) -> list[Size]:
    def rounded(stride: int, more: int = 0) -> Size:
        return Size(*(stride * max(1, round(side / stride)) + more for side in size))

    square = 32 * math.ceil(math.sqrt(size.width * size.height) / 32)
    others = [
        *map(rounded, _STRIDES),
        rounded(8, 1),
        trained,
        *(Size(side, side) for side in (square, *_SQUARES)),
    ]
    return [other for other in dict.fromkeys(others) if other and other != size and max(other) <= MAX_SIDE]


def _settle(model: Model, size: Size) -> None:
    with trying(model, size):
        seen = heads.trace(model, size)
        model.file = replace(model.file, output=heads.find_output(model, seen))
        scores = main_output(seen.output, model.file.output)
    model.check_scores(scores)
    if not scores.requires_grad:
        raise InputError(
            f"No gradient passes through the network of {model.file.path}, so it cannot learn. "
            "Take no_grad() and detach() out of its forward method."
        )
    head = model.file.head or heads.find_head(model, seen)
    gives_scores = any(call.scores for call in seen.calls if call.name == head)
    if not gives_scores or not heads.feeds(head, scores, seen):
        fault = "plays no part in the network's output" if gives_scores else "gives no map of class scores"
        raise InputError(
            f"{model.file.path} has head = '{head}', which {fault}. {heads.candidates(scores, seen)}"
        )
    if not model.file.head:
        log.info(f"Taking '{head}' as the network's head")
    model.file, model.features_learn = (
        replace(model.file, head=head),
        heads.features_learn(head, scores, seen),
    )
    if model.file.activation is None and (activation := activation_of(scores)) != "none":
        model.file = replace(model.file, activation=activation)
    check_runs(model, size)
