"""Folders for work in hand. The next command to need one clears away those that a killed process left."""

import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from urma.system.files import renaming_errors

_STAGING = ".export-"


@contextmanager
def scratch_folder(prefix: str = "urma-scratch-") -> Iterator[Path]:
    """In the system's temporary folder."""
    home = Path(tempfile.gettempdir())
    for left in filter(Path.is_dir, home.glob(f"{prefix}*")):
        with suppress(OSError), _owning(left):  # only a process that has ended frees its lock
            pass
    with _owning(folder := home / f"{prefix}{uuid.uuid4().hex}"):
        folder.mkdir(0o700)
        yield folder


def temporary_folder(owner: object, prefix: str) -> Path:
    """A scratch folder that lasts as long as `owner`."""
    stack = ExitStack()
    weakref.finalize(owner, stack.close)
    return stack.enter_context(scratch_folder(prefix))


@contextmanager
def staging_for(folder: Path, home: Path | None = None) -> Iterator[Path]:
    """For files that then move into `folder`. The caller holds the lock of `home`, by default its parent."""
    home = home or folder.parent
    for left in home.glob(f"{_STAGING}*"):
        shutil.rmtree(left, ignore_errors=True)
    with (
        tempfile.TemporaryDirectory(prefix=_STAGING, dir=home) as staging,
        renaming_errors(Path(staging), folder),
    ):
        yield Path(staging)


@contextmanager
def _owning(folder: Path) -> Iterator[None]:
    """Lock the folder, and remove it afterwards."""
    lock = FileLock(folder.with_suffix(".lock"), thread_local=False)
    lock.acquire(blocking=False)
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)
