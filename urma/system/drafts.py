"""Hidden files that are being written, and clearing away those that a killed process left.

A writer holds a shared lock on the folder, which dies with it. Whoever can lock the folder alone knows that
no draft of this machine's is in use. Such a lock may not reach other machines, so theirs must be old.
"""

import os
import platform
import re
import sys
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

_DRAFT = re.compile(r"\.urma-[0-9a-f]{16}(\.\w+)?")
_OURS = f".urma-{zlib.crc32(os.fsencode(platform.node())):08x}"
_STALE_SECONDS = 3600
_sweeping = threading.Lock()


def is_draft(path: Path) -> bool:
    return bool(_DRAFT.fullmatch(path.name))


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A hidden path beside `path`, which is gone after the block."""
    with _sweeping:
        _sweep_once(path.absolute().parent)
    draft = path.with_name(f"{_OURS}{uuid.uuid4().hex[:8]}{path.suffix}")
    with _locked(path.parent, alone=False):
        try:
            yield draft
        finally:
            with suppress(OSError):  # so as not to hide why the write failed
                draft.unlink()


def sweep(folder: Path) -> None:
    """Remove the folder's abandoned drafts. That is a courtesy, so it never fails."""
    with suppress(OSError):
        if drafts := [*filter(is_draft, folder.glob(".urma-*"))]:
            with _locked(folder, alone=True) as idle:
                for draft in drafts:
                    is_dead = idle and draft.name.startswith(_OURS)
                    if is_dead or time.time() - draft.stat().st_mtime > _STALE_SECONDS:
                        draft.unlink()


_sweep_once = lru_cache(maxsize=4096)(sweep)


@contextmanager
def _locked(folder: Path, *, alone: bool) -> Iterator[bool]:
    """Whether the lock was taken. Windows and some network disks have none for folders."""
    with ExitStack() as stack:
        taken = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
                # No waiting, since the user's own `flock DIR urma …` may hold the folder throughout.
                fcntl.flock(handle, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                taken = True
        yield taken
