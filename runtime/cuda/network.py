"""What a back end gives the fast path: its network, run on a stream and on memory that are not its own."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Protocol

from urma.runtime.cuda.arrays import GpuArray
from urma.runtime.cuda.driver import Driver


class Network(Protocol):
    """Both methods are called inside the driver's `current()`, by one thread at a time."""

    def enqueue(self, tensors: Mapping[str, GpuArray]) -> None:
        """Queue one run from the input to the outputs. Their shapes may change, and their addresses never."""

    def close(self) -> None: ...


class Variant(NamedTuple):
    """One way to run a network. `open` takes a driver, its stream, and the input shapes that are checked."""

    features: tuple[str, ...]
    open: Callable[[Driver, int, Collection[tuple[int, ...]]], Network]

    def __str__(self) -> str:
        return ", ".join((*self.features, "resizing on the GPU"))
