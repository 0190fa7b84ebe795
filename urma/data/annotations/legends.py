"""The files beside masks that say which class each value or colour stands for."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from urma.data.annotations.annotation import BACKGROUND
from urma.data.annotations.documents import read_document, structure_of
from urma.data.classes import Colour, load_classes
from urma.data.colours import BLACK
from urma.data.tables import read_table
from urma.errors import InputError
from urma.system.files import MAX_SETTINGS_BYTES, read_text

CVAT_CITYSCAPES = "label_colors.txt"
# Each file, and the form that it is a sign of.
LEGENDS = {
    "labelmap.txt": "CVAT",
    CVAT_CITYSCAPES: "CVAT",
    "obj_class_to_machine_color.json": "Supervisely",
    "_classes.csv": "Roboflow",
    "class_names.txt": "Pascal VOC",
    "label_names.txt": "LabelMe",
}
CLASS_FILE = "classes.csv"

_ROW = re.compile(r"(?P<name>.*?)\s*:\s*(?P<colour>\d{1,3}(\s*,\s*\d{1,3}){2})\s*(:.*)?")
_COLOUR_FIRST = re.compile(r"(?P<colour>\d{1,3}(\s+\d{1,3}){2})\s+(?P<name>.+)")
_NO_COLOUR = re.compile(r"(?P<name>[^:]+?)\s*(::.*)?")


@dataclass(frozen=True)
class Legend:
    path: Path
    values: dict[int, str]
    colours: list[tuple[Colour, str]] = field(default_factory=list)  # two names may share one


def read_legend(path: Path) -> Legend:
    match path.name.lower():
        case "_classes.csv":
            return _roboflow(path)
        case "obj_class_to_machine_color.json":
            return _supervisely(path)
        case "label_colors.txt":
            return _cvat_cityscapes(path)
        case "classes.csv":
            own = load_classes(path)
            return Legend(
                path,
                dict.fromkeys(own.ignored_ids, "void") | dict(zip(own.ids, own.names, strict=True)),
                [(colour, "void") for colour in own.ignored_colours if colour not in own.colours]
                + list(zip(own.colours, own.names, strict=True)),
            )
    return _numbered(path, _rows(path, _ROW, "road:128,64,128::"))


def _roboflow(path: Path) -> Legend:
    columns = {"pixelvalue": ("value", "id"), "class": ("classname", "name")}
    values: dict[int, str] = {}
    for line, row in read_table(path, "class list", columns, list(columns), "Pixel Value, Class"):
        if not re.fullmatch("[0-9]{1,5}", value := row["pixelvalue"]) or int(value) in values:
            raise InputError(f"{path}, line {line}, has the value '{value}'. Give each class its own number.")
        values[int(value)] = row["class"]
    return Legend(path, values)


def _supervisely(path: Path) -> Legend:
    """Each class's grey, counted from 1. Black is undrawn."""
    with structure_of(path, "Supervisely"):
        rows: list[tuple[Colour, str]] = [
            ((int(red), int(green), int(blue)), name)
            for name, (red, green, blue) in read_document(path).items()
        ]
        if not all(0 <= level <= 255 for colour, _ in rows for level in colour):
            raise ValueError("a colour is not from 0 to 255")
    if all(len(set(colour)) == 1 for colour, _ in rows):
        return Legend(path, {0: BACKGROUND} | {colour[0]: name for colour, name in rows})
    return Legend(path, dict(enumerate([BACKGROUND, *(name for _, name in rows)])), rows)


def _cvat_cityscapes(path: Path) -> Legend:
    """Its ids are its lines' numbers. The exporter may leave out the line of the background that it added."""
    rows = _rows(path, _COLOUR_FIRST, "128 64 128 road")
    if not any(colour == BLACK or name == BACKGROUND for colour, name in rows):
        rows.insert(0, (BLACK, BACKGROUND))
    return _numbered(path, rows)


def _numbered(path: Path, rows: list[tuple[Colour, str]]) -> Legend:
    return Legend(path, {value: name for value, (_, name) in enumerate(rows)}, rows)


def _rows(path: Path, pattern: re.Pattern[str], example: str) -> list[tuple[Colour, str]]:
    """A class to a line. One with no colour has Pascal VOC's for its number."""
    rows: list[tuple[Colour, str]] = []
    for number, line in enumerate(read_text(path, "class list", MAX_SETTINGS_BYTES).splitlines(), 1):
        if not (line := line.strip()) or line.startswith("#"):
            continue
        found = (pattern.fullmatch(line) or _NO_COLOUR.fullmatch(line)) if len(line) < 1000 else None
        stated = found and found.groupdict().get("colour")
        red, green, blue = map(int, re.findall(r"\d+", stated)) if stated else _voc_colour(len(rows))
        if not found or max(red, green, blue) > 255:
            raise InputError(f"{path}, line {number}, is no class. Write it as in {example}")
        rows.append(((red, green, blue), found["name"]))
    return rows


def _voc_colour(value: int) -> Colour:
    """The value's bits are dealt to the channels in turn, and fill each from the top."""
    red, green, blue = (
        sum((value >> 3 * place + channel & 1) << 7 - place for place in range(8)) for channel in range(3)
    )
    return red, green, blue
