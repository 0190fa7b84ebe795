"""The range of every weight and activation in an fp32 graph, measured on real frames."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from urma.data.images import Frame
from urma.export.sessions import batches, check_device, open_session
from urma.runtime.info import INPUT

Ranges = dict[str, tuple[float, float]]  # a tensor's name: its lowest and highest value, widened to hold 0


class Calibration(NamedTuple):
    ranges: Ranges  # of activations, as on a typical frame
    means: dict[str, NDArray[np.float64]]  # of each channel, for the tensors that convolutions read


def float_tensors(model: onnx.ModelProto) -> set[str]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = [*graph.input, *graph.value_info, *graph.output]
    return {value.name for value in values if value.type.tensor_type.elem_type == TensorProto.FLOAT} | {
        weight.name for weight in graph.initializer if weight.data_type == TensorProto.FLOAT
    }


def measure_ranges(model: onnx.ModelProto, frames: Iterable[Frame]) -> Ranges:
    """The extremes over all the frames."""
    ranges = {
        name: (float(found["Min"].min(initial=0)), float(found["Max"].max(initial=0)))
        for name, found in _statistics(model, frames).items()
    }
    for weight in model.graph.initializer:
        if weight.data_type == TensorProto.FLOAT:
            values = numpy_helper.to_array(weight)
            ranges[weight.name] = float(values.min(initial=0)), float(values.max(initial=0))
    return ranges


def calibrate(model: onnx.ModelProto, frames: Iterable[Frame]) -> Calibration:
    """Ranges are the means of each batch's extremes, since one outlier would coarsen every step of INT8."""
    statistics = _statistics(model, frames)
    ranges = {
        name: (float(np.minimum(found["Min"].mean(), 0)), float(np.maximum(found["Max"].mean(), 0)))
        for name, found in statistics.items()
    }
    means = {name: found["Mean"].mean(0) for name, found in statistics.items() if "Mean" in found}
    return Calibration(ranges, means)


def _statistics(model: onnx.ModelProto, frames: Iterable[Frame]) -> dict[str, dict[str, NDArray[Any]]]:
    """For each activation and reduction, a row for each batch."""
    probed, probes = _with_probes(model)
    session = open_session(probed, check_device(), optimise=False)
    names = [f"{name}.{kind}" for name, kind in probes]
    batch = model.graph.input[0].type.tensor_type.shape.dim[0].dim_value or 1
    rows = [session.run(names, {INPUT: images}) for images in batches(frames, batch)]
    statistics: dict[str, dict[str, NDArray[Any]]] = {}
    for (name, kind), column in zip(probes, zip(*rows, strict=True), strict=True):
        statistics.setdefault(name, {})[kind] = np.array(column, np.float64)
    return statistics


def _with_probes(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[tuple[str, str]]]:
    """Each activation is reduced to a few numbers inside the graph, so none outlives its use."""
    floats = float_tensors(model)
    planar = {weight.name for weight in model.graph.initializer if len(weight.dims) == 4}
    convolved = {
        node.input[0] for node in model.graph.node if node.op_type == "Conv" and node.input[1] in planar
    }
    probed, probes = onnx.ModelProto(), []
    probed.CopyFrom(model)
    del probed.graph.node[:]
    probed.graph.initializer.append(numpy_helper.from_array(np.array([0, 2, 3], np.int64), "probe.axes"))
    for node in model.graph.node:
        probed.graph.node.append(node)
        for name in filter(floats.__contains__, node.output):
            for kind in ("Min", "Max", "Mean") if name in convolved else ("Min", "Max"):
                inputs = [name, "probe.axes"] if kind == "Mean" else [name]
                probed.graph.node.append(
                    helper.make_node(f"Reduce{kind}", inputs, [f"{name}.{kind}"], keepdims=0)
                )
                probed.graph.output.append(
                    helper.make_tensor_value_info(f"{name}.{kind}", TensorProto.FLOAT, None)
                )
                probes.append((name, kind))
    return probed, probes
