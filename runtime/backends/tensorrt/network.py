"""A TensorRT execution context on a lane's stream and buffers, which replays a CUDA graph."""

from collections.abc import Callable, Mapping
from typing import Any

from urma.runtime.cuda.arrays import GpuArray
from urma.runtime.cuda.driver import Driver
from urma.runtime.info import INPUT


class TensorRtNetwork:
    """`check` takes a call's result and what it was to do, and raises with TensorRT's reason."""

    def __init__(
        self, context: Any, check: Callable[[bool, str], None], driver: Driver, stream: int, *, capture: bool
    ) -> None:
        self._context, self._check, self._driver, self._stream = context, check, driver, stream
        self._capture = capture
        self._shape: tuple[int, ...] | None = None  # of the input, in the last run
        self._has_graph = False

    def enqueue(self, tensors: Mapping[str, GpuArray]) -> None:
        """A shape's first run is plain, since TensorRT then does work that cannot be captured."""
        if tensors[INPUT].shape != self._shape:
            self._bind(tensors)
        elif self._capture and not self._has_graph:
            self._has_graph = self._driver.capture(self._execute)
            self._check(self._has_graph, "capture a CUDA graph of")
        if self._has_graph:
            self._driver.replay()
        else:
            self._check(self._execute(), "run")
        self._shape = tensors[INPUT].shape

    def close(self) -> None:
        try:
            self._driver.drop_graph()
        finally:
            self._context = None

    def _execute(self) -> bool:
        return self._context.execute_async_v3(self._stream)

    def _bind(self, tensors: Mapping[str, GpuArray]) -> None:
        """A graph holds the context's state as it was captured, so it goes when the shape changes."""
        self._shape, self._has_graph = None, False
        self._driver.drop_graph()
        self._check(self._context.set_input_shape(INPUT, tensors[INPUT].shape), "set the input's shape in")
        for name, tensor in tensors.items():
            fits = tuple(self._context.get_tensor_shape(name)) == tensor.shape
            self._check(fits and self._context.set_tensor_address(name, tensor.address), f"bind {name!r} in")
