"""What a Jupyter notebook shows: the log, progress bars and tables. None needs a widget package."""

import importlib
import logging
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from urma.system.text import printable


class _CellHandler(logging.Handler):
    """It keeps quiet where the user shows the log in their own way."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers and logging.getLogger(record.name).handlers == [self]:
            print("Warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), flush=True)


def show_log(log: logging.Logger) -> None:
    log.addHandler(_CellHandler())
    log.setLevel(log.level or logging.INFO)


class Bar:
    def __init__(self, description: str, total: int | None, done: int) -> None:
        self._description, self._total = description, total
        display = importlib.import_module("IPython.display").display
        self._output = display(self._drawn(done, ""), raw=True, display_id=True)

    def show(self, done: int, note: str) -> None:
        self._output.update(self._drawn(done, note), raw=True)

    def hide(self) -> None:
        self._output.update({"text/plain": "", "text/html": ""}, raw=True)

    def _drawn(self, done: int, note: str) -> dict[str, str]:
        words = f"{self._description}: {done:,}{f' of {self._total:,}' if self._total else ''}{note}"
        filled = f' value="{done}" max="{self._total}"' if self._total else ""
        return {"text/plain": printable(words), "text/html": f"<progress{filled}></progress> {text(words)}"}


def text(value: object) -> str:
    """HTML that shows as it was written. A notebook would typeset what lies between dollar signs."""
    return f'<bdi class="tex2jax_ignore mathjax_ignore">{escape(printable(str(value)))}</bdi>'


def paragraph(value: object, title: object = "") -> str:
    return f"<p>{f'<b>{text(title)}</b> ' if title else ''}{text(value)}</p>"


def table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> str:
    def line(cells: Sequence[Any], tag: str) -> str:
        return "".join(f'<{tag} style="text-align: left">{text(cell)}</{tag}>' for cell in cells)

    lines = [*([line(header, "th")] if header else []), *(line(row, "td") for row in rows)]
    return f"<table>{''.join(f'<tr>{each}</tr>' for each in lines)}</table>"
