"""The files beside masks that say which class each value or colour stands for."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from urma.data.classes import Colour, load_classes
from urma.data.tables import read_table
from urma.errors import InputError
from urma.system.files import MAX_SETTINGS_BYTES, read_text

# Each file, and the form that it is a sign of.
LEGENDS = {
    "labelmap.txt": "CVAT",
    "_classes.csv": "Roboflow",
    "class_names.txt": "Pascal VOC",
    "label_names.txt": "LabelMe",
}
CLASS_FILE = "classes.csv"

_ROW = re.compile(r"(?P<name>.*?)\s*:\s*(?P<colour>\d{1,3}(\s*,\s*\d{1,3}){2})\s*(:.*)?")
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
        case "classes.csv":
            own = load_classes(path)
            return Legend(
                path,
                dict.fromkeys(own.ignored_ids, "void") | dict(zip(own.ids, own.names, strict=True)),
                [(colour, "void") for colour in own.ignored_colours if colour not in own.colours]
                + list(zip(own.colours, own.names, strict=True)),
            )
    return _listed(path)


def _roboflow(path: Path) -> Legend:
    columns = {"pixelvalue": ("value", "id"), "class": ("classname", "name")}
    values: dict[int, str] = {}
    for line, row in read_table(path, "class list", columns, list(columns), "Pixel Value, Class"):
        if not re.fullmatch("[0-9]{1,5}", value := row["pixelvalue"]) or int(value) in values:
            raise InputError(f"{path}, line {line}, has the value '{value}'. Give each class its own number.")
        values[int(value)] = row["class"]
    return Legend(path, values)


def _listed(path: Path) -> Legend:
    """A class to a line, numbered from 0. One with no colour has Pascal VOC's for its number."""
    rows: list[tuple[Colour, str]] = []
    for number, line in enumerate(read_text(path, "class list", MAX_SETTINGS_BYTES).splitlines(), 1):
        if not (line := line.strip()) or line.startswith("#"):
            continue
        found = (_ROW.fullmatch(line) or _NO_COLOUR.fullmatch(line)) if len(line) < 1000 else None
        stated = found and found.groupdict().get("colour")
        red, green, blue = map(int, stated.split(",")) if stated else _voc_colour(len(rows))
        if not found or max(red, green, blue) > 255:
            raise InputError(f"{path}, line {number}, is no class. Write it as in road:128,64,128::")
        rows.append(((red, green, blue), found["name"]))
    return Legend(path, {value: name for value, (_, name) in enumerate(rows)}, rows)


def _voc_colour(value: int) -> Colour:
    """The value's bits are dealt to the channels in turn, and fill each from the top."""
    red, green, blue = (
        sum((value >> 3 * place + channel & 1) << 7 - place for place in range(8)) for channel in range(3)
    )
    return red, green, blue
