"""The JSON files of labelling tools."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.data.folders import without_suffix
from urma.errors import InputError, first_line
from urma.system.files import read_text

MAX_BYTES = 256 * 2**20
MAX_COORDINATE = 100_000  # pixels from the corner

_KEYS = {
    "LabelMe": re.compile(rb'"(shapes|imagePath|imageData)"\s*:'),
    "COCO": re.compile(rb'"(annotations|categories|segmentation|category_id|file_name)"\s*:'),
}
_GLANCE = 2**16  # bytes


def form_of(path: Path) -> str:
    """'LabelMe', 'COCO' or '', by the keys near the file's start."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return ""
    with path.open("rb") as file:
        start = file.read(_GLANCE).replace(b"\0", b"")  # so that UTF-16 is refused, and not passed over
    return next((form for form, keys in _KEYS.items() if keys.search(start)), "")


def read_document(path: Path) -> Any:
    try:
        return json.loads(read_text(path, "label file", MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Export it again.") from None


@contextmanager
def structure_of(where: object, form: str) -> Iterator[None]:
    """A missing or mistyped field becomes an error that names the file."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{where} is not as {form} has it ({first_line(error)}). Export it again.") from None


def points_of(values: object) -> NDArray[np.float64]:
    """N×2, from pairs or from a flat list."""
    points = np.array(values, np.float64).reshape(-1, 2)
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise ValueError(f"a coordinate is no number, or is beyond {MAX_COORDINATE:,}")
    return points


def frame_name(written: str) -> PurePath:
    """From a path that any operating system wrote."""
    return without_suffix(PurePath(PureWindowsPath(written).as_posix()))
