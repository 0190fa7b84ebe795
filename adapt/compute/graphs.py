"""Replaying a training step as one CUDA graph, so that the GPU does not wait for Python."""

import pickle
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from urma.adapt.compute import distributed
from urma.adapt.compute.devices import Compute
from urma.errors import first_line
from urma.system.progress import log

Step = Callable[..., Tensor]

_WARM_UP = 3  # eager steps. The first sets up libraries and loss scaling, and the other two are compared
_READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = "index", "index_put", "index_put_", "_index_put_impl_"


class Trace(TorchDispatchMode):
    """Lists the operations of a block, and among them those for which a GPU and its host would wait."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.operations: list[tuple[object, ...]] = []  # with the shapes and numbers that a graph would fix
        self.waits: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or else torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        name, leaves = func.overloadpacket.__name__, tree_leaves((args, kwargs, result))
        tensors = [each for each in leaves if isinstance(each, Tensor)]
        numbers = [repr(each) for each in leaves if isinstance(each, int | float)]
        self.operations.append((name, *numbers, *(each.shape for each in tensors)))
        if name in _INDEXING:  # only a mask gives a shape that depends on the data
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            reads = not _READS.isdisjoint(func.tags)
        copies = name in ("_to_copy", "copy_") and len({each.device for each in tensors}) > 1
        uploads = name == "lift_fresh" and result.device.type == self.device.type  # torch.tensor(values)
        if reads or copies or uploads:
            self.waits.append(name)
        return result


class Cuda:
    """The calls to CUDA that replaying needs. Capturing must not happen on the default stream."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream = device, torch.cuda.Stream(device)

    def run(self, work: Callable[[], Tensor]) -> Tensor:
        usual = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(usual)
        with torch.cuda.stream(self.stream):
            result = work()
        usual.wait_stream(self.stream)
        return result

    def capture(self, work: Callable[[], Tensor]) -> tuple[Callable[[], object], Tensor]:
        """What replays the work, and the tensor that each replay fills. The work is only recorded."""
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[self.stream.device_index]
        state = generator.clone_state()
        torch.cuda.synchronize(self.device)
        try:
            torch.cuda.empty_cache()  # a graph has its own pool, so the eager steps' memory would lie idle
            with torch.cuda.stream(self.stream):
                graph.capture_begin(capture_error_mode="thread_local")  # another thread pins memory meanwhile
                try:
                    return graph.replay, work()
                finally:
                    graph.capture_end()
        except RuntimeError:
            generator.graphsafe_set_state(state)  # a capture that fails leaves the generator unusable
            raise


class Replayed:
    """A step whose tensors keep their shapes. Its result is valid until the next call.

    It is in no reference cycle, so its graph goes when it does: one that was collected during another's
    capture would spoil that.
    """

    def __init__(self, step: Step, cuda: Cuda) -> None:
        self.step, self.cuda, self.is_eager = step, cuda, False
        self._traces: list[Trace] = []
        self._replay: Callable[[], object] | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        if len(self._traces) < _WARM_UP:
            return self._warm_up(inputs)
        if not (self._replay or self.is_eager):
            self._capture(inputs)
        if not self._replay:
            return self.step(*inputs)
        for fixed, new in zip(self._inputs, inputs, strict=True):
            fixed.copy_(new)
        self._replay()
        return self._result

    def _warm_up(self, inputs: Sequence[Tensor]) -> Tensor:
        trace, random_state = Trace(self.cuda.device), self._host_random_state()

        def traced() -> Tensor:
            with trace:
                return self.step(*inputs)

        result = self.cuda.run(traced)
        self._traces.append(trace)
        if len(self._traces) == _WARM_UP:
            if trace.waits:
                self._stay_eager(f"it waits for the host in {trace.waits[0]}")
            elif random_state != self._host_random_state():
                self._stay_eager("it draws random numbers on the host")
            elif trace.operations != self._traces[-2].operations:
                self._stay_eager("its operations differ from step to step")
        return result

    def _host_random_state(self) -> bytes:
        in_torch = None if self.cuda.device.type == "cpu" else torch.get_rng_state().numpy()
        return pickle.dumps((random.getstate(), np.random.get_state(), in_torch))

    def _capture(self, inputs: Sequence[Tensor]) -> None:
        self._inputs = [each.clone() for each in inputs]
        try:
            self._replay, self._result = self.cuda.capture(lambda: self.step(*self._inputs))
        except RuntimeError as error:
            self._stay_eager(first_line(error))

    def _stay_eager(self, why: str) -> None:
        log.info(f"The step cannot be a CUDA graph, so it runs eagerly, with the same result: {why}.")
        self.is_eager = True


def replayed(step: Step, compute: Compute) -> Step:
    """The step as fast as this device can repeat it. DistributedDataParallel needs the host in each."""
    return Replayed(step, Cuda(compute.device)) if compute.is_gpu and distributed.size() == 1 else step


def slow_steps(step: Step) -> int:
    """How many of its first calls say nothing of its speed."""
    return _WARM_UP + 1 if isinstance(step, Replayed) else 1
