"""One writer at a time in a run folder. The system frees the lock when its process ends, however it ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from urma.errors import InputError
from urma.system.progress import log

LOCK = ".lock"


@contextmanager
def holding(folder: Path, wait: bool = True) -> Iterator[None]:
    """Keep other commands from writing to `folder`. If one is, wait for it, or else refuse."""
    from filelock import FileLock, Timeout  # it loads asyncio, which a reader of runs has no use for

    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise InputError(
                f"Another command is working in {folder}. Wait for it, stop it, or choose another --out."
            ) from None
        log.info(f"Waiting for another command that is working in {folder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
