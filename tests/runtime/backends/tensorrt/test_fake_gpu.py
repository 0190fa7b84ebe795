"""The stand-in is worth something only if wrong code fails on it, and if its API is the real one."""

import ctypes.util
from contextlib import nullcontext

import numpy as np
import pytest

from support import fake_gpu_tensorrt
from support.fake_gpu import Misuse, Tensor
from support.fake_gpu_tensorrt import write_engine
from support.graphs import brightest, random_frame
from urma.runtime import Segmenter
from urma.runtime.backends.tensorrt.runner import TensorRtRunner
from urma.runtime.cuda.driver import Buffer


@pytest.fixture
def runner(engine):
    runner = TensorRtRunner(engine, "cuda")
    yield runner
    with runner._driver.current():
        runner._driver.synchronize()
    runner.close()


def by_hand(runner, steps, change=lambda buffer: buffer, stream=None):
    """Whether these steps, in this order, give the right labels."""
    driver, image, labels = runner._driver, runner._inputs["image"], runner._outputs["labels"]
    image.host[0] = frame = random_frame()
    actions = {
        "up": lambda: driver.upload(change(image)),
        "run": lambda: runner._context.execute_async_v3(runner._stream if stream is None else stream),
        "down": lambda: driver.download(labels),
        "wait": driver.synchronize,
        "capture": lambda: driver.capture(runner._enqueue),
        "replay": driver.replay,
        "reshape": lambda: runner._context.set_input_shape("image", image.host.shape),
        "overwrite": lambda: image.host.fill(0),
    }
    with driver.current():
        for step in steps.split():
            actions[step]()
    return np.array_equal(labels.host[0], brightest(frame))


def test_the_right_steps_give_the_right_labels(runner):
    assert by_hand(runner, "up run down wait")


@pytest.mark.parametrize(
    "steps",
    [
        "up run down",
        "up run wait down",
        "run up down wait",
        "up down run wait",
        "run down wait",
        "up down wait",
        "up overwrite run down wait",
    ],
)
def test_a_missing_wait_or_a_wrong_order_gives_wrong_labels(runner, steps):
    assert not by_hand(runner, steps)


with_graphs = pytest.mark.parametrize("gpu", ["cuda-bindings"], indirect=True)


@with_graphs
@pytest.mark.parametrize(
    ("steps", "right"),
    [
        ("run wait capture up replay down wait", True),
        ("run wait up capture down wait", False),
        ("run wait capture replay up down wait", False),
        ("run wait capture up replay down", False),
    ],
)
def test_a_graph_computes_only_when_it_is_launched_in_order(runner, steps, right):
    assert by_hand(runner, steps) == right


@with_graphs
@pytest.mark.parametrize(
    ("steps", "message"),
    [("capture", "first run at a shape"), ("run wait capture reshape replay wait", "shape changed")],
)
def test_a_capture_too_early_or_a_stale_graph_is_caught(runner, steps, message):
    with pytest.raises(Misuse, match=message):
        by_hand(runner, steps)


@with_graphs
def test_waiting_inside_a_capture_is_caught(runner):
    with runner._driver.current(), pytest.raises(Misuse, match="while it was capturing"):
        runner._driver.capture(runner._driver.synchronize)


def test_a_short_copy_gives_wrong_labels(runner):
    assert not by_hand(runner, "up run down wait", lambda buffer: Buffer(buffer.host[:, :-1], buffer.address))


def test_a_copy_past_the_end_of_a_buffer_is_caught(runner):
    smaller = runner._outputs["labels"].address
    with pytest.raises(Misuse, match="overrun"):
        by_hand(runner, "up", lambda buffer: Buffer(buffer.host, smaller))


def test_a_binding_that_is_too_small_is_caught(runner):
    runner._context.set_tensor_address("image", runner._outputs["labels"].address)
    with pytest.raises(Misuse, match="overrun"):
        by_hand(runner, "run")


def test_memory_that_is_not_pinned_is_caught(runner):
    with pytest.raises(Misuse, match="not pinned"):
        by_hand(runner, "up", lambda buffer: Buffer(buffer.host.copy(), buffer.address))


def test_running_on_another_stream_gives_wrong_labels(runner, gpu):
    with runner._driver.current():
        other = gpu.create_stream()
        assert not by_hand(runner, "up run down wait", stream=other)
        gpu.destroy_stream(other)


def test_a_call_outside_the_context_is_caught(runner, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Misuse, match="no context"):
        patch.setattr(runner._driver, "current", nullcontext)
        runner.run(random_frame()[None])


def test_freeing_under_queued_work_is_caught(runner, gpu):
    by_hand(runner, "up")
    with runner._driver.current(), pytest.raises(Misuse, match="freed while work was queued"):
        gpu.free(gpu.device_memory, runner._inputs["image"].address)


def test_an_engine_freed_before_its_context_is_caught(engine, gpu):
    runner = TensorRtRunner(engine, "cuda")
    with runner._driver.current():
        runner._engine = None
    runner.close()
    assert gpu.faults.pop() == "IExecutionContext outlived its ICudaEngine"


@pytest.mark.parametrize(
    "name",
    [
        *("Runtime", "ICudaEngine", "IExecutionContext", "ILogger", "IRuntimeConfig", "IRuntimeCache"),
        *("DataType", "TensorIOMode", "TensorFormat", "CudaGraphStrategy"),
    ],
)
def test_the_stand_in_has_no_member_that_tensorrt_lacks(name):
    trt = pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx is not installed")
    members = {member for member in dir(getattr(fake_gpu_tensorrt, name)) if not member.startswith("_")}
    assert members and members <= set(dir(getattr(trt, name)))


@pytest.mark.skipif(
    ctypes.util.find_library("cuda") is not None, reason="the calls would reach a real driver"
)
def test_the_real_cuda_bindings_accept_the_arguments_of_every_call(stand_in, model):
    """They convert their arguments, and raise TypeError for wrong ones, before they look for the driver."""
    gpu = stand_in("cuda-bindings")
    with Segmenter(write_engine(model, gpu.facts)) as segmenter:
        segmenter.predict([Tensor(gpu, (8, 8, 3))] * 2)
    calls = dict(gpu.module.log)
    assert set(calls) == {name for name in vars(gpu.module) if name.startswith("cu")}
    for name, arguments in calls.items():
        with pytest.raises(RuntimeError, match=r"(?i)driver|libcuda|not found"):
            getattr(gpu.module.real, name)(*arguments)
    with pytest.raises(TypeError):
        gpu.module.real.cuMemcpyHtoDAsync("address", 0, 1, 0)
