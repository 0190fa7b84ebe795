"""Results go to standard output. The log and errors go to standard error."""

import logging
import re
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from urma.system.progress import LINE_SECONDS, PlainConsole, console, duration, log

out = PlainConsole()
_QUIET_SECONDS: float = 1.5 * LINE_SECONDS
_FOR_DEVELOPERS = DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning


class _ConsoleHandler(logging.Handler):
    """Writes through the progress bars' console, so that a line appears above a bar and not across it."""

    def __init__(self) -> None:
        super().__init__()
        self.spoke = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self.spoke = time.monotonic()
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + record.getMessage())


@contextmanager
def showing_log() -> Iterator[None]:
    handler, level = _ConsoleHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with _each_warning_once(), _never_quiet_for_long(handler):
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def _never_quiet_for_long(handler: _ConsoleHandler) -> Iterator[None]:
    """In a file, work that has no steps to count, such as an engine's build, would look like a hang."""
    began, ended = time.monotonic(), threading.Event()

    def watch() -> None:
        while not ended.wait(_QUIET_SECONDS / 10):
            if not sys.stderr.isatty() and (now := time.monotonic()) - handler.spoke > _QUIET_SECONDS:
                log.info(f"Still working, after {duration(now - began)}")

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Python forgets what it has shown whenever a library changes the filters, which torch does often."""
    shown: set[str] = set()
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], filename: str, lineno: int, *rest: Any) -> None:
        if issubclass(category, _FOR_DEVELOPERS):  # hidden unless asked for, as with -W
            usual(message, category, filename, lineno, *rest)
        elif (kind := re.sub(r"\d+", "", str(message))) not in shown:
            shown.add(kind)
            log.warning(f"{Path(filename).name}, line {lineno}: {' '.join(str(message).split())}")

    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", ".*decompression bomb"
        )  # urma refuses such an image in its own words
        warnings.showwarning = show  # type: ignore[assignment]
        yield
