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

MAX_BYTES = 64 * 2**20
MAX_MEMORY = 512 * 2**20  # once it is parsed
MAX_POINTS = 100_000  # in one shape
MAX_COORDINATE = 100_000  # pixels from the corner

_KEYS = {
    "LabelMe": re.compile(rb'"(shapes|imagePath|imageData)"\s*:'),
    "Label Studio": re.compile(rb'"(from_name|original_width|file_upload|completed_by|annotation_id)"\s*:'),
    "COCO": re.compile(rb'"(annotations|categories|segmentation|category_id|file_name)"\s*:'),
}
_TASKS = re.compile(rb'[^{]{0,99}\[\s*\{.*?"data"\s*:\s*\{', re.DOTALL)
_GLANCE = 2**16  # bytes
_COSTS = {"[": 90, "{": 200, ",": 20, '"': 20}  # about the bytes that Python needs for what each stands for
_SMALLER = "Export fewer frames to a file, or export masks."


def form_of(path: Path) -> str:
    """The tool's name or '', by the keys near the file's start."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return ""
    with path.open("rb") as file:
        start = file.read(_GLANCE).replace(b"\0", b"")  # so that UTF-16 is refused, and not passed over
    if _TASKS.match(start):
        return "Label Studio"
    return next((form for form, keys in _KEYS.items() if keys.search(start)), "")


def check_size(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 2**20} MB, too large for a label file. {_SMALLER}")


def read_document(path: Path) -> Any:
    check_size(path.stat().st_size, path)
    text = read_text(path, "label file", MAX_BYTES)
    if sum(cost * text.count(sign) for sign, cost in _COSTS.items()) > MAX_MEMORY:
        raise InputError(f"{path} holds too many values to read in {MAX_MEMORY // 2**20} MB. {_SMALLER}")
    try:
        return json.loads(text)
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
    if len(points) > MAX_POINTS:
        raise ValueError(f"a shape has over {MAX_POINTS:,} points")
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise ValueError(f"a coordinate is no number, or is beyond {MAX_COORDINATE:,}")
    return points


def frame_name(written: str) -> PurePath:
    """From a path that any operating system wrote."""
    return without_suffix(PurePath(PureWindowsPath(written).as_posix()))
