"""Splitting CSV text into records, so that a quote which is never closed swallows no later line."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_MOST_OPEN_QUOTES = 100  # each may cost another reading of the rest


class Record(NamedTuple):
    line: int  # where it starts
    cells: list[str]
    lines: Sequence[str]  # as typed: several, if a quoted cell has line breaks
    left_open: bool = False  # its last cell starts with a quote that nothing closes


def split_records(text: str, delimiter: str) -> Iterator[Record]:
    """Those that hold anything. A cell whose quote is not closed ends with its line."""
    lines, start = io.StringIO(text).readlines(), 0
    for _ in range(_MOST_OPEN_QUOTES):
        first = start
        reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            own = lines[start : first + reader.line_num]
            if any(map(str.strip, own[1:])) and not _is_closed(own, delimiter):
                yield Record(start := start + 1, split_line(own[0], delimiter), own[:1], left_open=True)
                break
            if any(cells := [cell.strip() for cell in cells]):
                yield Record(start + 1, cells, own)
            start += len(own)
        else:
            return
    raise csv.Error(f"line {start} and many before it open a quote that is never closed")


def split_line(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _is_closed(lines: Sequence[str], delimiter: str) -> bool:
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True
