import threading
from contextlib import ExitStack

import pytest

from support.fake_gpu_onnxruntime import install_onnxruntime_cuda
from support.fake_gpu_tensorrt import write_engine
from support.graphs import INFO, write_onnx
from urma.runtime import Segmenter


class Machine:
    """The stand-in GPU with one back end. `on_cpu` is the same model on the real ONNX Runtime."""

    def __init__(self, backend, gpu, folder, stack):
        self.backend, self.gpu, self._folder, self._stack = backend, gpu, folder, stack

    def write(self, info=INFO):
        path = write_onnx(self._folder / "m.onnx", info)
        return write_engine(path, self.gpu.facts, info) if self.backend == "tensorrt" else path

    def load(self, info=INFO, device="cuda", **options):
        return self._stack.enter_context(Segmenter(self.write(info), device=device, **options))

    def on_cpu(self, info=INFO, **options):
        return Segmenter(write_onnx(self._folder / "cpu.onnx", info), device="cpu", threads=1, **options)


@pytest.fixture(params=["onnxruntime", "tensorrt"])
def machine(request, stand_in, monkeypatch, tmp_path):
    backend, _, driver = request.param.partition(" on ")
    gpu = stand_in(driver or "cuda-bindings")
    install_onnxruntime_cuda(monkeypatch, gpu)
    with ExitStack() as stack:
        yield Machine(backend, gpu, tmp_path, stack)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("urma-")]
