"""Export's check of a bare file's engine. It is tested here, beside the stand-in for a GPU."""

import onnx
import pytest

from urma.errors import CheckError
from urma.export.engine_check import check_engine


def test_an_engine_is_held_against_its_onnx_file(model, engine, tmp_path):
    assert "100.0% of its labels" in check_engine(engine, model)
    graph = onnx.load(model)
    next(node for node in graph.graph.node if node.op_type == "ArgMax").op_type = "ArgMin"
    onnx.save(graph, tmp_path / "other.onnx")
    with pytest.raises(CheckError, match="not kept"):
        check_engine(engine, tmp_path / "other.onnx")
