import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support import tiny
from urma.data.images import Size
from urma.export import export, tail
from urma.export.sessions import open_session
from urma.export.tail import with_cheap_tail
from urma.runtime.info import ModelInfo


def upsampler(size, target, **attributes):
    """A graph whose scores are every other pixel's colours, resized."""
    nodes = [
        helper.make_node("Cast", ["image"], ["floats"], "cast", to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["floats"], ["planes"], "transpose", perm=[0, 3, 1, 2]),
        helper.make_node("AveragePool", ["planes"], ["coarse"], "pool", kernel_shape=[1, 1], strides=[2, 2]),
        helper.make_node(
            "Resize", ["coarse", *[""] * (1 + (target.dtype == int)), "to"], ["fine"], "up", **attributes
        ),
        helper.make_node("ArgMax", ["fine"], ["labels"], "argmax", axis=1, keepdims=0),
    ]
    image = helper.make_tensor_value_info("image", TensorProto.UINT8, [2, size.height, size.width, 3])
    outputs = [
        helper.make_tensor_value_info("labels", TensorProto.INT64, None),
        helper.make_tensor_value_info("fine", TensorProto.FLOAT, None),
    ]
    graph = helper.make_graph(nodes, "tail", [image], outputs, [numpy_helper.from_array(target, "to")])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])
    return onnx.shape_inference.infer_shapes(model)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("corners", ["half_pixel", "pytorch_half_pixel", "align_corners"])
@pytest.mark.parametrize(
    "target", [np.array([2, 3, 23, 37]), np.float32([1, 1, 2, 3])], ids=["size", "scale"]
)
def test_matrix_products_give_the_scores_of_the_resize(mode, corners, target):
    size = Size(37, 23)
    plain = upsampler(size, target, mode=mode, coordinate_transformation_mode=corners)
    cheap = with_cheap_tail(plain, ModelInfo(size=size, batch=2))
    assert [node.op_type for node in cheap.graph.node[-3:]] == ["MatMul", "MatMul", "ArgMax"]
    feed = {"image": np.random.default_rng(0).integers(0, 256, (2, 23, 37, 3), np.uint8)}
    (_, before), (_, after) = (open_session(graph).run(None, feed) for graph in (plain, cheap))
    np.testing.assert_allclose(after, before, atol=1e-3)


@pytest.mark.parametrize(("height", "bands"), [(23, 8), (3, 3)])
def test_bands_give_the_labels_of_the_whole(height, bands, monkeypatch):
    size, info = Size(37, height), ModelInfo(size=Size(37, 23), batch=2)
    plain = upsampler(size, np.array([2, 3, height, 37]), mode="linear")
    monkeypatch.setattr(tail, "BAND_BYTES", 100)
    whole = with_cheap_tail(plain, info)
    plain.graph.value_info.append(plain.graph.output.pop())  # nothing else needs the scores now
    banded = with_cheap_tail(plain, info)
    counts = [[node.op_type for node in one.graph.node].count("ArgMax") for one in (whole, banded)]
    assert counts == [1, bands]
    feed = {"image": np.random.default_rng(0).integers(0, 256, (2, height, 37, 3), np.uint8)}
    (before, scores), (after,) = (open_session(graph).run(None, feed) for graph in (whole, banded))
    chosen = [np.take_along_axis(scores, labels[:, np.newaxis], 1) for labels in (before, after)]
    np.testing.assert_allclose(*chosen, atol=1e-3)


@pytest.mark.parametrize("options", [{"batch_size": "dynamic"}, {"camera": "80x60", "int8": True}])
def test_an_export_in_bands_passes_its_checks_and_builds_an_engine(options, tmp_path, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setattr(tail, "BAND_BYTES", 100)
    exported = export(tiny.adapted_run(tmp_path), **options)
    assert exported.no_engine is None
    nodes = onnx.load(exported.folder / "model.onnx").graph.node
    assert [node.op_type for node in nodes].count("ArgMax") == tail.MAX_BANDS


@pytest.mark.parametrize(
    ("size", "attributes"),
    [
        (Size(32, 32), {"mode": "nearest"}),
        (Size(32, 32), {"mode": "linear", "antialias": 1}),
        (Size(1024, 1024), {"mode": "linear"}),
    ],
)
def test_resize_stays_where_products_would_be_wrong_or_slower(size, attributes):
    plain = upsampler(size, np.array([2, 3, size.height, size.width]), **attributes)
    assert with_cheap_tail(plain, ModelInfo(size=size, batch=2)) is plain
