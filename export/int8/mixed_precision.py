"""An INT8 graph that passes its check: the layers that stand in the way are left in floating point."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import onnx

from urma.errors import CheckError, InputError, listing
from urma.export.agreement import LIMITS, failed_classes, sum_of
from urma.export.int8.quantisation import Form, quantisable, to_int8, with_rest_in_fp16
from urma.export.int8.sensitivity import quantisation_error, rank_by_sensitivity, worst_frames
from urma.export.ranges import Calibration
from urma.export.verification import Comparison, Expected, compare, in_memory
from urma.runtime.info import ModelInfo
from urma.system.progress import log

_LIMITS = LIMITS["int8"]


def to_mixed_int8(
    model: onnx.ModelProto,
    calibration: Calibration,
    form: Form,
    expected: Expected,
    info: ModelInfo,
    name: str,
    at_risk: Collection[str] = (),
) -> tuple[onnx.ModelProto, dict[str, str], Comparison]:
    """The graph, the layers that it leaves out of INT8 with their reasons, and how it compares with torch.

    TensorRT's form has those in fp16, but for the nodes `at_risk`.
    """
    nodes = quantisable(model, calibration.ranges)
    layers, weighted = [node.name for node in nodes], {node.name for node in nodes if node.op_type != "Add"}
    if not weighted:
        raise InputError("The network has no convolution or linear layer to put in INT8. Leave out --int8.")

    def trial(chosen: Sequence[str], frames: Expected) -> tuple[onnx.ModelProto, Comparison]:
        graph = to_int8(model, calibration, form, set(chosen))
        if form.for_tensorrt:
            graph = with_rest_in_fp16(graph, at_risk)
        network = in_memory(graph, integers=not form.for_tensorrt)
        return graph, compare(network, frames, info, f"Checking {name}")

    def ranking(found: Comparison) -> Iterator[str]:
        frames, whole = expected.only(worst_frames(found.judged, _LIMITS)), sum_of(found.judged)
        return rank_by_sensitivity(
            layers, lambda group: quantisation_error(sum_of(trial(group, frames)[1].judged), whole, _LIMITS)
        )

    graph, found = trial(layers, expected)
    ranked = ranking(found)
    kept: dict[str, str] = {}
    while missed := found.shortfalls(info.names, _LIMITS):
        if not kept:
            log.info(f"Looking for the layers to leave out of INT8, since in {name} {'; '.join(missed)}")
        hurt = listing(itertools.compress(info.names, failed_classes(sum_of(found.judged), _LIMITS)))
        more = itertools.islice(ranked, max(1, len(kept) // 2))  # growing, so that the checks stay few
        kept |= dict.fromkeys(more, f"INT8 hurts {hurt or 'the whole frame'}")
        if weighted <= kept.keys():
            raise CheckError(
                f"{name} differs from torch even with hardly a layer in INT8: {'; '.join(missed)}. "
                "Nothing was written. The network needs more digits than INT8 has: export it without --int8."
            )
        graph, found = trial([layer for layer in layers if layer not in kept], expected)
    return graph, kept, found
