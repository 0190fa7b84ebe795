"""Keeps this process's models off the GPU while ONNX Runtime captures a CUDA graph.

It captures in CUDA's global mode, where a wait or an allocation in any thread fails, and spoils the capture.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_changed = threading.Condition()
_users: set[int] = set()  # threads
_capturers: list[int] = []  # threads, of which the first has its turn


@contextmanager
def using_gpu() -> Iterator[None]:
    thread = threading.get_ident()
    if thread in _users:
        yield
        return
    try:
        with _changed:
            _changed.wait_for(lambda: not _capturers)
            _users.add(thread)
        yield
    finally:
        with _changed:
            _users.discard(thread)
            _changed.notify_all()


@contextmanager
def capturing() -> Iterator[None]:
    """Inside `using_gpu`: wait until every other thread has left it, or waits here too."""
    thread = threading.get_ident()
    try:
        with _changed:
            _capturers.append(thread)
            _changed.notify_all()
            _changed.wait_for(lambda: _capturers[0] == thread and _users <= set(_capturers))
        yield
    finally:
        with _changed:
            _capturers.remove(thread)
            _changed.notify_all()
