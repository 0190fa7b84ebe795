"""Small ONNX files that keep the exported model's contract, or break it in one chosen way."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper

from urma.data.images import Size
from urma.runtime import ModelInfo
from urma.runtime.backends.tensorrt.engine_record import EngineRecord, write_record
from urma.runtime.backends.tensorrt.library import logger
from urma.runtime.cuda.driver import Gpu

INFO = ModelInfo(
    names=("red", "green", "blue"),
    colours=((255, 0, 0), (0, 255, 0), (0, 0, 255)),
    size=Size(23, 17),
    precision="fp32",
    model="adapted",
    origin={"city": "Zürich"},
)
FULL = replace(
    INFO,
    min_size=Size(16, 16),
    max_size=Size(48, 40),
    batch=2,
    outputs=("labels", "confidence", "probabilities"),
)


def random_frame(seed=0, size=INFO.size):
    return np.random.default_rng(seed).integers(0, 256, (size.height, size.width, 3), dtype=np.uint8)


def brightest(frame):
    """What the graph computes: each pixel's brightest channel, and the first of them in a tie."""
    return frame.argmax(-1).astype(np.uint8)


def shares(frame):
    """The graph's C×H×W probabilities."""
    scores = frame + np.array([0.5, 0.25, 0])
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return np.moveaxis(powers / powers.sum(-1, keepdims=True), -1, -3)


def write_onnx(
    path, info=INFO, *, shape=None, names=("image", "labels"), types=("UINT8", "UINT8"), peak=False, axis=3
):
    """`info=None` leaves out the metadata, and `peak` adds a float output before the labels."""
    described = info or INFO
    sides = ("height", "width") if described.dynamic else described.size[::-1]
    shape = shape or ("batch" if described.dynamic_batch else described.batch, *sides, 3)
    source, result = (getattr(TensorProto, name) for name in types)
    nodes = [
        helper.make_node("Cast", [names[0]], ["pixels"], to=TensorProto.FLOAT),
        helper.make_node("Add", ["pixels", "tie_break"], ["scores"]),
        helper.make_node("ArgMax", ["scores"], ["indices"], axis=axis, keepdims=0),
        helper.make_node("Cast", ["indices"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Cast", ["floats"], [names[1]], to=result),
    ]
    outputs = [helper.make_tensor_value_info(names[1], result, shape[:axis] + shape[axis + 1 :])]
    if peak:
        nodes.append(helper.make_node("ReduceMax", ["pixels"], ["peak"], axes=[3], keepdims=0))
        outputs.insert(0, helper.make_tensor_value_info("peak", TensorProto.FLOAT, shape[:3]))
    nodes_of = {
        "probabilities": helper.make_node("Transpose", ["shares"], ["probabilities"], perm=[0, 3, 1, 2]),
        "confidence": helper.make_node("ReduceMax", ["shares"], ["confidence"], axes=[3], keepdims=0),
    }
    if optional := described.outputs[1:]:
        nodes += [helper.make_node("Softmax", ["scores"], ["shares"], axis=3), *map(nodes_of.get, optional)]
        shapes = {"confidence": shape[:3], "probabilities": (shape[0], 3, *shape[1:3])}
        outputs += [helper.make_tensor_value_info(name, TensorProto.FLOAT, shapes[name]) for name in optional]
    tie_break = helper.make_tensor("tie_break", TensorProto.FLOAT, [1, 1, 1, 1], [0])
    if shape[3] == 3:
        tie_break = helper.make_tensor("tie_break", TensorProto.FLOAT, [1, 1, 1, 3], [0.5, 0.25, 0])
    inputs = [helper.make_tensor_value_info(names[0], source, shape)]
    graph = helper.make_graph(nodes, "brightest", inputs, outputs, [tie_break])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    if info:
        helper.set_model_props(model, info.to_metadata())
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def write_real_engine(onnx_path, trt, gpu: Gpu | None, info=INFO):
    """An engine from the real builder, with its record."""
    builder = trt.Builder(logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger(trt))
    assert parser.parse(onnx_path.read_bytes()), parser.get_error(0)
    config = builder.create_builder_config()
    if info.dynamic or info.dynamic_batch:
        profile = builder.create_optimization_profile()
        profile.set_shape("image", *info.shape_range)
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    assert plan is not None, logger(trt).take_errors()
    path = onnx_path.with_suffix(".engine")
    path.write_bytes(bytes(plan))
    write_record(path, EngineRecord(builder=trt.__name__, version=trt.__version__, gpu=gpu, info=info))
    return path
