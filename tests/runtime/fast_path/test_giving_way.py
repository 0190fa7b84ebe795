"""Every way that the fast path can fail ends in right labels, a warning, and nothing left on the GPU."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from support.graphs import FULL, INFO, brightest, random_frame
from urma.data.images import Size
from urma.runtime import Segmenter
from urma.runtime.fast_path import pool, resize

FRAMES = [random_frame(seed, Size(50, 31)) for seed in range(3)]
on_onnxruntime = pytest.mark.parametrize("machine", ["onnxruntime"], indirect=True)


def assert_right(machine, segmenter, info=INFO):
    np.testing.assert_array_equal(list(map(segmenter, FRAMES)), list(map(machine.on_cpu(info), FRAMES)))


def always_fail(machine, monkeypatch, *calls):
    succeeds = machine.gpu.succeeds
    monkeypatch.setattr(machine.gpu, "succeeds", lambda name: succeeds(name) and name not in calls)


@pytest.mark.parametrize("machine", ["onnxruntime", "tensorrt", "tensorrt on pycuda"], indirect=True)
def test_any_one_call_may_fail_while_the_fast_path_loads(machine, caplog, monkeypatch):
    """The first, a middle and the last use of each call, but for those that tidy up."""
    monkeypatch.setattr(pool, "LANES", 2)
    gpu, path, expected = machine.gpu, machine.write(), machine.on_cpu()(FRAMES[0])
    Segmenter(path, device="cuda").close()  # some calls are made once in a process
    gpu.calls.clear()
    with Segmenter(path, device="cuda", fast=False):
        plain = gpu.calls.copy()
    gpu.calls.clear()
    with Segmenter(path, device="cuda"):
        calls = gpu.calls.copy()
    passed_over = {"cuCtxPopCurrent", "cuGraphDestroy", "cuStreamEndCapture", "replay"}
    for call in sorted(set(calls) - passed_over):
        uses = range(plain.count(call), calls.count(call))
        for successes in {uses[0], uses[len(uses) // 2], uses[-1]} if uses else ():
            gpu.failing[call] = successes
            caplog.clear()
            with Segmenter(path, device="cuda") as segmenter:
                assert not gpu.failing and caplog.text, call
                np.testing.assert_array_equal(segmenter(FRAMES[0]), expected)
            assert not gpu.held(), call


@on_onnxruntime
@pytest.mark.parametrize(
    ("call", "left"),
    [
        ("prefer_nhwc", "CUDA graphs, resizing on the GPU"),
        ("enable_cuda_graph", "NHWC, resizing on the GPU"),
        ("capture", "NHWC, resizing on the GPU"),
        ("user_compute_stream", None),
        ("provider", None),
        ("cuModuleLoadData", None),
        ("cuMemHostAlloc", None),
    ],
)
def test_only_what_does_not_work_is_given_up(machine, monkeypatch, caplog, call, left):
    always_fail(machine, monkeypatch, call)
    segmenter = machine.load()
    assert segmenter.fast_path == left
    assert call in caplog.text and len(caplog.records) == 1
    assert machine.gpu.objects == ["InferenceSession"] * (1 + pool.LANES * bool(left))
    assert_right(machine, segmenter)


def test_a_graph_that_replays_nothing_is_caught(machine, monkeypatch, caplog):
    always_fail(machine, monkeypatch, "replay")
    segmenter = machine.load()
    assert "graphs" not in segmenter.fast_path
    assert "100.00% of its labels differ" in caplog.text
    assert_right(machine, segmenter)


def stale():
    first = {}
    return lambda memory: np.copyto(
        memory["labels"], first.setdefault(memory["labels"].shape, memory["labels"].copy())
    )


FAULTS = {
    "blank labels": lambda: lambda memory: memory["labels"].fill(0),
    "labels of the frame that was captured": stale,
    "shifted labels": lambda: lambda memory: np.copyto(memory["labels"], np.roll(memory["labels"], 1, 2)),
    "one wrong row": lambda: lambda memory: memory["labels"][:, 3].fill(9),
    "frames out of order": lambda: lambda memory: np.copyto(memory["labels"], memory["labels"][::-1].copy()),
    "a fault in the largest batch alone": lambda: lambda memory: memory["labels"][2:].fill(0),
    "NaN": lambda: lambda memory: memory["confidence"][:, 3].fill(np.nan),
    "wrong probabilities": lambda: lambda memory: memory["probabilities"].fill(1 / 3),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_wrong_outputs_are_caught(machine, caplog, fault):
    machine.gpu.spoilers["network"] = FAULTS[fault]()
    info = replace(FULL, batch=3, dynamic_batch=True, precision="fp16")
    segmenter = machine.load(info)
    assert segmenter.fast_path is None
    assert "runs on the plain path" in caplog.text and "differ" in caplog.text
    assert_right(machine, segmenter, info)


@on_onnxruntime
@pytest.mark.parametrize(("precision", "kept"), [("fp16", True), ("fp32", False)])
def test_a_few_turned_ties_pass_in_fp16_and_not_in_fp32(machine, precision, kept):
    machine.gpu.spoilers["prefer_nhwc"] = lambda memory: memory["labels"][:, 0, :1].fill(9)
    assert ("NHWC" in machine.load(replace(INFO, precision=precision)).fast_path) == kept


def test_a_resize_that_is_off_by_one_level_in_one_byte_is_caught(machine, caplog):
    machine.gpu.spoilers["kernel"] = lambda memory: np.bitwise_xor(memory, 1, out=memory)
    segmenter = machine.load()
    assert segmenter.fast_path is None
    assert "resized frame differs" in caplog.text
    assert_right(machine, segmenter)


def test_a_missing_kernel_file_is_survived(machine, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(resize, "PTX", tmp_path / "resize.ptx")
    assert_right(machine, machine.load())
    assert "resize.ptx" in caplog.text


@on_onnxruntime
def test_with_no_cuda_package_the_warning_names_the_extra(machine, monkeypatch, caplog):
    for name in ("cuda.bindings", "pycuda"):
        monkeypatch.setitem(sys.modules, name, None)
    assert_right(machine, machine.load())
    assert "urma[gpu]" in caplog.text


@pytest.mark.parametrize(
    "call", ["cuMemAlloc", "cuMemcpyHtoDAsync", "cuLaunchKernel", "cuMemcpyDtoHAsync", "cuCtxPushCurrent"]
)
def test_a_failure_while_cameras_run_loses_no_frame(machine, caplog, call):
    segmenter, on_cpu = machine.load(), machine.on_cpu()
    frames = [random_frame(seed, Size(90, 70)) for seed in range(12)]
    machine.gpu.failing[call] = 1
    with ThreadPoolExecutor(4) as cameras:
        np.testing.assert_array_equal(list(cameras.map(segmenter, frames)), list(map(on_cpu, frames)))
    assert segmenter.fast_path is None and "plain path from now on" in caplog.text
    assert not machine.gpu.modules


def interrupt(memory):
    raise KeyboardInterrupt


def test_ctrl_c_during_the_check_frees_the_gpu(machine):
    machine.gpu.spoilers["network"] = lambda memory: machine.gpu.spoilers.clear() or interrupt(memory)
    with pytest.raises(KeyboardInterrupt) as kept:
        machine.load()
    assert kept.type and not any(machine.gpu.device_memory)


def test_ctrl_c_during_a_frame_leaves_the_fast_path_working(machine, monkeypatch):
    segmenter = machine.load()
    for lane in segmenter._fast._lanes:
        monkeypatch.setattr(lane._outbound, "download", lambda: interrupt(None))
    for _ in range(pool.LANES + 1):
        with pytest.raises(KeyboardInterrupt):
            segmenter(random_frame(1))
    for lane in segmenter._fast._lanes:
        monkeypatch.delattr(lane._outbound, "download")
    np.testing.assert_array_equal(segmenter(random_frame()), brightest(random_frame()))
    assert segmenter.fast_path
