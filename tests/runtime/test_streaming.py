import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from support.graphs import FULL, INFO, brightest, random_frame, shares, write_onnx
from urma import InputError, UsageError
from urma.data.images import Size
from urma.runtime import Segmenter, streaming

ANY_BATCH = replace(INFO, batch=4, dynamic_batch=True)


@pytest.fixture
def open_model(tmp_path):
    yield lambda info=INFO: Segmenter(write_onnx(tmp_path / "m.onnx", info), device="cpu", threads=1)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("urma-stream")]


@pytest.mark.parametrize("info", [INFO, FULL, ANY_BATCH], ids=["plain", "fixed-batch", "dynamic-batch"])
def test_frames_of_any_size_in_one_reused_buffer_get_their_own_labels_in_order(open_model, info):
    frames = [random_frame(seed, [INFO.size, Size(50, 40)][seed // 7 % 2]) for seed in range(40)]
    memory = np.empty(50 * 40 * 3, np.uint8)

    def capture():
        for frame in frames:
            memory[: frame.size] = frame.ravel()
            yield memory[: frame.size].reshape(frame.shape)

    segmenter = open_model(info)
    for frame, labels in zip(frames, list(segmenter.stream(capture())), strict=True):
        np.testing.assert_array_equal(labels, segmenter(frame), strict=True)
    assert list(segmenter.stream([])) == []


def test_predictions_hold_the_named_outputs(open_model):
    segmenter, frame = open_model(FULL), random_frame()
    [whole], [part] = (segmenter.stream_predictions([frame], names) for names in (None, ["confidence"]))
    np.testing.assert_allclose(whole.probabilities, shares(frame), atol=1e-5)
    np.testing.assert_array_equal(part.confidence, whole.confidence)
    assert part.probabilities is None


def test_a_batch_is_never_waited_for(open_model):
    answered = threading.Semaphore(0)

    def camera():
        for seed in range(5):
            yield random_frame(seed)
            assert answered.acquire(timeout=30)

    for seed, labels in enumerate(open_model(ANY_BATCH).stream(camera())):
        np.testing.assert_array_equal(labels, brightest(random_frame(seed)))
        answered.release()


def test_frames_are_read_while_the_network_runs_and_those_waiting_share_a_batch(open_model, monkeypatch):
    segmenter, all_read, counts = open_model(ANY_BATCH), threading.Event(), []
    run = segmenter._runner.run

    def slow_run(images, names):
        assert all_read.wait(30)
        counts.append(len(images))
        return run(images, names)

    def frames():
        yield from map(random_frame, range(15))
        all_read.set()

    monkeypatch.setattr(segmenter._runner, "run", slow_run)
    assert len(list(segmenter.stream(frames()))) == sum(counts) == 15
    assert max(counts) == 4


@pytest.mark.parametrize(("ahead", "limit", "most"), [(1, 2**20, 1), (None, 2**20, 5), (100, 3000, 2)])
def test_an_endless_source_is_read_only_a_little_ahead(open_model, monkeypatch, ahead, limit, most):
    monkeypatch.setattr(streaming, "MAX_BYTES", limit)
    read = []
    stream = open_model().stream((read.append(n) or random_frame() for n in itertools.count()), ahead=ahead)
    for count in range(1, 30):
        next(stream)
        assert len(read) <= count + most
    stream.close()


@pytest.mark.parametrize("error", [OSError("unplugged"), KeyboardInterrupt()])
def test_the_sources_error_comes_after_the_frames_before_it(open_model, error):
    def frames():
        yield from map(random_frame, range(6))
        raise error

    found = []
    with pytest.raises(type(error)):
        found.extend(open_model(ANY_BATCH).stream(frames()))
    np.testing.assert_array_equal(found, [brightest(random_frame(seed)) for seed in range(6)])


def test_a_bad_frame_a_bad_option_and_a_closed_model_are_explained(open_model):
    segmenter = open_model()
    stream = segmenter.stream([random_frame(), random_frame()[..., 0]])
    next(stream)
    with pytest.raises(InputError, match="grey"):
        next(stream)
    with pytest.raises(InputError, match="in a list"):
        segmenter.stream(random_frame())
    with pytest.raises(UsageError, match="ahead is 0"):
        segmenter.stream([], ahead=0)
    segmenter.close()
    with pytest.raises(UsageError, match="is closed"):
        list(segmenter.stream([random_frame()]))


def test_a_stalled_source_does_not_hold_up_closing_and_is_read_no_further(open_model, monkeypatch):
    monkeypatch.setattr(streaming, "READER_WAIT", 0.01)
    stalled, resumed, read = threading.Event(), threading.Event(), []

    def camera():
        yield random_frame()
        stalled.set()
        resumed.wait(30)
        yield random_frame()
        read.append("more")

    stream = open_model().stream(camera())
    next(stream)
    assert stalled.wait(30)
    stream.close()
    [reader] = [thread for thread in threading.enumerate() if thread.name.startswith("urma-stream")]
    resumed.set()
    reader.join()
    assert not read


LEFT_OPEN = """
import itertools, sys
import numpy as np
from urma.runtime import Segmenter

stream = Segmenter(sys.argv[1], device="cpu").stream(itertools.repeat(np.zeros((900, 900, 3), np.uint8)))
print(next(stream).shape)
"""


def test_a_process_ends_cleanly_with_a_stream_left_open(model):
    done = subprocess.run(
        [sys.executable, "-c", LEFT_OPEN, model], capture_output=True, text=True, timeout=60
    )
    assert (done.stdout, done.stderr, done.returncode) == ("(900, 900)\n", "", 0)


def test_several_cameras_stream_through_one_model(open_model):
    segmenter = open_model(ANY_BATCH)
    cameras = [np.stack([random_frame(20 * camera + n) for n in range(20)]) for camera in range(3)]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda frames: list(segmenter.stream(frames)), cameras))
    np.testing.assert_array_equal(found, brightest(np.stack(cameras)))
