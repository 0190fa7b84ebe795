"""Loading that overlaps compute."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from urma.system.hardware import cores

T = TypeVar("T")
R = TypeVar("R")


def prefetch(load: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Iterator[R]:
    """`map(load, items)` in order, a bounded number of items ahead.

    Threads are enough because Pillow and NumPy release the GIL, and unlike worker processes they
    behave the same on every operating system. With one worker, the calls also run in order.
    """
    workers = workers or min(8, max(1, cores() // 2))
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
