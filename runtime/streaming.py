"""Reading items in one thread, working on batches of them in others, and yielding the results in order."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from concurrent.futures import Future
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_BYTES = 512 * 2**20  # reading pauses while the items in flight weigh more
READER_WAIT = 2.0  # seconds. A reader that is stuck in its source cannot be interrupted, and ends after it


class _Entry(NamedTuple):
    result: Future  # type: ignore[type-arg]
    nbytes: int


class Pipeline(Generic[T, R]):
    """`work` turns up to `batch` neighbouring items of one `key` into a result each.

    A worker takes the items that are waiting, and never waits for more. At most `ahead` items have been read
    and not yet yielded. An error, from `items` or from `work`, is raised in its item's place.
    """

    def __init__(
        self,
        work: Callable[[list[T]], Sequence[R]],
        *,
        key: Callable[[T], Hashable],
        nbytes: Callable[[T], int],
        batch: int,
        workers: int,
        ahead: int,
    ) -> None:
        self._work, self._key, self._nbytes = work, key, nbytes
        self._batch, self._workers, self._ahead = batch, workers, ahead
        lock = threading.RLock()
        self._has_room, self._has_work, self._has_entry = (threading.Condition(lock) for _ in range(3))
        self._waiting: deque[tuple[T, Future[R]]] = deque()
        self._entries: deque[_Entry] = deque()
        self._bytes = 0
        self._ended = self._stopped = False

    def results(self, items: Iterator[T]) -> Generator[R, None, None]:
        reader = threading.Thread(target=self._read, args=(items,), name="urma-stream-reader", daemon=True)
        workers = [
            threading.Thread(target=self._serve, name="urma-stream-worker", daemon=True)
            for _ in range(self._workers)
        ]
        stop = weakref.finalize(self, self._stop, reader, workers)  # once: below, or as the process ends
        try:
            for thread in (*workers, reader):
                thread.start()
            while entry := self._oldest():
                entry.result.exception()  # waits, so that the item counts as in flight until it is done
                self._forget(entry)
                yield entry.result.result()
        finally:
            stop()

    def _oldest(self) -> _Entry | None:
        with self._has_entry:
            self._has_entry.wait_for(lambda: self._entries or self._ended)
            return self._entries[0] if self._entries else None

    def _forget(self, entry: _Entry) -> None:
        with self._has_room:
            self._entries.popleft()
            self._bytes -= entry.nbytes
            self._has_room.notify()

    def _stop(self, reader: threading.Thread, workers: list[threading.Thread]) -> None:
        with self._has_room:
            self._stopped = True
            self._waiting.clear()
            self._has_room.notify()
            self._has_work.notify_all()
        if threading.current_thread() in (reader, *workers):  # where the garbage collector may close a stream
            return
        for thread in filter(threading.Thread.is_alive, (*workers, reader)):
            thread.join(READER_WAIT if thread is reader else None)

    def _read(self, items: Iterator[T]) -> None:
        last: list[_Entry] = []
        try:
            while self._may_read():
                self._add(next(items))
        except StopIteration:
            pass
        except BaseException as error:
            last.append(_Entry(Future(), 0))
            last[0].result.set_exception(error)
        with self._has_entry:
            self._entries += last
            self._ended = True
            self._has_entry.notify()

    def _may_read(self) -> bool:
        with self._has_room:
            self._has_room.wait_for(
                lambda: self._stopped or (len(self._entries) < self._ahead and self._bytes < MAX_BYTES)
            )
            return not self._stopped

    def _add(self, item: T) -> None:
        entry = _Entry(Future(), self._nbytes(item))
        with self._has_work:
            self._waiting.append((item, entry.result))
            self._entries.append(entry)
            self._bytes += entry.nbytes
            self._has_work.notify()
            self._has_entry.notify()

    def _serve(self) -> None:
        while taken := self._take():
            try:
                results = self._work([item for item, _ in taken])
            except BaseException as error:
                for _, future in taken:
                    future.set_exception(error)
            else:
                for (_, future), result in zip(taken, results, strict=True):
                    future.set_result(result)

    def _take(self) -> list[tuple[T, "Future[R]"]]:
        with self._has_work:
            self._has_work.wait_for(lambda: self._waiting or self._stopped)
            if self._stopped:
                return []
            taken = [self._waiting.popleft()]
            key = self._key(taken[0][0])
            while self._waiting and len(taken) < self._batch and self._key(self._waiting[0][0]) == key:
                taken.append(self._waiting.popleft())
            return taken
