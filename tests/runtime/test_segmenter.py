import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from support.fake_gpu_tensorrt import write_engine
from support.graphs import FULL, INFO, brightest, random_frame, shares, write_onnx
from urma import InputError, UsageError
from urma.data.images import Size
from urma.runs.folder import create_run
from urma.runtime import Segmenter
from urma.runtime.backends.selection import candidates
from urma.runtime.cuda.driver import Gpu


@pytest.fixture
def segmenter(model):
    with Segmenter(model, device="cpu", threads=1) as segmenter:
        yield segmenter


@pytest.fixture
def run(tmp_path):
    run = create_run(tmp_path / "run", "run", command="adapt", size=str(INFO.size), finished=True)
    write_onnx(run.export_folder / "model.onnx")
    write_onnx(run.export_folder / "model.fp16.onnx", replace(INFO, precision="fp16"))
    return run


@pytest.mark.parametrize("resize", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [Size(1, 1), Size(17, 23), Size(101, 37)])
def test_a_frame_of_any_size_is_resized_as_pillow_does(tmp_path, resize, size):
    frame = random_frame(size=size)
    small = np.asarray(Image.fromarray(frame).resize(INFO.size, Image.Resampling[resize.upper()]))
    expected = np.asarray(Image.fromarray(brightest(small)).resize(size, Image.Resampling.NEAREST))
    with Segmenter(write_onnx(tmp_path / "m.onnx", replace(INFO, resize=resize))) as segmenter:
        np.testing.assert_array_equal(segmenter(frame), expected, strict=True)


@pytest.mark.parametrize("size", [INFO.size, Size(46, 34), Size(60, 40)])
def test_a_view_gives_the_labels_of_its_copy(segmenter, size):
    frame = random_frame(size=size)
    for view in (
        frame[..., ::-1],
        frame[::2, ::2],
        frame.swapaxes(0, 1),
        np.broadcast_to(frame[:1], frame.shape),
    ):
        np.testing.assert_array_equal(segmenter(view), segmenter(view.copy()))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (None, "NoneType, not a NumPy array"),
        (Image.new("RGB", (4, 4)), "Image, not a NumPy array"),
        (np.zeros((8, 8), np.uint8), "grey"),
        (np.zeros((8, 8, 4), np.uint8), "alpha"),
        (np.zeros((3, 8, 8), np.uint8), "channels last"),
        (np.zeros((1, 8, 8, 3), np.uint8), "one frame at a time"),
        (np.zeros(8, np.uint8), r"shape \(8,\)"),
        (np.zeros((8, 8, 3), np.float32), "holds float32"),
        (np.zeros((0, 8, 3), np.uint8), "no pixels"),
        (np.broadcast_to(np.uint8(0), (9000, 9000, 3)), "over 64 million"),
    ],
)
def test_a_wrong_frame_is_explained(segmenter, frame, message):
    with pytest.raises(InputError, match=message):
        segmenter(frame)


@pytest.fixture
def full(tmp_path):
    return write_onnx(tmp_path / "full.onnx", FULL)


def test_several_frames_fill_batches_and_come_back_in_order_with_every_output(full, monkeypatch):
    frames = [random_frame(seed, Size(30, 20) if seed < 3 else Size(19, 21)) for seed in range(5)]
    with Segmenter(full, device="cpu") as segmenter:
        shapes, run = [], segmenter._runner.run
        monkeypatch.setattr(
            segmenter._runner, "run", lambda x, names: shapes.append(x.shape) or run(x, names)
        )
        predictions = segmenter.predict(iter(frames))
        assert segmenter.predict([]) == []
    assert shapes == [(2, 20, 30, 3), (2, 20, 30, 3), (2, 21, 19, 3)]
    for frame, prediction in zip(frames, predictions, strict=True):
        np.testing.assert_array_equal(prediction.labels, brightest(frame), strict=True)
        np.testing.assert_allclose(prediction.probabilities, shares(frame), atol=1e-5)


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("size", [INFO.size, Size(50, 40)])
def test_frames_that_share_one_buffer_get_their_own_labels(tmp_path, batch, size):
    frames, buffer = [random_frame(seed, size) for seed in range(6)], random_frame(9, size)

    def capture():
        for frame in frames:
            buffer[:] = frame
            yield buffer

    model = write_onnx(tmp_path / "m.onnx", replace(INFO, batch=batch), shape=(batch, *INFO.size[::-1], 3))
    with Segmenter(model, device="cpu") as segmenter:
        found = [prediction.labels for prediction in segmenter.predict(capture())]
        np.testing.assert_array_equal(found, [segmenter(frame) for frame in frames])
        prepared = [segmenter.prepare(frame) for frame in capture()]
        np.testing.assert_array_equal(prepared, [segmenter.prepare(frame) for frame in frames])


@pytest.mark.parametrize("size", [None, "20x16"])
def test_resized_outputs_still_agree_with_each_other(full, size):
    frame = random_frame(size=Size(101, 57))
    with Segmenter(full, device="cpu", size=size) as segmenter:
        [prediction] = segmenter.predict([frame])
        assert segmenter.prepare(frame).shape == ((2, 16, 20, 3) if size else (2, 27, 48, 3))
        np.testing.assert_array_equal(prediction.labels, segmenter(frame))
    assert (prediction.probabilities.shape, prediction.confidence.dtype) == ((3, 57, 101), np.float32)
    np.testing.assert_array_equal(prediction.probabilities.argmax(0), prediction.labels)
    np.testing.assert_array_equal(prediction.probabilities.max(0), prediction.confidence)


def test_outputs_that_were_not_exported_are_none_or_refused(segmenter):
    [prediction] = segmenter.predict([frame := random_frame()])
    assert (prediction.confidence, prediction.probabilities) == (None, None)
    with pytest.raises(UsageError, match="gives no 'confidence'"):
        segmenter.run(segmenter.prepare(frame), ["confidence"])
    with pytest.raises(InputError, match="in a list"):
        segmenter.predict(frame)


def test_a_run_gives_int8_when_asked_and_openvino_comes_first_for_it(run):
    with pytest.raises(InputError, match="urma export on it with --int8"):
        Segmenter(run, precision="int8")
    int8 = write_onnx(run.export_folder / "model.int8.onnx", replace(INFO, precision="int8"))
    assert candidates(int8)[:2] == [("openvino", "cpu"), ("onnxruntime", "cpu")]
    with Segmenter(run, device="cpu") as plain, Segmenter(run, precision="int8") as asked:
        assert (plain.precision, asked.precision, asked.path) == ("fp32", "int8", int8)


def test_closing_waits_for_the_frame_in_the_network(segmenter, monkeypatch):
    events, running, run = [], threading.Event(), segmenter._runner.run
    closed = threading.Event()

    def slow_run(*arguments):
        running.set()
        closed.wait(0.2)  # cut short only if close() does not wait
        events.append("ran")
        return run(*arguments)

    monkeypatch.setattr(segmenter._runner, "run", slow_run)
    with ThreadPoolExecutor(1) as pool:
        labels = pool.submit(segmenter, random_frame())
        assert running.wait(30)
        segmenter.close()
        events.append("closed")
        closed.set()
    assert events == ["ran", "closed"]
    np.testing.assert_array_equal(labels.result(), brightest(random_frame()))
    with pytest.raises(UsageError, match="is closed"):
        segmenter(random_frame())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", None, "does not exist"),
        ("m.onnx", b"", "is empty"),
        ("m.engine", b"", "is empty"),
        ("m.onnx", b"\x00\xff garbage", "If the file is damaged"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("m.engine", b"\n<!DOCTYPE html>", "web page"),
        ("m.onnx", b"\xef\xbb\xbf<html>", "web page"),
        ("m.pth", b"PK", "not an exported model"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, capfd, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        Segmenter(tmp_path / name)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "onnxrutime"}, "Did you mean 'onnxruntime'"),
        ({"backend": "tensorrt"}, "cannot run with tensorrt. It runs with onnxruntime on cuda, with"),
        ({"device": "gpu"}, "not a device"),
        ({"device": 0}, "not a device"),
        ({"threads": 0}, "from 1 to"),
        ({"precision": "int4"}, "not a precision"),
        ({"precision": "int8"}, "is fp32, not int8"),
        ({"precision": "bf16", "backend": "onnxruntime"}, "Only openvino has bf16"),
        ({"size": "64x64"}, "takes only 23x17, not 64x64"),
    ],
)
def test_a_wrong_option_is_explained(model, options, message):
    with pytest.raises(UsageError, match=message):
        Segmenter(model, **options)


def test_candidates_follow_from_the_file_and_not_the_machine(run):
    onnx = run.export_folder / "model.onnx"
    assert candidates(onnx) == candidates(run)
    assert candidates(onnx) == [("onnxruntime", "cuda"), ("onnxruntime", "cpu"), ("openvino", "cpu")]
    assert candidates(write_engine(onnx, Gpu("Orin", "8.7"))) == [("tensorrt", "cuda")]
    assert candidates(run) == [("tensorrt", "cuda"), *candidates(onnx)]


def test_a_run_gives_its_fp16_engine_on_a_gpu_and_its_fp32_file_on_the_cpu(run, gpu):
    for name in ("model.onnx", "model.fp16.onnx"):
        write_engine(run.export_folder / name, gpu.facts)
    with Segmenter(run) as best, Segmenter(run, device="cpu") as on_cpu:
        assert (best.path.name, best.backend, best.device) == ("model.fp16.engine", "tensorrt", "cuda")
        assert (on_cpu.path.name, on_cpu.backend, on_cpu.device) == ("model.onnx", "onnxruntime", "cpu")


def test_a_run_passes_over_an_engine_that_does_not_fit_and_says_so(run, gpu, caplog):
    write_engine(run.export_folder / "model.onnx", Gpu("Orin", "8.7"))
    with Segmenter(run) as segmenter:
        assert segmenter.backend == "onnxruntime"
    assert "built for Orin" in caplog.text


def test_a_run_never_passes_over_a_damaged_file(run):
    write_engine(run.export_folder / "model.onnx", Gpu("Orin", "8.7")).write_bytes(b"cut short")
    with pytest.raises(InputError, match="damaged"):
        Segmenter(run)


def test_a_folder_with_no_export_is_explained(run, tmp_path):
    for path in run.export_folder.iterdir():
        path.unlink()
    with pytest.raises(InputError, match="Run urma export"):
        Segmenter(run)
    with pytest.raises(InputError, match="not a run"):
        Segmenter(tmp_path)


SMALL_INSTALL = """
import os, sys

wanted = []

class Absent:
    def find_spec(self, name, path=None, target=None):
        if name in ("torch", "onnx", "onnxscript", "safetensors", "tensorrt", "tensorrt_rtx"):
            wanted.append(name)
            raise ModuleNotFoundError(name)
        if name == "onnxruntime":
            assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"

sys.meta_path.insert(0, Absent())
import numpy as np
from urma.runtime import Segmenter

print(Segmenter(sys.argv[1], device="cpu")(np.uint8([[[0, 0, 9], [0, 9, 0]]])).tolist(), wanted)
"""


def test_a_model_runs_with_no_torch_no_onnx_package_and_no_telemetry(run):
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", SMALL_INSTALL, run.folder]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (result.stdout, result.stderr, result.returncode) == ("[[2, 1]] []\n", "", 0)
