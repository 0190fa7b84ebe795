"""What the pixels that nobody drew on stand for: the background, or no label at all."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from urma.data.classes import IGNORE, IGNORED_NAMES, Classes
from urma.data.labels import UNDRAWN, Drawing
from urma.data.tables import folded
from urma.errors import InputError, UsageError, suggestion

GAPS = 0.2  # of the pixels. With less undrawn, the labeller meant to cover the frame
_STROKES = 0.75  # with more undrawn, a class that is never drawn may just have had no stroke
_UNTOUCHED, _FEWEST_UNTOUCHED = 0.8, 8  # the share of frames with nothing drawn that is suspect, and how many
_EXPORT_UNTOUCHED = "CVAT", "COCO"  # these list a frame that nobody opened as they list an empty one


class Look(NamedTuple):
    """At one label."""

    undrawn: float  # share of its pixels
    drawn: frozenset[int]
    background_strokes: bool

    @classmethod
    def at(cls, drawing: Drawing, classes: Classes) -> "Look":
        labels, undrawn = drawing.labels, drawing.undrawn
        drawn = frozenset(np.bincount(labels.ravel())[:IGNORE].nonzero()[0].tolist())
        if undrawn is None:
            return cls(0, drawn, False)
        strokes = False
        if classes.background in drawn:  # a hole that is cut out of an object borders on nothing undrawn
            inside = labels == classes.background
            border = np.zeros_like(inside)
            border[:, :-1], border[1:] = inside[:, 1:], inside[:-1] | border[1:]
            strokes = bool((border & undrawn).any() and undrawn.mean() > 0.5)
        return cls(float(undrawn.mean()), drawn, strokes)


@dataclass(frozen=True)
class Evidence:
    """From labels that were exported together."""

    where: object
    form: str
    looks: list[Look]
    offered: Collection[int]  # the classes that the export names, if it names any
    only_lines: bool

    @property
    def undrawn(self) -> float:
        return sum(look.undrawn for look in self.looks) / max(1, len(self.looks))

    def meaning(self, classes: Classes) -> int:
        """The class of what is undrawn, or IGNORE."""
        rest = classes.background if classes.background is not None else self._left_over(classes)
        if rest is None or 2 * sum(look.background_strokes for look in self.looks) >= max(1, len(self.looks)):
            return IGNORE  # whoever draws the background in most frames leaves the rest unlabelled
        name = classes.names[rest]
        if self.only_lines:
            raise InputError(
                f"{self.where} holds only lines and points, which may be whole objects or a few strokes. "
                + advice(name)
            )
        empty = sum(look.undrawn == 1 for look in self.looks)
        if self.form in _EXPORT_UNTOUCHED and empty >= max(_FEWEST_UNTOUCHED, _UNTOUCHED * len(self.looks)):
            raise InputError(
                f"{self.where} leaves {empty / len(self.looks):.0%} of its frames undrawn, so they may "
                f"not be labelled yet. Export only the finished frames, or if they truly hold only '{name}', "
                f"pass --label-format {_option(name)}."
            )
        return rest

    def _left_over(self, classes: Classes) -> int | None:
        """The background under another name: the one class that the labeller never had."""
        offered = {*self.offered} or set().union(*(look.drawn for look in self.looks))
        match [at for at in range(len(classes)) if at not in offered]:
            case [other] if len(classes) == 2:
                return other
            case [0] if self.offered and not self.only_lines and GAPS <= self.undrawn <= _STROKES:
                return 0
        return None


def stated_meaning(label_format: str, classes: Classes) -> int | None:
    """What `--label-format undrawn:CLASS` says, if that is the format."""
    if not label_format.startswith(UNDRAWN):
        return None
    places = dict.fromkeys(IGNORED_NAMES, IGNORE) | {folded(one): at for at, one in enumerate(classes.names)}
    if (name := folded(label_format.removeprefix(UNDRAWN))) not in places:
        raise UsageError(f"{label_format} names no class. {suggestion(name, [*classes.names, 'void'])}")
    return places[name]


def advice(name: str) -> str:
    return (
        f"If all that is undrawn is one class, name it, as in --label-format {_option(name)}. "
        f"If it is only unlabelled, pass --label-format {UNDRAWN}void."
    )


def _option(name: str) -> str:
    return UNDRAWN + folded(name).replace(" ", "-")
