"""The processes that torchrun starts for one run. Without torchrun, this process is the only one.

Every process must make the same calls here in the same order, because each call waits for the others.
"""

import atexit
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn.modules.batchnorm import _NormBase

from urma.errors import UrmaError
from urma.system.progress import console, log

T = TypeVar("T")


@contextmanager
def joined() -> Iterator[None]:
    """Join the other processes, if there are any. Only the leader then speaks."""
    launched = int(os.environ.get("WORLD_SIZE") or 1) > 1 and {"RANK", "MASTER_ADDR"} <= os.environ.keys()
    if launched and not dist.is_initialized():
        gpus = torch.cuda.is_available() and dist.is_nccl_available()
        dist.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo")
        atexit.register(dist.destroy_process_group)
    level, quiet = log.level, console.quiet
    if not is_leader():
        log.setLevel(logging.ERROR)
        console.quiet = True
    try:
        yield
    finally:
        log.setLevel(level)
        console.quiet = quiet


def size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if size() > 1 else 0


def is_leader() -> bool:
    """The leader writes the record, the metrics, the saved state and the weights."""
    return rank() == 0


def share(items: Sequence[T]) -> Sequence[T]:
    """This process's part of the work."""
    return items[rank() :: size()]


def all_reduce(values: Tensor) -> Tensor:
    """The sum over the processes, in place."""
    if size() > 1:
        dist.all_reduce(values)
    return values


def any_process(vote: bool) -> bool:
    return bool(all_reduce(torch.tensor(int(vote)))) if size() > 1 else vote


def barrier() -> None:
    any_process(False)


def from_leader(work: Callable[[], T]) -> T:
    """What `work` returns or raises in the leader, which alone calls it."""
    if size() == 1:
        return work()
    outcome: list[Any] = [None, None]
    if is_leader():
        try:
            outcome[0] = work()
        except (UrmaError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1]:
        raise outcome[1]
    return outcome[0]


def in_parallel(network: nn.Module) -> nn.Module:
    """The network, with its gradients averaged over the processes. Some have heads that no loss reaches."""
    if size() == 1:
        return network
    return nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)


def no_sync(network: nn.Module) -> AbstractContextManager[None]:
    """In this block gradients add up in each process, and are not sent to the others yet."""
    return network.no_sync() if isinstance(network, nn.parallel.DistributedDataParallel) else nullcontext()


def average_statistics(network: nn.Module) -> None:
    """Give the normalisation layers that are training the mean of every process's running statistics."""
    if size() == 1:
        return
    layers = (layer for layer in network.modules() if isinstance(layer, _NormBase) and layer.training)
    pairs = ((layer.running_mean, layer.running_var) for layer in layers)
    if statistics := [values for pair in pairs for values in pair if values is not None]:
        means = all_reduce(torch.cat(statistics)) / size()
        for values, mean in zip(statistics, means.split([len(each) for each in statistics]), strict=True):
            values.copy_(mean)


def lost(error: BaseException) -> bool:
    """Whether the error says that another process is gone. gloo's are plain RuntimeErrors."""
    return (
        size() > 1
        and isinstance(error, RuntimeError)
        and (isinstance(error, dist.DistError) or "gloo" in str(error).lower())
    )
