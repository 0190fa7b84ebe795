"""The exporter's quick check, so that nobody learns hours later that a model cannot be exported."""

import importlib
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from logging.handlers import BufferingHandler
from typing import Any

from urma.errors import UrmaError
from urma.system import hardware
from urma.system.progress import log

SPARE_CORES = 4  # with fewer, a second process only takes time from the first
_SLOW_IMPORTS = "torch._dynamo", "torch.onnx", "onnxscript"
# multiprocessing would run the caller's script again, and its worker would outlive a parent that is killed.
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from urma.cli.preflight import serve; serve()"


@contextmanager
def export_check(**options: Any) -> Iterator[Callable[..., object]]:
    """`adapt`'s `preflight`. With cores to spare it runs beside the work, in a process that starts now.

    Under torchrun only the first process checks.
    """
    if hardware.cores() < SPARE_CORES or os.environ.get("RANK", "0") != "0":
        yield partial(_check, **options)
        return
    # In a session of its own, Ctrl-C passes it by. The network's own output shows in this process.
    worker = subprocess.Popen(
        [sys.executable, "-c", _SERVE, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    unwanted = threading.Event()
    with worker, ThreadPoolExecutor(1) as pool:
        try:
            yield lambda *arguments: pool.submit(_ask, worker, pickle.dumps((arguments, options)), unwanted)
        finally:  # its answer has been read, or is no longer wanted
            unwanted.set()
            worker.kill()


def _ask(worker: "subprocess.Popen[bytes]", request: bytes, unwanted: threading.Event) -> None:
    answer, _ = worker.communicate(request)
    if not answer:
        if not unwanted.is_set():
            log.warning("The check that this model exports broke off. urma export will show whether it does.")
        return
    warnings, refusal = pickle.loads(answer)
    for warning in warnings:
        log.warning(warning)
    if refusal:
        raise refusal


def serve() -> None:
    """The second process. It reads one request, and answers with the check's warnings and its refusal."""
    answers, refusal = os.fdopen(os.dup(1), "wb"), None
    os.dup2(2, 1)
    for module in _SLOW_IMPORTS:
        with suppress(ImportError):  # the check names the extra to install
            importlib.import_module(module)
    arguments, options = pickle.load(sys.stdin.buffer)
    log.addHandler(said := BufferingHandler(sys.maxsize))
    try:
        _check(*arguments, **options)
    except UrmaError as error:
        refusal = error
    with answers:
        pickle.dump(
            ([each.getMessage() for each in said.buffer if each.levelno > logging.INFO], refusal), answers
        )
    os._exit(0)  # unloading torch takes a second


def _check(*arguments: Any, **options: Any) -> None:
    from urma.export import check_exportable

    check_exportable(*arguments, **options)
