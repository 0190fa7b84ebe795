import sys

import pytest

from support.fake_gpu_tensorrt import install_tensorrt
from urma.benchmarks.self_test.reference import SKIPPED, Check
from urma.benchmarks.self_test.report import _places
from urma.runtime.backends.availability import availability
from urma.runtime.backends.onnxruntime_runner import PROBE, import_onnxruntime
from urma.runtime.backends.tensorrt.support import RTX_CAPABILITIES
from urma.runtime.cuda.driver import Gpu
from urma.runtime.diagnosis import doctor


def found():
    return {(one.module, one.device): one for one in availability()}


def test_a_working_back_end_has_a_version_and_no_problem(gpu):
    entries = found()
    assert (entries["tensorrt", "cuda"].version, entries["tensorrt", "cuda"].problem) == ("10.9.0", None)
    assert entries["onnxruntime", "cpu"].problem is None
    gpu.count = 0
    assert "no usable NVIDIA GPU" in found()["tensorrt", "cuda"].problem


@pytest.mark.parametrize("installed", [["tensorrt"], ["tensorrt_rtx"]])
def test_a_builder_is_not_ready_on_a_gpu_that_it_does_not_support(gpu, monkeypatch, installed):
    install_tensorrt(monkeypatch, gpu, installed)
    assert found()[installed[0], "cuda"].problem is None
    gpu.facts = Gpu("H100", "9.0")
    rtx, standard = found()["tensorrt_rtx", "cuda"], found()["tensorrt", "cuda"]
    assert (rtx.supported, rtx.install, standard.supported) == (False, 'pip install ".[gpu]"', True)
    assert "does not support H100" in rtx.problem and rtx.install in rtx.problem
    outcomes = {one.backend: one.outcome for one in _places(doctor()) if isinstance(one, Check)}
    assert outcomes["tensorrt_rtx"] == SKIPPED


def test_the_gpus_that_rtx_supports_are_those_that_the_real_package_builds_for():
    trt = pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx is not installed")
    targets = {name for name in trt.ComputeCapability.__members__ if name.startswith("SM")}
    assert targets == {f"SM{capability.replace('.', '')}" for capability in RTX_CAPABILITIES}


@pytest.mark.parametrize(("module", "extra"), [("openvino", "openvino"), ("onnxruntime", "cpu")])
def test_a_missing_package_gets_its_install_command(monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    entry = found()[module, "cpu"]
    assert (entry.version, entry.install) == (None, f'pip install ".[{extra}]"')
    assert entry.install in entry.problem


def test_the_model_that_probes_cuda_is_a_valid_one():
    session = import_onnxruntime().InferenceSession(PROBE, providers=["CPUExecutionProvider"])
    assert session.run(None, {"x": [-2.0]})[0].tolist() == [0]
