"""CSV files as spreadsheets save them and as people type them."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from urma.errors import InputError
from urma.system.files import MAX_SETTINGS_BYTES, read_text
from urma.system.progress import log

Rows = list[tuple[int, dict[str, str]]]  # each row's line number, and its cells by column

_MOST_TITLE_ROWS = 100
_NO_COMMENT = re.compile(r"#([0-9a-fA-F]{6}|N/A|[A-Z/0]+[!?])")  # a colour, or a spreadsheet's error


class Record(NamedTuple):
    line: int  # where it starts
    cells: list[str]
    lines: Sequence[str]  # as typed: several, if a quoted cell has line breaks


def folded(name: str) -> str:
    """A name as it is compared: without letter case, and with dashes and underscores as spaces."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def has_control_code(text: str) -> bool:
    return any(unicodedata.category(character) == "Cc" for character in text)


def read_table(
    path: Path,
    what: str,
    columns: Mapping[str, Sequence[str]],
    needed: Sequence[str],
    example: str,
    takes: Mapping[str, Callable[[str], object]] | None = None,
) -> Rows:
    """The filled rows under the header. Titles may stand above it, and other columns beside `columns`.

    `columns` gives each column's other headings, best first, and `example` is a header to suggest.
    `takes` says what a needed column may hold, by which a row is told from a comment or a note.
    """
    lines, near, faults = io.StringIO(read_text(path, what, MAX_SETTINGS_BYTES)).readlines(), "", []
    for delimiter in ",;\t|":
        records, body = _records(lines, delimiter), None
        try:
            for record in islice(records, _MOST_TITLE_ROWS):
                places = _places(record.cells, columns)
                misspelt = _misspelt(record.cells, columns, places)
                if all(column in places for column in needed):
                    if misspelt:
                        raise InputError(f"{path} {misspelt}")
                    body = _Body(path, delimiter, record.cells, places, needed, takes or {})
                    body.check_header(record)
                    return body.rows(records)
                near = near or (misspelt if places and len(record.cells) > 1 else "")
        except csv.Error as error:
            if body:
                raise InputError(f"{path}, {error}") from None
            faults.append(f"{path}, {error}")  # or the cells are separated by something else
    if len(faults) == 4:
        raise InputError(faults[0])
    raise InputError(f"{path} {near or f'has no header row. Start it with the line: {example}'}")


def _records(lines: list[str], delimiter: str) -> Iterator[Record]:
    """Those that hold anything."""
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 0
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Record(start + 1, cells, lines[start : reader.line_num])
            start = reader.line_num
    except csv.Error as error:
        raise csv.Error(
            f"line {start + 1}, is not valid CSV ({error}). Close each quote at its cell's end, or remove it."
        ) from None


def _heading(cell: str) -> str:
    return folded(cell).strip("#:* ").replace(" ", "")


def _places(cells: list[str], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    headings, places = [_heading(cell) for cell in cells], {}
    for column, others in columns.items():
        if found := next((name for name in (column, *others) if name in headings), None):
            places[column] = headings.index(found)
    return places


def _misspelt(cells: list[str], columns: Mapping[str, Sequence[str]], places: Mapping[str, int]) -> str:
    """The end of a message about the first heading that nearly names an absent column, or ''."""
    absent = [column for column in columns if column not in places]
    for place, cell in enumerate(cells[: 4 * len(columns)]):
        close = difflib.get_close_matches(_heading(cell)[:30], absent, 1, 0.75)
        if close and place not in places.values():
            return f"has the unknown column '{cell}'. Did you mean '{close[0]}'?"
    return ""


@dataclass(frozen=True)
class _Body:
    """What lies under a header."""

    path: Path
    delimiter: str
    header: list[str]
    places: Mapping[str, int]
    needed: Sequence[str]
    takes: Mapping[str, Callable[[str], object]]

    def check_header(self, record: Record) -> None:
        headings = [_heading(cell) for cell in self.header]
        for place in self.places.values():
            if headings.count(headings[place]) > 1:
                raise InputError(
                    f"{self.path} has two columns named '{self.header[place]}'. Remove or rename one."
                )
        self._check_swallows_no_row(record)

    def rows(self, records: Iterable[Record]) -> Rows:
        rows = []
        for record in records:
            self._check_swallows_no_row(record)
            if record.cells == self.header or self._is_comment(record):
                continue
            where = f"{self.path}, line {record.line},"
            if any(record.cells[len(self.header) :]):
                raise InputError(
                    f"{where} has more cells than the header. "
                    "Put quotes around a name that holds the separator, or name the column."
                )
            rows.append((record.line, self._named(record.cells)))
        return rows

    def _named(self, cells: list[str]) -> dict[str, str]:
        return {column: cells[at] if at < len(cells) else "" for column, at in self.places.items()}

    def _is_row(self, cells: list[str]) -> bool:
        row = self._named(cells)
        return any(row[column] for column in self.needed) and all(
            self.takes.get(column, bool)(row[column]) for column in self.needed
        )

    def _check_swallows_no_row(self, record: Record) -> None:
        """Two stray quotes, such as ditto marks or inches, make one good cell of the lines between them."""
        for line, text in enumerate(record.lines[1:], record.line + 1):
            if self._is_row([cell.strip() for cell in text.replace('"', "").split(self.delimiter)]):
                raise InputError(
                    f"{self.path}, line {record.line}, opens a quote that takes in the row on line {line}. "
                    "Close the quote on its own line, or remove it."
                )

    def _is_comment(self, record: Record) -> bool:
        """A line that starts with # and is no good row as it stands, or has a space after the #."""
        first, where = record.cells[0], f"{self.path}, line {record.line},"
        if not first.startswith("#") or _NO_COMMENT.fullmatch(first):
            return False
        if not self._is_row(record.cells):
            return True
        if any(self.places[column] == 0 for column in self.takes) or first[1:2].isdecimal():
            return False
        if not first.strip("#")[:1].strip():
            log.warning(
                f"{where} starts with '# ', so it is a comment. For a row, remove the space or the #."
            )
            return True
        if not record.lines[0].lstrip().startswith('"'):
            raise InputError(
                f"{where} starts with '{first}', and may be a row or a comment. "
                "Put quotes around that cell for a row, or a space after the # for a comment."
            )
        return False
