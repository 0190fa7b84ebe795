"""The caller's tensors on GPUs: taking them in by DLPack, copying them, and moving them for a plain path."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from urma.errors import UsageError
from urma.runtime.cuda.arrays import GpuArray, SupportsDLPack, from_dlpack
from urma.runtime.cuda.driver import Driver
from urma.runtime.cuda.drivers import open_driver
from urma.runtime.cuda.gate import using_gpu
from urma.runtime.cuda.staging import Staging, capacity_for


@dataclass
class _Port:
    driver: Driver
    stream: int
    staging: Staging
    spare: defaultdict[int, list[int]] = field(default_factory=lambda: defaultdict(list))  # by capacity


class Transfers:
    """Each call has finished on the GPU when it returns. Nothing is held until a tensor comes."""

    def __init__(self) -> None:
        self._ports: dict[int, _Port] = {}
        self._lock = threading.Lock()
        self._closed = False

    def view(self, tensor: SupportsDLPack, device: int) -> GpuArray:
        with self._port(device) as port:
            array = from_dlpack(tensor, port.stream)
            port.driver.synchronize()
        return array

    def copy(self, array: GpuArray) -> GpuArray:
        start, nbytes = array.span
        with self._port(array.device) as port:
            spare = port.spare[capacity := capacity_for(nbytes)]
            block = spare.pop() if spare else port.driver.reserve(capacity)
            kept = replace(array, address=block + array.address - start, owner=None)
            weakref.finalize(kept, spare.append, block)
            port.driver.copy(block, start, nbytes)
            port.driver.synchronize()
        return kept

    def read(self, array: GpuArray) -> NDArray[Any]:
        with self._port(array.device) as port:
            return port.staging.read(array)

    def write(self, array: GpuArray, values: NDArray[Any]) -> None:
        with self._port(array.device) as port:
            port.staging.write(array, values)

    def close(self) -> None:
        with self._lock, ExitStack() as stack:
            self._closed = True
            while self._ports:
                stack.callback(_release, self._ports.popitem()[1].driver)

    @contextmanager
    def _port(self, device: int) -> Iterator[_Port]:
        with using_gpu(), self._lock:
            if self._closed:
                raise UsageError("The Segmenter is closed. Create another.")
            driver = self._ports[device].driver if device in self._ports else open_driver(device)
            with driver.current():
                if device not in self._ports:
                    self._ports[device] = _Port(driver, driver.create_stream(), Staging(driver))
                yield self._ports[device]


def _release(driver: Driver) -> None:
    with driver.current():
        driver.release()
