"""What every form of label has in common: whose it is, and how its class names reach the model's."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePath

from urma.data import cityscapes
from urma.data.classes import IGNORE, IGNORED_NAMES, Classes
from urma.data.images import MAX_PIXELS, Size
from urma.data.labels import Decoded
from urma.data.tables import folded
from urma.errors import InputError, listing, suggestion

BACKGROUND = "background"
_BLANK = (BACKGROUND, *IGNORED_NAMES)


@dataclass(frozen=True, kw_only=True, eq=False)
class Annotation(ABC):
    """One frame's label. It is drawn only when asked for."""

    source: Path  # the file that holds it
    form: str
    frame_names: tuple[PurePath, ...]  # what its frame may be called, best first, with no suffix
    class_names: tuple[str, ...] = ()  # none where the model's classes spell it
    split: str = ""  # where the export names one other than by a folder

    def __str__(self) -> str:
        return str(self.source)

    @property
    def path(self) -> Path:
        """What lists call it."""
        return self.source

    @property
    def files(self) -> tuple[Path, ...]:
        """All that its labels depend on."""
        return (self.source,)

    def embedded_picture(self) -> Path | None:
        return None

    @abstractmethod
    def decode(self, classes: Classes, label_format: str, frame: Size) -> Decoded:
        """At the size that the file states, or else at the frame's."""


def is_blank(name: str) -> bool:
    return folded(name) in _BLANK


def listable(name: str) -> str:
    """As labelmap.txt can hold it: there a colon ends a name, and a hash starts a comment."""
    return name.replace(":", " ").lstrip("# ")


def class_indices(names: Collection[str], classes: Classes, where: object) -> dict[str, int]:
    """The index of each name among the classes, or IGNORE for one that means 'no label'."""
    found: dict[str, int] = {}
    for spelling in str, folded, _synonym:
        own = {spelling(name): index for index, name in enumerate(classes.names)}
        found = {name: own[spelling(name)] for name in names if spelling(name) in own} | found
    found = dict.fromkeys(filter(is_blank, names), IGNORE) | found
    if unknown := [name for name in dict.fromkeys(names) if name not in found]:
        raise InputError(
            f"{where} has the class{'es' * (len(unknown) > 1)} {listing(map(repr, unknown))}, which the "
            f"model lacks. {suggestion(unknown[0], classes.names)} Rename it, or call it void to ignore it."
        )
    return found


def stated_size(width: object, height: object, where: object) -> Size | None:
    """None where a tool left the size out."""
    if not (width and height):
        return None
    size = Size(*(int(float(str(side))) for side in (width, height)))
    if min(size) < 1 or size.width * size.height > MAX_PIXELS:
        raise InputError(f"{where} states the size {size}. Labels have up to {MAX_PIXELS:,} pixels.")
    return size


def _synonym(name: str) -> str:
    name = folded(listable(name))
    return cityscapes.SYNONYMS.get(name, name)
