"""The fp16 graph: every node in half precision, except those whose numbers do not fit it.

Precision is written into the graph as casts, because a strongly typed TensorRT network takes it from there.

ONNX Runtime's convert_float_to_float16 (1.32) fails our tests. It casts to fp16 and back between two nodes
that stay in fp32, so what they pass overflows: 33% of labels were right. Its remove_cascaded_cast_nodes cures
that, but also drops a network's own cast to integers and back: 65% were right.
"""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxscript import optimizer

from urma.data.images import Frame
from urma.export.ranges import Ranges, float_tensors
from urma.runtime.info import INPUT

MARGIN = 4  # room for frames unlike those measured, and for partial sums
LARGEST = float(np.finfo(np.float16).max) / MARGIN
SMALLEST = float(np.finfo(np.float16).smallest_normal)

# These sum or square many values on the way to a small result, so no tensor's range shows their risk.
_NORMALISING = "Mul", "Sub", "Div", "Transpose", "Slice", "Gather"
_HIDDEN_SUMS = frozenset(
    {
        "GlobalAveragePool",
        "GroupNormalization",
        "InstanceNormalization",
        "LayerNormalization",
        "LpNormalization",
        "ReduceL2",
        "ReduceMean",
    }
)


def with_harsh_light(frames: Iterable[Frame]) -> Iterator[Frame]:
    """The frames, and the first also overexposed and at full contrast, as a camera will see one day."""
    for index, frame in enumerate(frames):
        yield frame
        if not index:
            top = 255 if frame.dtype == np.uint8 else 1
            yield np.minimum(frame * (top / max(top / 255, np.percentile(frame, 30))), top).astype(
                frame.dtype
            )
            yield ((frame > frame.mean()) * top).astype(frame.dtype)


def nodes_at_risk(model: onnx.ModelProto, ranges: Ranges) -> dict[str, str]:
    """The names of the nodes that must stay in fp32, each with the reason."""
    risks = {}
    for node in model.graph.node:
        peaks = [np.abs(ranges[name]).max() for name in (*node.input, *node.output) if name in ranges]
        if large := [peak for peak in peaks if not peak <= LARGEST]:
            risks[node.name] = f"reaches {max(large):.3g}"
        elif small := [peak for peak in peaks if 0 < peak < SMALLEST]:
            risks[node.name] = f"has a tensor no larger than {min(small):.3g}"
        elif peaks and node.op_type in _HIDDEN_SUMS:
            risks[node.name] = "sums many values"
    return risks | dict.fromkeys(_normalising(model), "normalises frames of more than 8 bits")


def _normalising(model: onnx.ModelProto) -> Iterator[str]:
    """The nodes that come first, where the input is floats. fp16 would keep only 11 bits of those."""
    fed = {value.name for value in model.graph.input if value.type.tensor_type.elem_type == TensorProto.FLOAT}
    for node in model.graph.node:
        if node.op_type in _NORMALISING and fed & {*node.input} and INPUT in fed:
            fed.update(node.output)
            yield node.name


def to_fp16(model: onnx.ModelProto, keep: Collection[str]) -> onnx.ModelProto:
    """A copy in fp16, but for the nodes named in `keep`. Inputs and outputs keep their types.

    Every float tensor `x` gets a twin `x.fp16`, one being a cast of the other. Each node takes the one
    that it needs, and whatever nobody takes is then removed.
    """
    floats = float_tensors(model)
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    half = onnx.ModelProto()
    half.CopyFrom(model)
    graph = half.graph
    del graph.node[:]
    graph.node.extend(_cast(value.name, down=True) for value in graph.input if value.name in floats)
    with np.errstate(over="ignore"):  # the twin of a weight at risk is not taken
        graph.initializer.extend(
            numpy_helper.from_array(numpy_helper.to_array(weight).astype(np.float16), _twin(weight.name))
            for weight in model.graph.initializer
            if weight.name in floats
        )
    for original in model.graph.node:
        node = graph.node.add()
        node.CopyFrom(original)
        if node.name not in keep:
            _lower(node, floats, opset)
        for name, written in zip(original.output, node.output, strict=True):
            if name in floats:
                graph.node.append(_cast(name, down=written == name))
    optimizer.remove_unused_nodes(half)
    return half


def _lower(node: onnx.NodeProto, floats: set[str], opset: int) -> None:
    """Point a node at the fp16 twins, as far as its operator's type rules allow."""
    if node.domain or node.op_type == "Cast" or any(attribute.HasField("g") for attribute in node.attribute):
        return
    schema = onnx.defs.get_schema(node.op_type, opset)
    if any(kind.startswith("seq(") for formal in (*schema.inputs, *schema.outputs) for kind in formal.types):
        return
    lowered = set()
    for index, name in enumerate(node.input):
        formal = schema.inputs[min(index, len(schema.inputs) - 1)]
        if name in floats and "tensor(float16)" in formal.types and formal.name != "roi":
            node.input[index] = _twin(name)
            lowered.add(formal.type_str)
    for index, name in enumerate(node.output):
        if name in floats and schema.outputs[min(index, len(schema.outputs) - 1)].type_str in lowered:
            node.output[index] = _twin(name)


def _twin(name: str) -> str:
    return f"{name}.fp16"


def _cast(name: str, *, down: bool) -> onnx.NodeProto:
    if down:
        return helper.make_node("Cast", [name], [_twin(name)], f"{name}/ToFp16", to=TensorProto.FLOAT16)
    return helper.make_node("Cast", [_twin(name)], [name], f"{name}/ToFp32", to=TensorProto.FLOAT)
