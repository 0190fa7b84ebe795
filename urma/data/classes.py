"""A model's classes, from a built-in set or from a CSV file."""

import colorsys
import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from urma.data import cityscapes
from urma.data.tables import folded, has_control_code, read_table
from urma.errors import InputError, listing
from urma.system.files import StrPath
from urma.system.text import unguarded

Colour = tuple[int, int, int]

IGNORE = 255  # in decoded labels and pseudo-labels, a pixel that counts nowhere
MAX_CLASSES = 255
MAX_ID = 65535
IGNORED_NAMES = ("void", "ignore", "ignored", "unlabeled", "unlabelled")
BACKGROUND_NAMES = ("background", "bg", "back ground", "backgrounds", "bkg")
_NUMBER = re.compile(r"\d{1,9}([.,]\d{1,2}|\.\d{1,9}[eE]\+?0?\d|\.\d{4,18}([eE]\+0\d)?)?")
_CHANNELS = ("red", "green", "blue")
_COLUMNS = {
    "id": ("index", "classid", "labelid", "trainid", "value"),
    "name": ("class", "classname", "label", "labelname", "category"),
    "red": ("r",),
    "green": ("g",),
    "blue": ("b",),
    "colour": ("color", "rgb", "hex"),
}


@dataclass(frozen=True)
class Classes:
    """The classes in the order of the model's outputs, and how label files spell them."""

    names: tuple[str, ...]
    colours: tuple[Colour, ...]
    ids: tuple[int, ...]
    ignored_ids: tuple[int, ...] = ()
    ignored_colours: tuple[Colour, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    @property
    def background(self) -> int | None:
        """The index of the class that stands for everything else, if its name says so."""
        return next((at for at, name in enumerate(self.names) if folded(name) in BACKGROUND_NAMES), None)


def load_classes(source: StrPath) -> Classes:
    """The built-in set of this name, or else the classes in this CSV file."""
    names = cityscapes.CLASS_SETS.get(str(source).lower())
    if names:
        colours = tuple(cityscapes.CLASSES[name][1] for name in names)
        return Classes(tuple(names), colours, tuple(range(len(names))), ignored_colours=((0, 0, 0),))
    path = Path(source)
    if not path.exists():
        raise InputError(
            f"The class file {path} does not exist. "
            f"Give a CSV file, or one of the built-in sets {listing(cityscapes.CLASS_SETS)}."
        )
    return _read_classes(path)


def class_file_in(*folders: Path) -> Path | None:
    """The classes.csv of the first of these folders that has one."""
    return next((path for folder in folders if (path := folder / "classes.csv").is_file()), None)


def default_colour(value: int) -> Colour:
    """Steps of the golden ratio keep neighbouring ids far apart in hue."""
    red, green, blue = (round(255 * share) for share in colorsys.hsv_to_rgb(value * 0.618 % 1, 0.7, 0.9))
    return red, green, blue


def _read_classes(path: Path) -> Classes:
    takes = {"id": _NUMBER.fullmatch}
    table = read_table(path, "class file", _COLUMNS, ("id", "name"), "id,name,red,green,blue", takes)
    rows = sorted(_entry(row, f"{path}, line {line},") for line, row in table)
    kept = [row for row in rows if row[1].lower() not in IGNORED_NAMES]
    ignored = [row for row in rows if row[1].lower() in IGNORED_NAMES]
    if not 2 <= len(kept) <= MAX_CLASSES:
        raise InputError(f"{path} lists {len(kept)} classes. List from 2 to {MAX_CLASSES}, one a row.")
    for what, values in (("id", [row[0] for row in rows]), ("name", [row[1] for row in kept])):
        repeated = [value for value, count in Counter(values).items() if count > 1]
        if repeated:
            raise InputError(f"{path} repeats the {what} {listing(repeated)}. Give each class its own.")
    ids, names, colours = zip(*kept, strict=True)
    return Classes(names, colours, ids, tuple(row[0] for row in ignored), tuple(row[2] for row in ignored))


def _entry(row: dict[str, str], where: str) -> tuple[int, str, Colour]:
    def number(cell: str, column: str, most: int) -> int:
        plain = _NUMBER.fullmatch(cell)
        amount = float(cell.replace(",", ".")) if plain else math.nan  # 1.000 could be a thousand
        if not (amount.is_integer() and amount <= most):
            raise InputError(f"{where} has '{cell}' as its {column}. Write a whole number from 0 to {most}.")
        return int(amount)

    value = number(row["id"], "id", MAX_ID)
    row["name"] = unguarded(row["name"])
    if not row["name"]:
        raise InputError(f"{where} has no name. Give the class one.")
    if has_control_code(row["name"]):
        raise InputError(f"{where} has a line break or control code in the name {row['name']!r}. Remove it.")
    cells = [row.get(channel, "") for channel in _CHANNELS]
    if not any(cells) and (colour := row.get("colour")):
        if re.fullmatch(r"#?[0-9a-fA-F]{6}", colour):
            cells = [str(byte) for byte in bytes.fromhex(colour.removeprefix("#"))]
        elif len(cells := re.findall(r"[-\d.]+", colour)) != 3:
            raise InputError(f"{where} has '{colour}' as its colour. Write it as #804080 or as 128 64 128.")
    if not any(cells):
        return value, row["name"], default_colour(value)
    red, green, blue = (number(cell, channel, 255) for cell, channel in zip(cells, _CHANNELS, strict=True))
    return value, row["name"], (red, green, blue)
