"""The one suite that every runner passes: on the CPU, on the stand-in GPU, and on a real GPU."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from support.fake_gpu_tensorrt import write_engine
from support.graphs import FULL, INFO, brightest, random_frame, shares, write_onnx, write_real_engine
from urma import InputError, UrmaError, UsageError
from urma.data.images import Size
from urma.runtime import ModelInfo, Segmenter
from urma.runtime.backends.onnxruntime_runner import has_cuda
from urma.runtime.backends.selection import BACKENDS
from urma.runtime.backends.tensorrt.library import LIBRARIES, find_gpu

SETUPS = [
    ("onnxruntime", "cpu", None),
    ("onnxruntime", "cuda", None),
    ("openvino", "cpu", None),
    *(
        (library, "cuda", driver)
        for library in ("stand-in", *LIBRARIES)
        for driver in ("cuda-bindings", "pycuda")
    ),
]


class Setup:
    def __init__(self, library, device, folder, gpu, stack):
        self.library, self.device, self.folder, self.gpu, self.stack = library, device, folder, gpu, stack
        self.backend = library if library in BACKENDS else "tensorrt"

    def write(self, info=INFO, **options):
        path = write_onnx(self.folder / "a modèl 街.onnx", info, **options)
        if self.backend != "tensorrt":
            return path
        if self.library == "stand-in":
            return write_engine(path, self.gpu, info)
        if "shape" in options or info is None:
            pytest.skip("the tests' own engine builder takes fixed shapes and urma's metadata only")
        return write_real_engine(path, sys.modules[self.library], self.gpu, info)

    def runner(self, info=INFO, **options):
        runner = BACKENDS[self.backend].runner(self.write(info, **options), self.device, 1)
        self.stack.callback(runner.close)
        return runner

    def segmenter(self, info=INFO):
        return self.stack.enter_context(
            Segmenter(self.write(info), backend=self.backend, device=self.device, threads=1)
        )


@pytest.fixture(params=SETUPS, ids=lambda setup: "-".join(filter(None, setup)))
def setup(request, tmp_path, monkeypatch, stand_in):
    library, device, driver = request.param
    if library == "stand-in":
        stand_in(driver)
    elif library == "openvino" and not importlib.util.find_spec(library):
        pytest.skip("openvino is not installed")
    elif driver:
        pytest.importorskip(library, reason=f"{library} is not installed")
        pytest.importorskip(
            {"pycuda": "pycuda"}.get(driver, "cuda.bindings"), reason=f"{driver} is not installed"
        )
        if driver == "pycuda":
            monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    if device == "cuda" and find_gpu() is None:
        pytest.skip("there is no NVIDIA GPU")
    if (library, device) == ("onnxruntime", "cuda") and not has_cuda():
        pytest.skip("onnxruntime-gpu is not installed")
    with ExitStack() as stack:
        yield Setup(library, device, tmp_path, find_gpu(), stack)


def test_the_suite_covers_every_back_end_and_device():
    covered = {("tensorrt" if driver else library, device) for library, device, driver in SETUPS}
    assert covered == {(name, device) for name, backend in BACKENDS.items() for device in backend.devices}


def test_each_frame_gets_its_own_labels_and_keeps_them(setup):
    runner = setup.runner()
    frames = [random_frame(seed) for seed in range(4)]
    results = [runner.run(frame[None])["labels"] for frame in frames]
    runner.close()
    for frame, labels in zip(frames, results, strict=True):
        np.testing.assert_array_equal(labels, brightest(frame)[None], strict=True)
        assert labels.flags.writeable


def test_the_info_is_what_was_exported(setup):
    assert setup.runner().info == INFO


def test_strided_and_read_only_images_are_read_as_they_look(setup):
    images = np.asfortranarray(random_frame()[None])[:, ::-1, :, ::-1]
    images.flags.writeable = False
    np.testing.assert_array_equal(setup.runner().run(images)["labels"], brightest(images))


def test_every_output_comes_back_under_its_name(setup):
    images = random_frame()[None]
    outputs = setup.runner(peak=True).run(images)
    np.testing.assert_array_equal(outputs["labels"], brightest(images))
    np.testing.assert_array_equal(outputs["peak"], images.max(-1).astype(np.float32), strict=True)


@pytest.mark.parametrize("shape", [("n", 17, 23, 3), ("n", "h", "w", 3)])
def test_free_dimensions_take_one_frame_at_the_working_size(setup, shape):
    images = random_frame()[None]
    np.testing.assert_array_equal(setup.runner(shape=shape).run(images)["labels"], brightest(images))


def test_a_dynamic_batch_gives_every_output_as_the_size_changes(setup):
    runner = setup.runner(FULL)
    assert runner.info == FULL
    sizes = [FULL.size] * 3 + [FULL.max_size] * 3 + [Size(17, 23), FULL.size, FULL.min_size, FULL.size]
    batches = [np.stack([random_frame(2 * n + k, size) for k in (0, 1)]) for n, size in enumerate(sizes)]
    for images, outputs in [(images, runner.run(images)) for images in batches]:
        np.testing.assert_array_equal(outputs["labels"], brightest(images), strict=True)
        np.testing.assert_allclose(outputs["probabilities"], shares(images), atol=1e-5)
        np.testing.assert_allclose(outputs["confidence"], shares(images).max(1), atol=1e-5)


@pytest.mark.parametrize("info", [INFO, FULL], ids=["fixed-size", "any-size"])
def test_a_dynamic_batch_takes_any_number_of_frames_up_to_its_most(setup, info):
    runner = setup.runner(info := replace(info, batch=4, dynamic_batch=True))
    assert runner.info == info
    for seed, count in enumerate([1, 1, 1, 4, 3, 1, 2]):
        images = np.stack([random_frame(4 * seed + n) for n in range(count)])
        np.testing.assert_array_equal(runner.run(images)["labels"], brightest(images), strict=True)
    for count in (0, 5):
        with pytest.raises(UsageError, match=r"shape \(1, .* to \(4, "):
            runner.run(np.zeros((count, 17, 23, 3), np.uint8))


def test_only_the_outputs_that_are_named_come_back(setup):
    runner, images = setup.runner(FULL), np.stack([random_frame(0), random_frame(1)])
    for names in (["probabilities", "labels"], ["labels"], ["confidence", "labels"]):
        outputs = runner.run(images, names)
        assert list(outputs) == names
        np.testing.assert_array_equal(outputs["labels"], brightest(images), strict=True)


@pytest.mark.parametrize("shape", [(2, 41, 48, 3), (2, 16, 15, 3), (1, 17, 23, 3), (3, 17, 23, 3)])
def test_a_shape_outside_the_range_is_refused(setup, shape):
    with pytest.raises(UsageError, match=r"\(2, 16, 16, 3\) to \(2, 40, 48, 3\)"):
        setup.runner(FULL).run(np.zeros(shape, np.uint8))


def test_threads_with_frames_of_different_sizes_share_a_dynamic_model(setup):
    frames = [random_frame(seed, Size(16 + seed % 3 * 7, 17 + seed % 2)) for seed in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for frame, labels in zip(frames, pool.map(setup.segmenter(FULL), frames), strict=True):
            np.testing.assert_array_equal(labels, brightest(frame))


def test_another_tools_file_runs_if_it_keeps_the_contract(setup):
    runner, images = setup.runner(None), random_frame()[None]
    assert runner.info == ModelInfo(size=INFO.size)
    np.testing.assert_array_equal(runner.run(images)["labels"], brightest(images))


def test_images_that_do_not_fit_are_refused_and_harm_nothing(setup):
    runner, images = setup.runner(), random_frame()[None]
    for wrong in (images[0], images[:, :1], images.swapaxes(1, 2), images.astype(np.float32)):
        with pytest.raises(UsageError, match=r"takes uint8 of shape \(1, 17, 23, 3\)"):
            runner.run(wrong)
    np.testing.assert_array_equal(runner.run(images)["labels"], brightest(images))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ("input", "labels")}, r"takes 'input' \(uint8, 1×17×23×3\)"),
        ({"names": ("image", "logits")}, "gives 'logits'"),
        ({"types": ("FLOAT", "UINT8")}, r"'image' \(float"),
        ({"types": ("UINT8", "INT64")}, r"'labels' \(int64"),
        ({"info": None, "shape": (1, 3, 17, 23), "axis": 1}, "1×3×17×23"),
        ({"shape": (2, 17, 23, 3)}, "2×17×23×3"),
        ({"info": FULL, "shape": (2, 17, 23, 3)}, "metadata says 16x16"),
        ({"info": None, "shape": (1, "h", "w", 3)}, "leaves its height or width free"),
        ({"info": replace(INFO, size=Size(32, 32)), "shape": (1, 17, 23, 3)}, "metadata says 32x32"),
    ],
)
def test_a_model_that_breaks_the_contract_is_explained(setup, options, message):
    with pytest.raises(InputError, match=f"modèl.*{message}"):
        setup.runner(**options)


def test_a_closed_runner_closes_again_and_refuses_to_run(setup):
    runner = setup.runner()
    runner.close()
    runner.close()
    with pytest.raises(UrmaError):
        runner.run(random_frame()[None])


def test_two_runners_do_not_disturb_each_other(setup):
    first, second, images = setup.runner(), setup.runner(), random_frame()[None]
    first.run(random_frame(1)[None])
    first.close()
    np.testing.assert_array_equal(second.run(images)["labels"], brightest(images))


def test_threads_share_one_segmenter_and_another_thread_closes_it(setup):
    segmenter = setup.segmenter()
    assert (segmenter.backend, segmenter.device) == (setup.backend, setup.device)
    frames = [random_frame(seed) for seed in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(segmenter, frames))
        pool.submit(segmenter.close).result()
    np.testing.assert_array_equal(results, brightest(np.stack(frames)))
