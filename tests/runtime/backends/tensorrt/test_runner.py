import json
import sys

import numpy as np
import pytest

from support.fake_gpu_tensorrt import (
    CudaGraphStrategy,
    ICudaEngine,
    TensorFormat,
    install_tensorrt,
    write_engine,
)
from support.graphs import FULL, INFO, brightest, random_frame, write_onnx, write_real_engine
from urma import InputError, UnavailableError
from urma.data.images import Size
from urma.runtime import Segmenter
from urma.runtime.backends.tensorrt.engine_record import EngineRecord, read_record, record_path
from urma.runtime.backends.tensorrt.library import find_gpu
from urma.runtime.cuda.driver import Gpu


def test_a_frame_on_the_plain_path_allocates_nothing_and_waits_once(engine, gpu):
    with Segmenter(engine, fast=False) as segmenter:
        assert (len(gpu.streams), len(gpu.pinned_memory), len(gpu.device_memory)) == (1, 2, 2)
        gpu.calls.clear()
        segmenter(random_frame())
        calls = [call for call in gpu.calls if not call.startswith("cuCtx")]
    assert calls == ["cuMemcpyHtoDAsync", "execute_async_v3", "cuMemcpyDtoHAsync", "cuStreamSynchronize"]


def right_labels(segmenter, seeds, size=INFO.size):
    frames = [random_frame(seed, size) for seed in seeds]
    return all(np.array_equal(segmenter(frame), brightest(frame)) for frame in frames)


with_graphs = pytest.mark.parametrize("gpu", ["cuda-bindings"], indirect=True)


@with_graphs
def test_a_new_size_gets_a_new_graph_and_changing_sizes_get_none(tmp_path, gpu):
    with Segmenter(write_engine(write_onnx(tmp_path / "m.onnx", FULL), gpu.facts, FULL)) as segmenter:
        gpu.calls.clear()
        for size in (Size(20, 30), Size(30, 20)):
            assert right_labels(segmenter, range(4), size)
        assert gpu.calls.count("cuGraphInstantiate") == 2
        assert all(right_labels(segmenter, [width], Size(width, 16)) for width in range(16, 22))
        assert gpu.calls.count("cuGraphInstantiate") == 2
        assert "CUDA graphs" in segmenter.fast_path


@pytest.fixture
def rtx_engine(model, gpu, monkeypatch):
    install_tensorrt(monkeypatch, gpu, ["tensorrt_rtx"])
    return write_engine(model, gpu.facts, builder="tensorrt_rtx")


def test_tensorrt_rtx_is_asked_to_capture_its_own_graphs_but_not_on_the_plain_path(rtx_engine, gpu):
    with Segmenter(rtx_engine) as segmenter:
        assert right_labels(segmenter, range(3))
        plain, *lanes = (config.cuda_graph_strategy for config in segmenter._runner._configs)
    assert (plain, set(lanes)) == (CudaGraphStrategy.DISABLED, {CudaGraphStrategy.WHOLE_GRAPH_CAPTURE})
    assert "cuStreamBeginCapture" not in gpu.calls


def test_tensorrt_rtx_compiles_once_and_again_if_its_cache_is_damaged(rtx_engine, gpu, tmp_path):
    for _ in range(2):
        Segmenter(rtx_engine).close()
    assert gpu.calls.count("compile") == 1
    [cache] = (tmp_path / "cache").rglob("*.cache")
    cache.write_bytes(b"cut short")
    for _ in range(2):
        Segmenter(rtx_engine).close()
    assert gpu.calls.count("compile") == 2


def test_a_cache_that_cannot_be_written_stops_nothing(rtx_engine, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder would be")
    with Segmenter(rtx_engine) as segmenter:
        assert segmenter.fast_path and right_labels(segmenter, range(2))


@pytest.mark.parametrize("installed", ["tensorrt", "tensorrt_rtx"])
def test_an_rtx_engine_on_an_h100_names_the_install_that_works(rtx_engine, gpu, monkeypatch, installed):
    install_tensorrt(monkeypatch, gpu, [installed])
    gpu.facts = Gpu("H100", "9.0")
    with pytest.raises(UnavailableError, match=r"tensorrt_rtx does not support H100.*urma\[gpu\]") as caught:
        Segmenter(rtx_engine)
    assert "urma[rtx]" not in str(caught.value) and "deserialize_cuda_engine" not in gpu.calls


def test_a_gpu_too_old_for_tensorrt_is_sent_to_onnx_runtime(engine, gpu):
    gpu.facts = Gpu("V100", "7.0")
    with pytest.raises(UnavailableError, match=r"does not support V100.*urma\[gpu-cu12\]"):
        Segmenter(engine)


def test_a_tensorrt_before_10_is_refused(engine, monkeypatch):
    monkeypatch.setattr(sys.modules["tensorrt"], "__version__", "8.6.2")
    with pytest.raises(UnavailableError, match=r"8.6.2, and urma needs 10.*JetPack"):
        Segmenter(engine)


def test_an_engine_from_another_platform_says_so_and_gives_the_command(model, gpu):
    path = record_path(engine := write_engine(model, Gpu("Orin", "8.7")))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"platform": "other-arm"}))
    with pytest.raises(UnavailableError, match=r"on other-arm, where.*Run urma export \S+model.onnx on this"):
        Segmenter(engine)


def test_a_dropped_segmenter_frees_the_gpu(engine, gpu):
    segmenter = Segmenter(engine)
    assert gpu.held()
    del segmenter
    assert not gpu.held()


@pytest.mark.parametrize(
    ("call", "successes"),
    [
        *((call, 0) for call in ("cuInit", "cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetName")),
        *((call, 0) for call in ("cuDeviceGetAttribute", "cuDevicePrimaryCtxRetain", "cuCtxPushCurrent")),
        *((call, 0) for call in ("deserialize_cuda_engine", "create_execution_context", "set_input_shape")),
        *((call, n) for call in ("cuMemAlloc", "cuMemHostAlloc", "set_tensor_address") for n in (0, 1)),
        ("cuStreamCreate", 0),
    ],
)
def test_a_failure_while_loading_is_named_and_leaks_nothing(engine, gpu, call, successes):
    gpu.failing[call] = successes
    with pytest.raises(UnavailableError, match=call) as kept:
        Segmenter(engine)
    assert kept.value and not gpu.held()


@pytest.mark.parametrize(
    "call",
    ["cuCtxPushCurrent", "cuMemcpyHtoDAsync", "execute_async_v3", "cuMemcpyDtoHAsync", "cuStreamSynchronize"],
)
def test_a_failure_while_running_is_named_and_the_next_frame_is_right(engine, gpu, call):
    with Segmenter(engine, fast=False) as segmenter:
        gpu.failing[call] = 0
        with pytest.raises(UnavailableError, match=call) as kept:
            segmenter(random_frame(1))
        np.testing.assert_array_equal(segmenter(random_frame(2)), brightest(random_frame(2)))
    assert kept.value and not gpu.held()


def test_the_gpu_that_is_named_is_the_one_used(engine, gpu):
    gpu.count = 2
    with Segmenter(engine, device="cuda:1") as segmenter:
        segmenter(random_frame())
        assert (segmenter.device, gpu.used_devices) == ("cuda:1", {1})
    with pytest.raises(UnavailableError, match=r"no GPU cuda:2.*last one.*cuda:1"):
        Segmenter(engine, device="cuda:2")


def test_with_no_gpu_tensorrt_is_never_started(engine, gpu, monkeypatch):
    assert find_gpu() == gpu.facts
    gpu.count = 0
    monkeypatch.delattr(sys.modules["tensorrt"], "Runtime")
    assert find_gpu() is None
    with pytest.raises(UnavailableError, match="no usable NVIDIA GPU"):
        Segmenter(engine)


def test_with_no_cuda_package_the_extra_is_named(engine, monkeypatch):
    for name in ("cuda.bindings", "pycuda"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(UnavailableError, match=r"cuda-bindings or pycuda.*urma\[gpu\]"):
        Segmenter(engine)


@pytest.mark.parametrize("builder", ["tensorrt", "tensorrt_rtx"])
def test_an_engine_runs_on_the_library_that_built_it(model, gpu, monkeypatch, builder):
    install_tensorrt(monkeypatch, gpu, ("tensorrt", "tensorrt_rtx"))
    with Segmenter(write_engine(model, gpu.facts, builder=builder)) as segmenter:
        np.testing.assert_array_equal(segmenter(random_frame()), brightest(random_frame()))


def test_an_engine_from_the_other_library_names_its_extra(model, gpu):
    with pytest.raises(UnavailableError, match=r"Only tensorrt_rtx, which built.*urma\[rtx\]"):
        Segmenter(write_engine(model, gpu.facts, builder="tensorrt_rtx"))


def test_an_engine_from_another_machine_says_what_differs(model, gpu):
    other = Gpu("Orin", "8.7")
    with pytest.raises(
        UnavailableError, match=r"Stand-in GPU.*built for Orin \(compute capability 8.7\)\. Run"
    ):
        Segmenter(write_engine(model, other))
    with pytest.raises(
        UnavailableError, match=r"10.9.0 cannot.*built with tensorrt 10.3.0\. Run urma export"
    ):
        Segmenter(write_engine(model, gpu.facts, version="10.3.0"))


def test_an_engine_that_tensorrt_accepts_from_another_gpu_runs(model, gpu):
    with Segmenter(write_engine(model, Gpu("A sibling", gpu.facts.capability))) as segmenter:
        np.testing.assert_array_equal(segmenter(random_frame()), brightest(random_frame()))


def test_an_engine_with_no_record_is_tried_and_the_lack_is_reported(engine, caplog):
    record_path(engine).unlink()
    Segmenter(engine).close()
    assert "no model.engine.json beside it" in caplog.text
    engine.write_bytes(b"not an engine")
    with pytest.raises(InputError, match="damaged or was built for another machine"):
        Segmenter(engine)


def test_an_engine_with_a_packed_layout_is_refused(engine, monkeypatch):
    monkeypatch.setattr(ICudaEngine, "get_tensor_format", lambda self, name: TensorFormat.HWC)
    with pytest.raises(InputError, match="not a plain array"):
        Segmenter(engine)


def test_a_truncated_engine_never_reaches_tensorrt(engine, gpu):
    engine.write_bytes(engine.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"not the engine that model.engine.json describes"):
        Segmenter(engine)
    assert gpu.calls == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade urma"),
        ({"builder": "os"}, "'os' is not a builder"),
        ({"builder": []}, "damaged"),
        ({"gpu": "Orin"}, "damaged"),
        ({"metadata": 3}, "damaged"),
    ],
)
def test_a_damaged_record_is_named(model, change, message):
    path = record_path(engine := write_engine(model, Gpu("Orin", "8.7")))
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=f"model.engine.json.*{message}"):
        read_record(engine)


def test_a_real_engine_with_no_gpu_gets_an_error_and_no_crash(model):
    trt = pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx is not installed")
    if find_gpu():
        pytest.skip("this machine has a GPU")
    engine = write_real_engine(model, trt, None)
    assert read_record(engine) == EngineRecord(
        builder="tensorrt_rtx", version=trt.__version__, gpu=None, info=INFO
    )
    with pytest.raises(UnavailableError, match="no usable NVIDIA GPU"):
        Segmenter(engine)
