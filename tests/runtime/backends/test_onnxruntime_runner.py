import sys

import onnx
import pytest

from urma import InputError, UnavailableError
from urma.benchmarks.self_test.reference import FILES
from urma.runtime import Segmenter
from urma.runtime.backends.onnxruntime_runner import (
    CPU,
    CUDA,
    _cuda_session,
    _provider,
    has_cuda,
    import_onnxruntime,
)
from urma.runtime.backends.tensorrt.library import find_gpu

no_gpu = pytest.mark.skipif(find_gpu() is not None, reason="this machine has a GPU")
pytestmark = pytest.mark.filterwarnings("ignore:Specified provider")


@pytest.fixture
def ort(monkeypatch):
    """The real ONNX Runtime, offering a CUDA provider that will not load, as a GPU build does with no GPU."""
    ort = import_onnxruntime()
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    return ort


@pytest.mark.skipif(has_cuda(), reason="onnxruntime-gpu is installed")
def test_cuda_on_a_cpu_build_names_the_extra(model):
    with pytest.raises(UnavailableError, match=r"has no CUDA.*urma\[gpu\]"):
        Segmenter(model, device="cuda")


@no_gpu
def test_cuda_that_does_not_load_is_an_error_and_not_a_cpu_session(model, ort):
    with pytest.raises(UnavailableError, match="cannot use cuda:0"):
        Segmenter(model, device="cuda")


@no_gpu
def test_with_no_device_named_the_move_to_the_cpu_is_announced(model, ort, caplog):
    with Segmenter(model) as segmenter:
        assert segmenter.device == "cpu"
    assert "on cpu, and not model.onnx with onnxruntime on cuda. ONNX Runtime cannot use" in caplog.text


def test_a_damaged_file_is_not_blamed_on_the_gpu(model, ort):
    model.write_bytes(model.read_bytes()[:100])
    with pytest.raises(InputError, match=r"model.onnx is not a whole ONNX file"):
        Segmenter(model, device="cuda")


@pytest.mark.parametrize("name", ["model.fp16.onnx", "dynamic.fp16.onnx"])
@pytest.mark.parametrize("no_kernel", [set(), {"Resize"}])
def test_layers_left_on_the_cpu_are_announced_and_shapes_are_not(
    ort, monkeypatch, caplog, tmp_path, name, no_kernel
):
    class Session(ort.InferenceSession):
        def __init__(self, path, options, providers, **keywords):
            try:
                strict = options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
            except RuntimeError:
                strict = False
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "0")
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
            options.optimized_model_filepath = str(folded := tmp_path / "folded.onnx")
            super().__init__(path, options, providers=[CPU], **keywords)
            if strict and {node.op_type for node in onnx.load(folded).graph.node} & {"Shape", *no_kernel}:
                raise RuntimeError("graph nodes are assigned to the default CPU EP")
            self.asked = providers

        def get_providers(self):
            return [self.asked[0][0], CPU]

    monkeypatch.setattr(ort, "InferenceSession", Session)
    assert _cuda_session(ort, FILES / name, 1, 3).asked == [(CUDA, {"device_id": 3, "use_tf32": 0})]
    assert ("some layers" in caplog.text) == bool(no_kernel)


def test_the_first_gpu_is_not_named_since_that_makes_onnxruntime_warn_of_a_missing_plugin():
    assert ["device_id" in _provider(index)[1] for index in (0, 1)] == [False, True]


def test_the_thread_limit_reaches_the_session(model):
    with Segmenter(model, device="cpu", threads=3) as segmenter:
        assert segmenter._runner._session.get_session_options().intra_op_num_threads == 3


def test_without_onnxruntime_the_extra_is_named(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(UnavailableError, match=r"urma\[cpu\]"):
        Segmenter(model)


def test_what_onnxruntime_prints_while_loading_cuda_stays_off_standard_output(
    model, ort, monkeypatch, capsys
):
    monkeypatch.setattr(ort, "preload_dlls", lambda: print("Failed to load libcudnn"))
    Segmenter(model).close()
    assert capsys.readouterr().out == ""
