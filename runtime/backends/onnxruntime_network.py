"""An ONNX Runtime session on a lane's stream and buffers, which replays CUDA graphs."""

import queue
import threading
import traceback
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from typing import Any

from urma.runtime.cuda.arrays import GpuArray
from urma.runtime.cuda.gate import capturing
from urma.runtime.info import INPUT

NO_GRAPH = -1  # as a gpu_graph_id


class OnnxRuntimeNetwork:
    """The CUDA provider keeps its graphs for each thread, so one thread of its own makes every call.

    Only `graph_shapes` are captured, all while the model loads: a capture stops the other models.
    """

    def __init__(
        self, ort: Any, start: Callable[[], Any], device: int, graph_shapes: Collection[tuple[int, ...]]
    ) -> None:
        self._ort, self._device = ort, device
        self._graph_ids = {shape: number for number, shape in enumerate(graph_shapes, 1)}
        self._session: Any = None
        self._bound: dict[tuple[int, ...], tuple[Any, Any]] = {}
        self._calls: queue.SimpleQueue[tuple[Callable[[], None], Future[None]] | None] = queue.SimpleQueue()
        # An executor would refuse work once the main thread ends, though cameras' threads may go on.
        self._thread = threading.Thread(target=self._serve, name="urma-onnxruntime", daemon=True)
        self._thread.start()
        try:
            self._call(lambda: setattr(self, "_session", start()))
        except BaseException:
            self.close()
            raise

    def enqueue(self, tensors: Mapping[str, GpuArray]) -> None:
        shape = tensors[INPUT].shape
        with capturing() if shape in self._graph_ids and shape not in self._bound else nullcontext():
            self._call(partial(self._run, tensors))

    def close(self) -> None:
        self._calls.put(None)
        if self._thread is not threading.current_thread():  # where the garbage collector may call this
            self._thread.join()

    def _run(self, tensors: Mapping[str, GpuArray]) -> None:
        shape = tensors[INPUT].shape
        bound = self._bound.get(shape) or self._bind(tensors, self._graph_ids.get(shape, NO_GRAPH))
        self._session.run_with_iobinding(*bound)
        if shape in self._graph_ids:
            self._bound[shape] = bound

    def _bind(self, tensors: Mapping[str, GpuArray], graph_id: int) -> tuple[Any, Any]:
        binding, options = self._session.io_binding(), self._ort.RunOptions()
        for name, tensor in tensors.items():
            bind = binding.bind_input if name == INPUT else binding.bind_output
            bind(name, "cuda", self._device, tensor.dtype.type, tensor.shape, tensor.address)
        options.add_run_config_entry("gpu_graph_id", str(graph_id))
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")  # the lane waits
        return binding, options

    def _call(self, function: Callable[[], None]) -> None:
        done: Future[None] = Future()
        self._calls.put((function, done))
        try:
            done.result()
        finally:  # after Ctrl-C too, since the stream is not free before
            done.exception()

    def _serve(self) -> None:
        for function, done in iter(self._calls.get, None):
            try:
                function()
            except BaseException as error:
                traceback.clear_frames(error.__traceback__)  # they would keep the session past its stream
                done.set_exception(error)
            else:
                done.set_result(None)
        self._bound.clear()
        self._session = None
