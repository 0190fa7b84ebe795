"""The two INT8 graphs, as QuantizeLinear and DequantizeLinear pairs around an fp32 graph's layers.

A back end turns a layer into integer arithmetic where it finds the pairs that it expects, and CPU back ends
expect other pairs than TensorRT does.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from urma.export.fp16 import to_fp16
from urma.export.nodes import constant, insert_before, named_node, operands, shape
from urma.export.ranges import Calibration, Ranges

_WEIGHTED = "Conv", "Gemm", "MatMul"
_FP16_PAIRS_OPSET = 19  # the first in which QuantizeLinear takes fp16
_LARGEST_BIAS = 2**30  # leaves half of an int32 for the sum of products


@dataclass(frozen=True)
class Form:
    weight_limit: int
    for_tensorrt: bool


# Without VNNI, x86 adds two uint8 × int8 products in 16 bits. 2 × 255 × 64 fits, and 2 × 255 × 65 does not.
CPU = Form(weight_limit=64, for_tensorrt=False)
TENSORRT = Form(weight_limit=127, for_tensorrt=True)


def quantisable(model: onnx.ModelProto, ranges: Ranges) -> list[onnx.NodeProto]:
    """The layers that have weights, and the residual additions between convolutions, in the graph's order."""

    def varies(value: ir.Value) -> bool:
        return value.name in ranges and bool(np.isfinite(ranges[value.name]).all())

    found = set()
    upstream: set[ir.Value] = set()  # of some layer. An addition that is not lies among the scores
    for node in reversed(ir.from_proto(model).graph):
        inputs, feeds = operands(node), not upstream.isdisjoint(node.outputs)
        if node.op_type in _WEIGHTED and varies(inputs[0]) and varies(node.outputs[0]):
            if all(value.is_initializer() for value in inputs[1:]) and _axis(node) >= 0:
                found.add(node.name)
                feeds = True
        elif node.op_type == "Add" and feeds and all(map(varies, (*inputs, *node.outputs))):
            shapes = set(map(shape, inputs))
            if len(shapes) == 1 and any(map(_is_convolved, inputs)):
                found.add(node.name)
        if feeds:
            upstream.update(inputs)
    return [node for node in model.graph.node if node.name in found]


def to_int8(
    model: onnx.ModelProto, calibration: Calibration, form: Form, layers: Collection[str]
) -> onnx.ModelProto:
    """A copy in which the named layers, all of them `quantisable`, work in INT8."""
    edited, ranges = ir.from_proto(model), calibration.ranges
    graph = edited.graph
    read = {node: _rounded_inputs(node, form) for node in graph if node.name in layers}
    spans = {value: ranges[str(value.name)] for values in read.values() for value in values}
    written = set() if form.for_tensorrt else _rounded_outputs(graph, read, ranges, spans)
    grids = {value: _grid(span, form) for value, span in spans.items()}
    rounded: dict[ir.Value | None, ir.Value] = {}
    for node in list(graph):
        takes = {*written, *read.get(node, ())}
        inputs = [rounded[value] if value in takes else value for value in node.inputs]
        if node in read and node.op_type in _WEIGHTED:
            inputs[1:] = _parameters(graph, node, grids[operands(node)[0]][0], calibration, form)
        elif node.op_type in ("Sub", "Div") and not form.for_tensorrt:
            inputs[1] = _along_rows(graph, node) or inputs[1]
        elif node.op_type == "Add" and not form.for_tensorrt:
            inputs[1] = _full_rank_bias(graph, node, layers) or inputs[1]
        node.resize_inputs(len(inputs))
        for index, value in enumerate(inputs):
            node.replace_input_with(index, value)
        for output in filter(grids.__contains__, node.outputs):
            rounded[output] = _pair(graph, node, output, *grids[output])
    RemoveUnusedNodesPass()(edited)
    return ir.to_proto(edited)


def with_rest_in_fp16(model: onnx.ModelProto, at_risk: Collection[str]) -> onnx.ModelProto:
    """TensorRT's INT8 graph with fp16 around its integer layers, except in the nodes `at_risk`.

    A strongly typed network runs what is not quantised at the graph's own type. A cast between a pair and its
    layer would keep that layer out of INT8, so the two have one type.
    """
    edited, keep = ir.from_proto(model), set(at_risk)
    groups = []
    for node in edited.graph:
        if node.op_type == "DequantizeLinear":
            members = node, operands(node)[0].producer(), *node.outputs[0].consumers()
            groups.append({str(member.name) for member in members if member is not None})
    while split := [group for group in groups if group & keep and group - keep]:
        keep.update(*split)
    edited.opset_imports[""] = _FP16_PAIRS_OPSET
    return to_fp16(ir.to_proto(edited), keep)


def _pair(
    graph: ir.Graph, node: ir.Node, value: ir.Value, scale: np.float32, zero: np.integer[Any]
) -> ir.Value:
    """Quantise and dequantise one of a node's outputs, straight after it."""
    grid = constant(graph, f"{value.name}.scale", scale), constant(graph, f"{value.name}.zero", zero)
    quantise = named_node("QuantizeLinear", [value, *grid], f"{value.name}.int8")
    dequantise = named_node("DequantizeLinear", [*quantise.outputs, *grid], f"{value.name}.rounded")
    node.append([quantise, dequantise])
    return dequantise.outputs[0]


def _is_convolved(value: ir.Value) -> bool:
    source = value.producer()
    return source is not None and source.op_type == "Conv"


def _array(weight: ir.Value) -> NDArray[Any]:
    assert weight.const_value is not None
    return weight.const_value.numpy()


def _rounded_inputs(node: ir.Node, form: Form) -> list[ir.Value]:
    inputs = operands(node)
    if node.op_type != "Add":
        return inputs[:1]
    if form.for_tensorrt:  # it adds the shortcut inside the convolution, provided that no pair parts them
        inputs.remove(next(filter(_is_convolved, inputs)))
    return inputs


def _rounded_outputs(
    graph: ir.Graph, chosen: Iterable[ir.Node], ranges: Ranges, spans: dict[ir.Value, tuple[float, float]]
) -> set[ir.Value]:
    """A CPU's integer convolutions and additions write integers too. Adds their tensors to `spans`."""
    written = set()
    for node in chosen:
        if node.op_type in ("Conv", "Add"):
            value = node.outputs[0]
            if [reader.op_type for reader in value.consumers()] in (["Relu"], ["Clip"]):
                value = value.consumers()[0].outputs[0]  # the pair's own clamping then stands in for it
            spans[value] = ranges[str(value.name)]
            written.add(value)
    for node in graph:
        if node.op_type == "MaxPool" and node.inputs[0] in written:  # it picks values, so it keeps their grid
            spans[node.outputs[0]] = spans[operands(node)[0]]
            written.add(node.outputs[0])
    return written


def _along_rows(graph: ir.Graph, node: ir.Node) -> ir.Value | None:
    """Repeat a constant for each colour along a whole row.

    ONNX Runtime keeps an INT8 graph's channels last, and would normalise a frame three numbers at a time.
    """
    frame, colours = operands(node)
    sides = shape(frame)
    if colours.is_initializer() and shape(colours) == (1, 3, 1, 1) and sides and sides[-1]:
        return constant(graph, f"{node.name}.row", _array(colours).repeat(sides[-1], 3))
    return None


def _full_rank_bias(graph: ir.Graph, node: ir.Node, layers: Collection[str]) -> ir.Value | None:
    """With a flat bias, ONNX Runtime merges a linear layer over tokens into a Gemm that it runs in float."""
    product, bias = operands(node)
    source, rank = product.producer(), len(shape(product))
    linear = source is not None and source.op_type == "MatMul" and source.name in layers
    if linear and rank > 2 and bias.is_initializer() and len(shape(bias)) == 1:
        return constant(graph, f"{node.name}.bias", _array(bias).reshape(*[1] * (rank - 1), -1))
    return None


def _grid(span: tuple[float, float], form: Form) -> tuple[np.float32, np.integer[Any]]:
    """The step and the zero point that cover an activation's range."""
    low, high = span if span[1] - span[0] > 1e-20 else (0, 1)
    if form.for_tensorrt:
        return np.float32(_in_fp16(np.float32(max(-low, high) / 127))), np.int8(0)
    return np.float32((high - low) / 255), np.uint8(round(-255 * low / (high - low)))


def _in_fp16(steps: Any) -> Any:
    """The next steps up that fp16 holds exactly, so that the graph rounds alike in either precision."""
    with np.errstate(over="ignore"):
        half = steps.astype(np.float16)
    half = np.where(half < steps, np.nextafter(half, np.float16(np.inf)), half)
    return np.where(np.isfinite(half), half, steps).astype(np.float32)


def _axis(node: ir.Node) -> int:
    """Where a layer's weights have their output channels, or −1 if they are of no usual shape."""
    if node.op_type == "Conv":
        return 0
    if len(shape(operands(node)[1])) != 2:
        return -1
    return 0 if node.attributes.get_int("transB") else 1


def _parameters(
    graph: ir.Graph, node: ir.Node, input_scale: np.float32, calibration: Calibration, form: Form
) -> list[ir.Value]:
    """Write a layer's weights, with a step for each output channel, and its bias."""
    axis, (source, kernel, *biases) = _axis(node), operands(node)
    weights = np.moveaxis(_array(kernel), axis, 0)
    bias = _array(biases[0]) if biases else np.zeros(len(weights), np.float32)
    scales = np.maximum(np.abs(weights).reshape(len(weights), -1).max(1) / form.weight_limit, 1e-12)
    if bias.shape == scales.shape:
        scales = np.maximum(scales, np.abs(bias) / input_scale / _LARGEST_BIAS)
    if form.for_tensorrt:
        scales = _in_fp16(scales)
    step = scales.reshape(-1, *[1] * (weights.ndim - 1))
    steps = balanced_rounding(weights / step, form.weight_limit)
    if weights.ndim == 4 and source.name in calibration.means:
        bias = bias - _mean_shift(steps * step - weights, calibration.means[source.name])
        biases = [constant(graph, f"{node.name}.bias.fp32", bias)]
    if biases and bias.shape == scales.shape and not form.for_tensorrt:
        both = input_scale * scales
        biases = [_stored(graph, node, "bias", np.rint(bias / both).astype(np.int32), both, 0)]
    return [_stored(graph, node, "weight", np.moveaxis(steps, 0, axis), scales, axis), *biases]


def _mean_shift(errors: NDArray[np.float32], means: NDArray[np.float64]) -> NDArray[np.float32]:
    """How far a convolution's rounding errors move each output channel, on an average input."""
    by_group = means.reshape(-1, errors.shape[1])
    seen = by_group.repeat(len(errors) // len(by_group), 0)
    return (errors.sum((2, 3)) * seen).sum(1).astype(np.float32)


def _stored(
    graph: ir.Graph, node: ir.Node, role: str, steps: NDArray[Any], scales: NDArray[Any], axis: int
) -> ir.Value:
    name = f"{node.name}.{role}"
    parts = {"steps": steps, "scale": scales.astype(np.float32), "zero": np.zeros(len(scales), steps.dtype)}
    inputs = [constant(graph, f"{name}.{part}", value) for part, value in parts.items()]
    return insert_before(node, "DequantizeLinear", inputs, name, axis=axis)


def balanced_rounding(exact: NDArray[np.float32], limit: int) -> NDArray[np.int8]:
    """Round so that the errors of each kernel cancel, after Guo and others' SQuant (ICLR 2022).

    Neighbouring activations are alike, so a kernel passes on the sum of its errors. The weights nearest
    to a tie are rounded the other way until that sum is at most half a step.
    """
    kernels = exact.reshape(-1, int(np.prod(exact.shape[2:])))
    steps = np.rint(kernels)
    errors = kernels - steps
    owed = np.rint(errors.sum(1, keepdims=True))
    ranks = (-errors * np.sign(owed)).argsort(1, kind="stable").argsort(1)
    steps += np.sign(owed) * (ranks < np.abs(owed))
    return steps.clip(-limit, limit).astype(np.int8).reshape(exact.shape)
