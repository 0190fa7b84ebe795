"""What every form of label has in common: whose it is, and how its class names reach the model's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePath

from urma.data import cityscapes
from urma.data.binary_masks import PeerValues
from urma.data.classes import BACKGROUND_NAMES, IGNORE, IGNORED_NAMES, Classes
from urma.data.images import MAX_PIXELS, Size
from urma.data.labels import Drawing
from urma.data.tables import folded
from urma.errors import InputError, listing, suggestion

BACKGROUND = "background"
MAX_SHAPES = 10_000  # in one frame
MAX_WORK = 10**10  # a frame's shapes times its pixels
MAX_ENLARGEMENT = 64  # a stated size's pixels against its frame's
_BLANK = (*BACKGROUND_NAMES, *IGNORED_NAMES)


@dataclass(frozen=True, kw_only=True, eq=False)
class Annotation(ABC):
    """One frame's label. It is drawn only when asked for."""

    source: Path  # the file that holds it
    form: str
    frame_names: tuple[PurePath, ...]  # what its frame may be called, best first, with no suffix
    class_names: tuple[str, ...] = ()  # none where the model's classes spell it
    split: str = ""  # where the export names one other than by a folder
    folders: tuple[str, ...] = ()  # that it lies in, from the export's own inwards
    stated_folders: tuple[str, ...] = ()  # that it says its frame lies in
    only_lines: bool | None = False  # whether it is drawn in lines and points alone. None if nothing is drawn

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

    @property
    def is_empty(self) -> bool:
        """Whether it is known, without drawing it, to hold nothing."""
        return False

    def embedded_picture(self) -> Path | None:
        return None

    @abstractmethod
    def decode(self, classes: Classes, label_format: str, frame: Size, peers: PeerValues) -> Drawing:
        """At the size that the file states, or else at the frame's."""


def is_blank(name: str) -> bool:
    return folded(name) in _BLANK


def listable(name: str) -> str:
    """As labelmap.txt can hold it: there a colon ends a name, and a hash starts a comment."""
    return name.replace(":", " ").lstrip("# ")


def known_indices(names: Collection[str], classes: Classes) -> dict[str, int]:
    found: dict[str, int] = {}
    for spelling in str, folded, _synonym:
        own = {spelling(name): index for index, name in enumerate(classes.names)}
        found = {name: own[spelling(name)] for name in names if spelling(name) in own} | found
    return found


def class_indices(names: Collection[str], classes: Classes, where: object) -> dict[str, int]:
    """The index of each name among the classes, or IGNORE for one that means 'no label'."""
    found = dict.fromkeys(filter(is_blank, names), IGNORE) | known_indices(names, classes)
    if unknown := [name for name in dict.fromkeys(names) if name not in found]:
        raise InputError(
            f"{where} has the class{'es' * (len(unknown) > 1)} {listing(map(repr, unknown))}, which the "
            f"model lacks. {suggestion(unknown[0], classes.names)} Rename it, or call it void to ignore it. "
            "To score labels of other classes, give urma bench a --mapping."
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


def canvas_size(stated: Size | None, frame: Size, shapes: int, where: object) -> Size:
    """The size to draw at. A few bytes can state one that would take minutes and gigabytes."""
    size = stated or frame
    if (pixels := math.prod(size)) > max(2**20, MAX_ENLARGEMENT * math.prod(frame)):
        raise InputError(
            f"{where} states the size {size}, but its frame is {frame}. Check that it is its label."
        )
    if shapes > (most := min(MAX_SHAPES, MAX_WORK // pixels)):
        raise InputError(f"{where} has {shapes:,} shapes, and {most:,} is the limit at {size}. Export masks.")
    return size


def _synonym(name: str) -> str:
    name = folded(listable(name))
    return BACKGROUND if name in BACKGROUND_NAMES else cityscapes.SYNONYMS.get(name, name)
