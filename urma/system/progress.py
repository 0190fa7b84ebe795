"""Progress bars, and the log that tells a user what is going on."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sized
from time import monotonic
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from urma.system import notebook
from urma.system.text import printable

T = TypeVar("T")

LINE_SECONDS = 60
_SETTLING_SECONDS = 5  # before which a stage's pace says little
_REDRAW_SECONDS = 0.5


class PlainConsole(Console):
    """Paths and class names are the user's text, so a string is one line, with no markup or control code.

    Soft wrapping keeps a command on one line.
    """

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


def lines(*texts: str) -> Text:
    """Several lines for a `PlainConsole`, or for a cell of a table."""
    return Text("\n".join(map(printable, texts)))


def _as_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), None
    return True


log = logging.getLogger("urma")
log.addFilter(_as_printable)  # for a program that shows the log in its own way
console = PlainConsole(stderr=True)
if console.is_jupyter:
    notebook.show_log(log)


def track(items: Iterable[T], description: str, total: int | None = None, done: int = 0) -> Iterator[T]:
    """`items`, under a bar with the time left, or with lines in the log where no bar can be drawn.

    `done` of the `total` came before these items.
    """
    if total is None and isinstance(items, Sized):
        total = len(items)
    if console.is_jupyter:
        yield from _in_notebook(items, description, total, done)
        return
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        yield from _stages.track(items, description, total, done)
        return
    text = TextColumn("{task.description}", markup=False)
    columns = text, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, refresh_per_second=2) as progress:
        yield from progress.track(items, total=total, completed=done, description=printable(description))


def _in_notebook(items: Iterable[T], description: str, total: int | None, done: int) -> Iterator[T]:
    """rich's own bar would need ipywidgets there. The bar of a long stage stays, with the time it took."""
    bar, taken = notebook.Bar(description, total, done), 0
    began = drawn = monotonic()
    try:
        for taken, item in enumerate(items, 1):
            yield item
            if (now := monotonic()) - drawn >= _REDRAW_SECONDS:
                drawn, left = now, (total or 0) - done - taken
                bar.show(done + taken, f", {duration(left * (now - began) / taken)} left" * (left > 0))
    finally:
        if (spent := monotonic() - began) < _SETTLING_SECONDS:
            bar.hide()
        else:
            bar.show(done + taken, f", in {duration(spent)}")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


class _Stages:
    """A line as each stage starts, and one a minute with the time left, however short the stages are."""

    def __init__(self) -> None:
        self._estimated = monotonic()

    def track(self, items: Iterable[T], description: str, total: int | None, done: int) -> Iterator[T]:
        def count(number: int) -> str:
            return f"{description}: {number:,}{f' of {total:,}' if total and number <= total else ''}"

        if total != done:
            log.info(count(done) if total else description)
        began = monotonic()
        for taken, item in enumerate(items, 1):
            yield item
            now, left = monotonic(), (total or 0) - done - taken
            if left and now - self._estimated >= LINE_SECONDS and now - began >= _SETTLING_SECONDS:
                self._estimated = now
                estimate = f", about {duration(left * (now - began) / taken)} left" if left > 0 else ""
                log.info(count(done + taken) + estimate)


_stages = _Stages()
