"""Class names that come with a model: made fit for urma, and written to a class file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from urma.data import cityscapes
from urma.data.classes import IGNORED_NAMES, Classes
from urma.system.files import write_bytes
from urma.system.text import guarded, printable

BACKGROUND = "background"
_BACKGROUNDS = BACKGROUND, "bg", "none", "other", "others"


def background_among(names: Sequence[str]) -> str | None:
    return next((name for usual in _BACKGROUNDS for name in names if name.strip("_").lower() == usual), None)


def numbered(count: int) -> list[str]:
    return [f"class {place}" for place in range(count)]


def usable_names(given: Iterable[object]) -> str | list[str]:
    """A built-in set where the names are one. Otherwise the names, each different and none an ignored one."""
    names = [printable(" ".join(str(name).split())) or f"class {at}" for at, name in enumerate(given)]
    for known, members in cityscapes.CLASS_SETS.items():
        if [re.sub("[_-]", " ", name.lower()) for name in names] == list(members):
            return known
    if len(names) == 1:
        names.insert(0, BACKGROUND)
    counts = Counter(name.lower() for name in (*names, *IGNORED_NAMES))
    return [name if counts[name.lower()] == 1 else f"{name} {number}" for number, name in enumerate(names)]


def write_class_file(path: Path, classes: Classes) -> None:
    rows = ((place, guarded(name), *classes.colours[place]) for place, name in enumerate(classes.names))
    csv.writer(text := io.StringIO()).writerows([("id", "name", "red", "green", "blue"), *rows])
    write_bytes(path, text.getvalue().encode())
