"""Which of an ONNX file's outputs segment the frame, and what they hold. A trial run tells."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from urma.adapt.models.detectors import semantic_maps
from urma.adapt.models.onnx_graph import Graph, read_proto
from urma.adapt.models.outputs import USUAL, activation_in
from urma.adapt.models.vendor_metadata import check_task
from urma.data.classes import MAX_CLASSES
from urma.data.images import Size
from urma.errors import InputError, first_line, listing, suggestion

_TRIALS = Size(192, 128), Size(384, 256), Size(448, 224), Size(321, 193), Size(512, 512)
_SKEW = 1.4  # the most that a map's shape may differ from the frame's, as strides round it


class Output(NamedTuple):
    name: str
    channels: int | None  # None for labels
    channels_last: bool
    activation: str
    pixels: int  # in its map
    size: Size  # of the frame that it was tried on

    @property
    def kind(self) -> str:
        if self.channels is None:
            return "labels"
        return "logits" if self.activation == "none" else "probabilities"

    def maps(self, values: Tensor) -> Tensor:
        """N×C×h×w floats. Labels have one channel."""
        return _maps(values, self.channels_last)


def segmentations(graph: Graph, size: Size | None = None, named: bool = False) -> list[Output]:
    """The likeliest first: scores before labels, then by name, the finest, and the file's own order.

    Unless the user has `named` an output, one that looks like a part of a detector's result is left out.
    """
    check_task(graph.metadata, graph.path)
    size, values = _trial(graph, size)
    found = [_read(name, each, size) for name, each in zip(graph.outputs, values, strict=True)]
    if not named:
        maps = {each.name: each.maps(value) for each, value in zip(found, values, strict=True) if each}
        kept = semantic_maps(maps, dict(zip(graph.outputs, values, strict=True)), size, graph.path)
        found = [each for each in found if each and each.name in kept]
    if not any(found):
        given = (f"{name} ({[*each.shape]})" for name, each in zip(graph.outputs, values, strict=True))
        raise InputError(
            f"{graph.path} does not segment: for a {size} frame it gives {listing(given) or 'no tensor'}. "
            f"urma needs a map of labels, or of finite scores for up to {MAX_CLASSES} classes."
        )
    return sorted(filter(None, found), key=_order)


def _order(output: Output) -> tuple[int, ...]:
    rank = {1: 2, None: 1}.get(output.channels, 0)
    return rank, output.name not in USUAL, "aux" in output.name.lower(), -output.pixels


def equals(graph: Graph, output: Output, found: list[Output]) -> list[Output]:
    """The outputs that neither name nor shape tells from this one, but for other forms of the same scores.

    An auxiliary head branches off early, so the one with the most weights behind it comes first.
    """
    alike = [each for each in found if (_order(each), each.channels) == (_order(output), output.channels)]
    if len(alike) < 2:
        return alike
    proto = read_proto(graph.path).graph
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in proto.initializer if len(tensor.dims) > 1}
    behind = {name: frozenset([name]) for name in sizes}
    for node in proto.node:
        weights = frozenset().union(*(behind.get(name, ()) for name in node.input))
        behind |= dict.fromkeys(node.output, weights)
    distinct: dict[frozenset[str], Output] = {}
    for each in alike:
        distinct.setdefault(behind[each.name], each)
    return sorted(distinct.values(), key=lambda each: -sum(sizes[name] for name in behind[each.name]))


def choose(graph: Graph, found: list[Output], key: str | int | None, widths: Sequence[int]) -> Output:
    """The one that a model file names, or else the likeliest that suits its classes."""
    if key is None:
        return next((each for each in found if each.channels in (*widths, None)), found[0])
    places = range(-len(graph.outputs), len(graph.outputs))
    name, named = graph.outputs[int(key)] if key in places else key, {each.name: each for each in found}
    if name not in named:
        raise InputError(f"{graph.path} has no segmentation as output {key!r}. {suggestion(str(key), named)}")
    return named[str(name)]


def _trial(graph: Graph, asked: Size | None) -> tuple[Size, list[Tensor]]:
    failures = []
    for size in dict.fromkeys(map(graph.size_for, [asked] if asked else _TRIALS)):
        noise = torch.rand(1, 3, size.height, size.width, generator=torch.Generator().manual_seed(0))
        try:
            return size, graph.run(noise * (255 if graph.dtype == "uint8" else 1), graph.outputs)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            failures.append(f"{graph.path} fails on a {size} frame. {first_line(error)}.")
    raise InputError(
        f"{failures[0]} Give a size that it takes, as 'size' in the model file or init's --size."
    )


def _read(name: str, values: Tensor, size: Size) -> Output | None:
    if values.ndim not in (3, 4) or not values.numel():
        return None

    def skew(last: bool) -> float:
        height, width = values.shape[1:3] if last else values.shape[-2:]
        return (
            abs(math.log(width * size.height / height / size.width)) if min(height, width) > 1 else math.inf
        )

    last = values.ndim == 4 and skew(True) < skew(False)
    maps = _maps(values, last)
    channels, pixels = maps.shape[1], maps[0, 0].numel()
    if skew(last) > math.log(_SKEW) or channels > MAX_CLASSES + 1 or not maps.isfinite().all():
        return None
    if channels == 1 and maps.equal(maps.round()):
        return Output(name, None, last, "none", pixels, size)
    if not values.is_floating_point():
        return None
    return Output(name, channels, last, activation_in(maps), pixels, size)


def _maps(values: Tensor, channels_last: bool) -> Tensor:
    return (
        values[:, None] if values.ndim == 3 else values.movedim(3, 1) if channels_last else values
    ).float()
