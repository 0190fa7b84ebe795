"""Users' names as a terminal may show them. A file's name can hold a line break or an escape code."""

import os
import re
import shlex

# Control codes, line and paragraph separators, changes of direction, and bytes that were no text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Where a spreadsheet may start a cell that it computes. It may split cells at a semicolon or a tab too.
_CELL, _FORMULA = r"(^|[;\t\r\n])", r"""(?='*[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])"""


def guarded(cell: str) -> str:
    """For a CSV file: with an apostrophe before what a spreadsheet would take for a formula."""
    return re.sub(_CELL + _FORMULA, r"\1'", cell)


def unguarded(cell: str) -> str:
    return re.sub(f"{_CELL}'{_FORMULA}", r"\1", cell)


def printable(text: str) -> str:
    """One line, with those characters spelt as Python spells them."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def command_line(*words: object) -> str:
    """Quoted so that a shell takes it as it is printed."""
    return " ".join(_quoted(str(word)) for word in words)


def _quoted(word: str) -> str:
    if not _UNPRINTABLE.search(word):
        return shlex.quote(word)
    plain = word.replace("\\", "\\\\").replace("'", "\\'")
    spelt = _UNPRINTABLE.sub(lambda found: "".join(f"\\{byte:03o}" for byte in os.fsencode(found[0])), plain)
    return f"$'{spelt}'"
