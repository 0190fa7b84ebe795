import pytest

from support.fake_gpu import FakeGpu
from support.fake_gpu_cuda import DRIVERS
from support.fake_gpu_tensorrt import install_tensorrt, write_engine
from support.graphs import write_onnx


@pytest.fixture
def model(tmp_path):
    return write_onnx(tmp_path / "model.onnx")


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    """Puts the stand-in GPU behind a CUDA package, and afterwards holds that the test left it empty."""
    gpu = FakeGpu()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def install(driver):
        gpu.module = DRIVERS[driver](monkeypatch, gpu)
        install_tensorrt(monkeypatch, gpu)
        return gpu

    yield install
    assert (gpu.held(), gpu.faults) == ([], [])


@pytest.fixture(params=DRIVERS)
def gpu(request, stand_in):
    return stand_in(request.param)


@pytest.fixture
def engine(model, gpu):
    return write_engine(model, gpu.facts)
