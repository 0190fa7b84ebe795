"""The CUDA driver through NVIDIA's cuda-bindings, whose calls return a status and then their results."""

import ctypes
import importlib
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.errors import UnavailableError
from urma.runtime.cuda.driver import Buffer, Gpu, Launch, check_index, failure, no_driver
from urma.system.progress import log


class CudaBindingsDriver:
    has_graphs = True

    def __init__(self, index: int) -> None:
        try:
            self._cuda = cuda = importlib.import_module("cuda.bindings.driver")
            (status,) = cuda.cuInit(0)
        except (ImportError, RuntimeError):  # the first call raises where libcuda is absent
            raise no_driver("cuda-bindings could not load the NVIDIA driver") from None
        if status != cuda.CUresult.CUDA_SUCCESS:
            raise no_driver(f"cuInit gave {status.name}")
        check_index(index, _call(cuda, "cuDeviceGetCount"))
        device = _call(cuda, "cuDeviceGet", index)
        attributes = cuda.CUdevice_attribute
        major, minor = (
            _call(cuda, "cuDeviceGetAttribute", attribute, device)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        name = _call(cuda, "cuDeviceGetName", 256, device).partition(b"\0")[0]
        self.gpu = Gpu(name.decode(errors="replace"), f"{major}.{minor}")
        self._index = index
        self._owned = ExitStack()
        self._graph: Any = None

    @contextmanager
    def current(self) -> Iterator[None]:
        _call(self._cuda, "cuCtxPushCurrent", _primary_context(self._cuda, self._index))
        try:
            yield
        finally:
            _call(self._cuda, "cuCtxPopCurrent")

    def create_stream(self) -> int:
        flags = int(self._cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._stream = self._own("cuStreamDestroy", _call(self._cuda, "cuStreamCreate", flags))
        return int(self._stream)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        size = math.prod(shape) * dtype.itemsize
        pinned = self._own("cuMemFreeHost", _call(self._cuda, "cuMemHostAlloc", size, 0))
        memory = memoryview((ctypes.c_ubyte * size).from_address(int(pinned)))
        return Buffer(np.frombuffer(memory, dtype).reshape(shape), self.reserve(size))

    def reserve(self, nbytes: int) -> int:
        return int(self._own("cuMemFree", _call(self._cuda, "cuMemAlloc", nbytes)))

    def load_kernel(self, ptx: bytes, name: str) -> Launch:
        module = self._own("cuModuleUnload", _call(self._cuda, "cuModuleLoadData", ptx + b"\0"))
        kernel = _call(self._cuda, "cuModuleGetFunction", module, name.encode())

        def launch(blocks: int, threads: int, fields: NDArray[np.int64]) -> None:
            parameters = np.array([fields.ctypes.data], np.uintp)  # CUDA copies them before it returns
            shape = blocks, 1, 1, threads, 1, 1
            _call(self._cuda, "cuLaunchKernel", kernel, *shape, 0, self._stream, parameters.ctypes.data, 0)

        return launch

    def copy(self, target: int, source: int, nbytes: int) -> None:
        _call(self._cuda, "cuMemcpyDtoDAsync", target, source, nbytes, self._stream)

    def upload(self, buffer: Buffer) -> None:
        host = buffer.host
        _call(self._cuda, "cuMemcpyHtoDAsync", buffer.address, host.ctypes.data, host.nbytes, self._stream)

    def download(self, buffer: Buffer) -> None:
        host = buffer.host
        _call(self._cuda, "cuMemcpyDtoHAsync", host.ctypes.data, buffer.address, host.nbytes, self._stream)

    def capture(self, enqueue: Callable[[], bool]) -> bool:
        cuda = self._cuda
        mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL  # other threads may use the GPU
        try:
            with ExitStack() as stack:
                _call(cuda, "cuStreamBeginCapture", self._stream, mode)
                try:
                    enqueued = enqueue()
                finally:  # a stream that is left capturing runs nothing again
                    recording = _call(cuda, "cuStreamEndCapture", self._stream)
                    stack.callback(_call, cuda, "cuGraphDestroy", recording)
                if enqueued:
                    self._graph = _call(cuda, "cuGraphInstantiate", recording, 0)
        except UnavailableError as error:
            log.debug(f"No CUDA graph was captured. {error}")
        return self._graph is not None

    def replay(self) -> None:
        _call(self._cuda, "cuGraphLaunch", self._graph, self._stream)

    def drop_graph(self) -> None:
        graph, self._graph = self._graph, None
        if graph is not None:
            _call(self._cuda, "cuGraphExecDestroy", graph)

    def synchronize(self) -> None:
        _call(self._cuda, "cuStreamSynchronize", self._stream)

    def release(self) -> None:
        with self._owned:
            self.drop_graph()

    def _own(self, free: str, handle: Any) -> Any:
        self._owned.callback(_call, self._cuda, free, handle)
        return handle


@cache
def _primary_context(cuda: Any, index: int) -> Any:
    """Kept until the process ends, as CUDA's own runtime keeps it."""
    return _call(cuda, "cuDevicePrimaryCtxRetain", _call(cuda, "cuDeviceGet", index))


def _call(cuda: Any, function: str, *arguments: object) -> Any:
    status, *results = getattr(cuda, function)(*arguments)
    if status != cuda.CUresult.CUDA_SUCCESS:
        raise failure(f"{function} gave {status.name}")
    return results[0] if results else None
