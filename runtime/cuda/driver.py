"""The little of CUDA that the runtime needs: what a driver does, and how it fails."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from urma.errors import UnavailableError


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str  # the compute capability, as in 8.6

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability})"


@dataclass(frozen=True)
class Buffer:
    """Pinned host memory, and the address of as many bytes on the GPU."""

    host: NDArray[Any]
    address: int

    def shaped(self, shape: tuple[int, ...]) -> "Buffer":
        """The start of both memories, as an array of a shape that is no larger."""
        return Buffer(self.host.reshape(-1)[: math.prod(shape)].reshape(shape), self.address)


Launch = Callable[[int, int, NDArray[np.int64]], None]  # blocks, threads in each, and a struct's fields


class Driver(Protocol):
    """One stream on one GPU, and its buffers. Every other method is called inside `current()`."""

    gpu: Gpu
    has_graphs: bool

    def current(self) -> AbstractContextManager[None]:
        """Make the GPU's primary context, which TensorRT and torch use too, current in this thread."""

    def create_stream(self) -> int:
        """Create the stream that the copies use, and give its handle."""

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer: ...

    def reserve(self, nbytes: int) -> int:
        """The address of memory on the GPU alone."""

    def load_kernel(self, ptx: bytes, name: str) -> Launch:
        """What queues a kernel whose one parameter is a struct of 64-bit fields."""

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Queue a copy within the GPU."""

    def upload(self, buffer: Buffer) -> None:
        """Queue a copy to the GPU."""

    def download(self, buffer: Buffer) -> None:
        """Queue a copy from the GPU."""

    def capture(self, enqueue: Callable[[], bool]) -> bool:
        """Record what `enqueue` puts on the stream as a CUDA graph, without running it, if that works."""

    def replay(self) -> None:
        """Queue the graph."""

    def drop_graph(self) -> None:
        """Free the graph, if there is one."""

    def synchronize(self) -> None:
        """Wait for all that is queued."""

    def release(self) -> None:
        """Free the graph, the buffers, the kernels and the stream."""


def no_driver(cause: str) -> UnavailableError:
    return UnavailableError(
        f"There is no usable NVIDIA GPU ({cause}). Check that nvidia-smi lists one, "
        "or run an .onnx file on the CPU."
    )


def check_index(index: int, count: int) -> None:
    if count == 0:
        raise no_driver("the driver found none")
    if index >= count:
        raise UnavailableError(
            f"There is no GPU cuda:{index}. The last one on this machine is cuda:{count - 1}."
        )


def failure(cause: str) -> UnavailableError:
    return UnavailableError(f"The GPU failed ({cause}). Check its state and free memory with nvidia-smi.")
