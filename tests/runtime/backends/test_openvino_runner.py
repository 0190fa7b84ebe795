import importlib.util
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support.graphs import FULL, INFO, brightest, random_frame, write_onnx
from urma import UnavailableError, UsageError
from urma.runtime import Segmenter
from urma.system import hardware

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="openvino is not installed")


@pytest.fixture
def convolving(tmp_path):
    """A model whose probabilities show the arithmetic's rounding."""
    model = onnx.load(path := write_onnx(tmp_path / "m.onnx", replace(INFO, outputs=FULL.outputs)))
    weights = np.random.default_rng(0).normal(0, 0.003, (3, 3, 3, 3)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    model.graph.node[1].input[0] = "mixed"
    model.graph.node.insert(1, helper.make_node("Transpose", ["pixels"], ["planes"], perm=[0, 3, 1, 2]))
    model.graph.node.insert(2, helper.make_node("Conv", ["planes", "weights"], ["convolved"], pads=[1] * 4))
    model.graph.node.insert(3, helper.make_node("Transpose", ["convolved"], ["mixed"], perm=[0, 2, 3, 1]))
    onnx.save(model, path)
    return path


def gap_to_onnxruntime(path, precision):
    with (
        Segmenter(path, backend="onnxruntime", device="cpu") as reference,
        Segmenter(path, backend="openvino", precision=precision) as segmenter,
    ):
        [ours], [theirs] = (one.predict([random_frame()]) for one in (segmenter, reference))
        return segmenter.precision, np.abs(ours.probabilities - theirs.probabilities).max()


def test_an_fp32_file_is_computed_in_fp32(convolving):
    precision, gap = gap_to_onnxruntime(convolving, None)
    assert precision == "fp32" and gap < 1e-5


@pytest.mark.skipif(not hardware.has_bf16(), reason="this processor has no bf16")
def test_bf16_is_computed_and_named_when_it_is_asked_for(convolving):
    precision, gap = gap_to_onnxruntime(convolving, "bf16")
    assert precision == "bf16" and 1e-4 < gap < 0.05


def test_bf16_is_refused_where_the_processor_lacks_it_or_the_file_is_not_fp32(model, monkeypatch):
    Segmenter(model, backend="openvino").close()
    monkeypatch.setattr(sys.modules["openvino"].Core, "get_property", lambda *arguments: ["FP32", "INT8"])
    with pytest.raises(UnavailableError, match="no bf16 instructions"):
        Segmenter(model, precision="bf16")
    with pytest.raises(UsageError, match="Give an fp32 file"):
        Segmenter(write_onnx(model, replace(INFO, precision="int8")), precision="bf16")


def test_openvino_serves_where_onnxruntime_is_absent(model, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with Segmenter(model) as segmenter:
        assert segmenter.backend == "openvino"
        np.testing.assert_array_equal(segmenter(random_frame()), brightest(random_frame()))
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_an_operator_that_openvino_lacks_is_named(model):
    graph = onnx.load(model)
    graph.graph.node[1].op_type = "Unheard"
    onnx.save(graph, model)
    with pytest.raises(UnavailableError, match=r"OpenVINO .* cannot load .*Unheard.*onnxruntime"):
        Segmenter(model, backend="openvino")


WATCHED = """
import sys

def refuse(event, arguments):
    if event.startswith(("socket.", "urllib.")) and event != "socket.gethostname":
        print(event)
        raise OSError("refused by the test")

sys.addaudithook(refuse)
"""
OURS = """
import numpy as np
from urma.runtime import Segmenter

for backend in ("openvino", "onnxruntime"):
    print(Segmenter(sys.argv[1], backend=backend, device="cpu")(np.uint8([[[0, 0, 9]]])))
"""


def test_neither_back_end_starts_its_telemetry(model, tmp_path):
    """A decoy stands in for OpenVINO's sender. Either sender would also store an identifier in HOME."""
    (tmp_path / "openvino_telemetry.py").write_text("print('sender loaded')\nraise ImportError")
    (home := tmp_path / "home").mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(tmp_path)}

    def output(code):
        command = [sys.executable, "-c", WATCHED + code, model]
        return subprocess.check_output(command, text=True, env=environment)

    assert "sender loaded" in output("import openvino")
    assert output(OURS) == "[[2]]\n[[2]]\n"
    assert list(home.rglob("*")) == []


def test_ctrl_c_is_an_exception_after_models_are_closed_in_the_order_of_their_opening(model):
    code = f"""
import signal
from urma.runtime import Segmenter

for segmenter in [Segmenter({str(model)!r}, backend="openvino") for _ in range(2)]:
    segmenter.close()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "interrupted\n"
