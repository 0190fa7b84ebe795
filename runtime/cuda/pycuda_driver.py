"""The CUDA driver through pycuda, whose calls raise when they fail."""

import importlib
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.errors import first_line
from urma.runtime.cuda.driver import Buffer, Gpu, Launch, check_index, failure, no_driver

NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING, for which pycuda has no name


class PycudaDriver:
    has_graphs = False

    def __init__(self, index: int) -> None:
        try:
            self._cuda = cuda = importlib.import_module("pycuda.driver")
        except ImportError as error:  # it links against libcuda
            raise no_driver(first_line(error)) from None
        try:
            cuda.init()
            check_index(index, cuda.Device.count())
            device = cuda.Device(index)
            major, minor = device.compute_capability()
            self.gpu = Gpu(device.name(), f"{major}.{minor}")
        except cuda.Error as error:
            raise no_driver(first_line(error)) from None
        self._index = index
        self._owned = ExitStack()
        self._stream: Any = None

    @contextmanager
    def current(self) -> Iterator[None]:
        try:
            _primary_context(self._cuda, self._index).push()
            try:
                yield
            finally:
                self._cuda.Context.pop()
        except self._cuda.Error as error:
            traceback.clear_frames(error.__traceback__)  # they would keep the stream alive with the error
            raise failure(first_line(error)) from None

    def create_stream(self) -> int:
        self._stream = self._cuda.Stream(NON_BLOCKING)
        return int(self._stream.handle)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        host = self._cuda.pagelocked_empty(shape, dtype)
        self._owned.callback(host.base.free)
        return Buffer(host, self.reserve(host.nbytes))

    def reserve(self, nbytes: int) -> int:
        memory = self._cuda.mem_alloc(nbytes)
        self._owned.callback(memory.free)
        return int(memory)

    def load_kernel(self, ptx: bytes, name: str) -> Launch:
        kernels = [self._cuda.module_from_buffer(ptx + b"\0").get_function(name)]
        self._owned.callback(kernels.clear)  # pycuda unloads a module with its last function

        def launch(blocks: int, threads: int, fields: NDArray[np.int64]) -> None:
            kernels[0](*fields, block=(threads, 1, 1), grid=(blocks, 1), stream=self._stream)

        return launch

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._cuda.memcpy_dtod_async(target, source, nbytes, self._stream)

    def upload(self, buffer: Buffer) -> None:
        self._cuda.memcpy_htod_async(buffer.address, buffer.host, self._stream)

    def download(self, buffer: Buffer) -> None:
        self._cuda.memcpy_dtoh_async(buffer.host, buffer.address, self._stream)

    def capture(self, enqueue: Callable[[], bool]) -> bool:
        return False

    def replay(self) -> None:
        raise failure("there is no CUDA graph to replay")

    def drop_graph(self) -> None:
        pass

    def synchronize(self) -> None:
        self._stream.synchronize()

    def release(self) -> None:
        self._stream = None  # pycuda destroys a stream with its last reference
        self._owned.close()


@cache
def _primary_context(cuda: Any, index: int) -> Any:
    """Kept until the process ends: pycuda's detach() pushes a primary context and never pops it."""
    return cuda.Device(index).retain_primary_context()
