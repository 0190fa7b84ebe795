"""Before a run: settle what a model file leaves open, and find a size that the network takes."""

import math
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from urma.adapt.models import heads
from urma.adapt.models.model import Model, SizeError, check_runs, trying
from urma.adapt.models.onnx_network import OnnxNetwork
from urma.adapt.models.outputs import activation_in, activation_of, main_output
from urma.adapt.models.sigmoids import THRESHOLD
from urma.data.images import MAX_SIDE, Size
from urma.errors import InputError
from urma.system.progress import log

_STRIDES = 32, 64, 128, 14  # the last is DINOv2's patch
_SQUARES = 224, 256, 384, 512, 128, 64


def fit(model: Model, size: Size, *, exact: bool = True) -> Size:
    """Check the model at `size`, and fill in its head, output and activation.

    A network that refuses the size is tried at others. Unless `exact`, the first that works is returned.
    """
    settle = _settle if model.can_learn else _settle_onnx if model.file.is_onnx else _settle_program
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


def _settle_onnx(model: Model, size: Size) -> None:
    assert isinstance(model.network, OnnxNetwork)
    _settle_sigmoids(model, model.network.output.channels or 1, model.file.activation)
    check_runs(model, size)


def _settle_program(model: Model, size: Size) -> None:
    _, scores = _traced(model, size)
    if scores.ndim == 4 and scores.is_floating_point():
        model.file = replace(model.file, activation=model.file.activation or activation_in(scores))
        _settle_sigmoids(model, scores.shape[1], None)
    check_runs(model, size)


def _settle_sigmoids(model: Model, channels: int, activation: str | None) -> bool:
    """Whether the channels turn out to be a sigmoid each. A stored run reads them as it always has."""
    file = model.file
    found = (file.activation or activation) == "sigmoid" and channels > 1
    if found := found and file.thresholds is None and not file.is_kept:
        model.use_thresholds(THRESHOLD)
    return found


def _traced(model: Model, size: Size) -> tuple[heads.Trace, Tensor]:
    with trying(model, size):
        seen = heads.trace(model, size)
        model.file = replace(model.file, output=heads.find_output(model, seen))
        return seen, main_output(seen.output, model.file.output)


def _settle(model: Model, size: Size) -> None:
    seen, scores = _traced(model, size)
    if scores.ndim == 4 and _settle_sigmoids(model, scores.shape[1], activation_of(scores)):
        seen, scores = _traced(model, size)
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
