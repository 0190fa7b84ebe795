"""The exporter's quick check, so that nobody learns hours later that a model cannot be exported."""

import importlib
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from urma.system import hardware

_SPARE_CORES = 4  # with fewer, a second process only takes time from the first
_SLOW_IMPORTS = "torch._dynamo", "torch.onnx", "onnxscript"


@contextmanager
def export_check(**options: Any) -> Iterator[Callable[..., object]]:
    """`adapt`'s `preflight`. With cores to spare it runs beside the work, in a process that starts now."""
    if hardware.cores() < _SPARE_CORES:
        yield partial(_check, **options)
        return
    before = set(multiprocessing.active_children())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_prepare)
        workers = set(multiprocessing.active_children()) - before
        try:
            yield partial(pool.submit, _check, **options)
        finally:  # its answer has been read, or is no longer wanted
            for worker in workers:
                worker.kill()


def _prepare() -> None:
    signal.signal(
        signal.SIGINT, signal.SIG_IGN
    )  # Ctrl-C reaches both processes, and is the first one's to answer
    for module in _SLOW_IMPORTS:
        importlib.import_module(module)


def _check(*arguments: Any, **options: Any) -> None:
    from urma.export import check_exportable

    check_exportable(*arguments, **options)
