"""The fast path when all is well. Everything here runs on the stand-in GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from support.graphs import FULL, INFO, brightest, random_frame
from urma import UsageError
from urma.benchmarks.self_test import exports
from urma.data.images import Size
from urma.runtime.fast_path.pool import LANES

ANY_BATCH = replace(INFO, batch=6, dynamic_batch=True)
SIZES = [INFO.size, Size(101, 37), Size(1, 1), Size(9, 60), Size(23, 40), Size(101, 37)]
everywhere = pytest.mark.parametrize(
    "machine", ["onnxruntime", "tensorrt", "onnxruntime on pycuda", "tensorrt on pycuda"], indirect=True
)
on_onnxruntime = pytest.mark.parametrize("machine", ["onnxruntime"], indirect=True)


@everywhere
@pytest.mark.parametrize("info", [replace(INFO, resize="bicubic"), FULL, ANY_BATCH])
def test_frames_of_any_size_get_every_output_that_the_cpu_gives(machine, info, caplog):
    segmenter, frames = machine.load(info), [random_frame(seed, size) for seed, size in enumerate(SIZES * 2)]
    frames.append(frames[1][::-1, ::2, ::-1])
    expected = machine.on_cpu(info).predict(frames)
    for found in (segmenter.predict(frames), list(segmenter.stream_predictions(frames))):
        for one, other in zip(found, expected, strict=True):
            for name in info.outputs:
                np.testing.assert_array_equal(getattr(one, name), getattr(other, name), strict=True)
    assert segmenter.fast_path and not caplog.text


def test_a_frame_is_one_upload_two_kernels_one_graph_one_download_and_one_wait(machine):
    segmenter, frame = machine.load(), random_frame(size=Size(101, 37))
    segmenter(frame)
    machine.gpu.calls.clear()
    segmenter(frame)
    calls = [
        call for call in machine.gpu.calls if not call.startswith(("cuCtx", "cuGraphLaunch", "run_with"))
    ]
    assert calls == [
        *("cuMemcpyHtoDAsync", "cuLaunchKernel", "replay", "cuLaunchKernel"),
        *("cuMemcpyDtoHAsync", "cuStreamSynchronize"),
    ]
    features = "CUDA graphs, NHWC" if machine.backend == "onnxruntime" else "CUDA graphs"
    assert segmenter.fast_path == f"{features}, resizing on the GPU"


def test_one_frame_of_a_dynamic_batch_runs_alone_and_more_are_rounded_up(machine):
    segmenter, batches = machine.load(ANY_BATCH), []
    machine.gpu.spoilers["network"] = lambda memory: batches.append(len(memory["image"]))
    for count in range(1, 7):
        images = np.stack([random_frame(count + n) for n in range(count)])
        np.testing.assert_array_equal(segmenter.run(images)["labels"], brightest(images), strict=True)
    assert batches == [1, 2, 4, 4, 6, 6]
    with pytest.raises(UsageError, match="takes uint8 of shape"):
        segmenter.run(images[:, 1:])


def test_a_stream_has_every_lane_in_flight_at_once(machine):
    segmenter, together = machine.load(), threading.Barrier(LANES, timeout=30)
    machine.gpu.spoilers["network"] = lambda memory: together.wait()
    frames = np.stack([random_frame(seed) for seed in range(2 * LANES)])
    np.testing.assert_array_equal(list(segmenter.stream(frames)), brightest(frames))
    assert segmenter.fast_path


@on_onnxruntime
def test_cameras_share_a_model_and_nothing_is_captured_after_loading(machine):
    info = replace(FULL, batch=3, dynamic_batch=True)
    segmenter, on_cpu = machine.load(info), machine.on_cpu(info)
    machine.gpu.calls.clear()
    cameras = [[random_frame(seed, size) for seed in range(12)] for size in SIZES]
    with ThreadPoolExecutor(len(cameras)) as pool:
        found = list(pool.map(lambda frames: list(segmenter.stream(frames)), cameras))
    for frames, labels in zip(cameras, found, strict=True):
        np.testing.assert_array_equal(labels, list(map(on_cpu, frames)))
    assert segmenter.fast_path and "capture" not in machine.gpu.calls and "replay" in machine.gpu.calls


@on_onnxruntime
def test_graphs_are_captured_at_the_size_that_a_dynamic_export_is_held_to(machine):
    segmenter = machine.load(FULL, size="30x20")
    machine.gpu.calls.clear()
    np.testing.assert_array_equal(
        segmenter(random_frame()), machine.on_cpu(FULL, size="30x20")(random_frame())
    )
    assert "replay" in machine.gpu.calls


@on_onnxruntime
def test_a_model_that_runs_is_not_disturbed_by_another_that_loads(machine):
    running, loaded = [machine.load(), machine.load(fast=False)], threading.Event()

    def camera(segmenter):
        while not loaded.is_set():
            np.testing.assert_array_equal(segmenter(random_frame()), brightest(random_frame()))

    with ThreadPoolExecutor(2) as pool:
        cameras = [pool.submit(camera, segmenter) for segmenter in running]
        try:
            assert machine.load(ANY_BATCH).fast_path
        finally:
            loaded.set()
    assert [camera.result() for camera in cameras] == [None, None] and running[0].fast_path


def test_the_gpu_that_is_named_has_every_lane(machine):
    machine.gpu.count = 2
    segmenter = machine.load(device="cuda:1", fast=False)
    assert (segmenter.fast_path, machine.load(device="cuda:1").fast_path is None) == (None, False)
    assert machine.gpu.used_devices == {1}


def test_a_side_too_long_for_the_tables_is_resized_on_the_host(machine):
    segmenter, frame = machine.load(), random_frame(size=Size(20_000, 2))
    np.testing.assert_array_equal(segmenter(frame), machine.on_cpu()(frame))
    assert segmenter.fast_path


def test_a_closed_segmenter_refuses_frames(machine):
    (segmenter := machine.load()).close()
    assert not machine.gpu.held()
    with pytest.raises(UsageError, match="is closed"):
        segmenter(random_frame())


@on_onnxruntime
def test_the_self_test_holds_both_paths_of_a_real_network_to_the_stored_labels(machine):
    passed, detail = exports.checks("onnxruntime", "cuda")["fp32"]()
    assert passed and "with CUDA graphs, NHWC" in detail and "on the plain path" in detail
