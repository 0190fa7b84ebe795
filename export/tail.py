"""A cheap tail: the last upsampling as two matrix products.

A Resize is linear and treats rows and columns apart, so it equals `rows @ scores @ columns`. CPU back ends
run that several times faster than their own Resize, and in the layout that their ArgMax is quick in.
The scores are made and ranked a band of rows at a time, so that they never leave the processor's cache.
"""

import itertools
import math
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from urma.export.nodes import constant, insert_before, operands, shape
from urma.export.sessions import open_session
from urma.runtime.info import INPUT, ModelInfo

MAX_PRODUCTS = 256  # for each score. They grow with the frame, whereas a Resize costs the same at any size
BAND_BYTES = 2**20
MAX_BANDS = 8  # each reads all the coarse rows again


def with_cheap_tail(model: onnx.ModelProto, info: ModelInfo) -> onnx.ModelProto:
    """The graph with the Resize before its ArgMax rewritten, or as it was where that would not pay."""
    edited = ir.from_proto(model)
    graph = edited.graph
    argmax = next(node for node in reversed(graph) if node.op_type == "ArgMax")
    (fine,) = operands(argmax)
    resize = fine.producer()
    if not (resize is not None and _separable(resize) and _pays(model, operands(resize)[0], info)):
        return model
    rows, columns = _weights(graph, resize, axis=2), _weights(graph, resize, axis=3)
    wide = insert_before(resize, "MatMul", [resize.inputs[0], columns], "tail.wide")
    if len(edges := _band_edges(fine)) > 2:
        (labels,) = argmax.outputs
        bands = [_band(graph, argmax, rows, wide, *span) for span in itertools.pairwise(edges)]
        joined = insert_before(argmax, "Concat", bands, str(labels.name), axis=-2)
        ir.convenience.replace_nodes_and_values(graph, argmax, [argmax], [], [labels], [joined])
    else:
        product = insert_before(resize, "MatMul", [rows, wide], str(fine.name))
        ir.convenience.replace_nodes_and_values(graph, resize, [resize], [], [fine], [product])
    RemoveUnusedNodesPass()(edited)
    return ir.to_proto(edited)


def _separable(node: ir.Node) -> bool:
    return (
        node.op_type == "Resize"
        and node.attributes.get_string("mode") in ("linear", "cubic")
        and not node.attributes.get_int("antialias")
        and "axes" not in node.attributes
        and len(shape(operands(node)[0])) == 4
    )


def _pays(model: onnx.ModelProto, coarse: ir.Value, info: ModelInfo) -> bool:
    """Judged at the largest size, from the shape of the coarse scores at the usual one."""
    sides = shape(coarse)
    if None in sides:
        probed = onnx.ModelProto()
        probed.CopyFrom(model)
        probed.graph.output.add().name = str(coarse.name)
        blank = np.zeros(info.input_shape(frames=1), info.pixels.dtype)
        sides = open_session(probed).run([coarse.name], {INPUT: blank})[0].shape
    _, usual, largest = info.size_range
    height = (sides[2] or 0) * largest.height / usual.height
    width = (sides[3] or 0) * largest.width / usual.width
    return height + width * height / largest.height <= MAX_PRODUCTS


def _band_edges(fine: ir.Value) -> list[int]:
    """No bands where the size varies, or where another output needs the scores whole."""
    sides = [side or 1 for axis, side in enumerate(shape(fine)) if side or not axis]  # a free batch is 1
    if len(sides) < 4 or len(fine.consumers()) > 1 or fine.is_graph_output():
        return []
    count = min(MAX_BANDS, sides[2], math.ceil(4 * math.prod(sides) / BAND_BYTES))
    return [sides[2] * band // count for band in range(count + 1)]


def _band(graph: ir.Graph, argmax: ir.Node, rows: ir.Value, wide: ir.Value, top: int, end: int) -> ir.Value:
    name, add = f"tail.band{top}", partial(insert_before, argmax)
    span = (_integers(graph, value) for value in (top, end, 0))  # TensorRT needs the axis spelt out
    weights = add("Slice", [rows, *span], f"{name}.rows")
    scores = add("MatMul", [weights, wide], f"{name}.scores")
    return add("ArgMax", [scores], f"{name}.labels", **argmax.attributes)


def _integers(graph: ir.Graph, *values: int) -> ir.Value:
    return constant(graph, f"tail.{list(values)}", np.array(values, np.int64))


def _weights(graph: ir.Graph, resize: ir.Node, axis: int) -> ir.Value:
    """The matrix for one axis: the same Resize of an identity matrix, so no convention is written twice.

    Where sizes are fixed, a back end works it out once, as it loads the file.
    """
    name = f"tail.{'rows' if axis == 2 else 'columns'}"
    add, number = partial(insert_before, resize), partial(_integers, graph)
    side = add("Shape", [resize.inputs[0]], f"{name}.side", start=axis, end=axis + 1)
    zero, one = constant(graph, "tail.zero", np.int64(0)), constant(graph, "tail.one", np.int64(1))
    count = add("Squeeze", [side, number(0)], f"{name}.count")
    places = add("Range", [zero, count, one], f"{name}.places")
    down = add("Reshape", [places, number(1, 1, -1, 1)], f"{name}.down")
    diagonal = add("Equal", [down, places], f"{name}.diagonal")
    identity = add("Cast", [diagonal], f"{name}.identity", to=int(ir.DataType.FLOAT))
    by_size = len(resize.inputs) == 4
    target = add("Gather", [resize.inputs[-1], number(axis)], f"{name}.target")
    unit = number(1) if by_size else constant(graph, "tail.unit", np.ones(1, np.float32))
    other = side if by_size else unit
    sides = [target, other] if axis == 2 else [other, target]
    targets = add("Concat", [unit, unit, *sides], f"{name}.targets", axis=0)
    inputs = [identity, None, None, targets] if by_size else [identity, None, targets]
    resized = add("Resize", inputs, f"{name}.resized", **resize.attributes)
    return add("Squeeze", [resized, number(0, 1)], name)
