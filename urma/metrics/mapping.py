"""Scoring a model on labels that have other classes than its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from urma.data.classes import IGNORED_NAMES, MAX_CLASSES
from urma.data.images import Labels
from urma.data.tables import folded, has_control_code, read_table
from urma.errors import InputError, listing, suggestion
from urma.metrics.scores import Confusion, class_iou

_SIDES = "model", "labels"
_COLUMNS = {
    "model": ("modelclass", "modelclasses", "prediction", "predicted"),
    "labels": ("label", "labelclass", "labelclasses", "labelsclass", "truth"),
    "name": ("scoreas", "scoredas"),
}
_NOTHING = ("", "none", *IGNORED_NAMES)

Member = tuple[str, int]  # a side, and a class's index there


class Group(NamedTuple):
    """One class that is scored, and the indices of the classes on each side that it is made of."""

    name: str
    model: tuple[int, ...]
    labels: tuple[int, ...]


@dataclass(frozen=True)
class ClassMapping:
    model: tuple[str, ...]
    labels: tuple[str, ...]
    groups: tuple[Group, ...]

    @property
    def width(self) -> int:
        """The side of a confusion matrix that has room for both sides' classes."""
        return max(len(self.model), len(self.labels))

    def tables(self) -> tuple[Labels, Labels]:
        """From the labels' classes, and from the model's, to the scored ones. One past those is none."""
        truth, said = np.full((2, 256), len(self.groups), np.uint8)
        for index, group in enumerate(self.groups):
            truth[list(group.labels)] = said[list(group.model)] = index
        return truth, said

    def joined(self, matrix: Confusion) -> Confusion:
        """The matrix by group. A label in no group is dropped, and a last column has such predictions."""
        truth, said = (table[: self.width] for table in self.tables())
        joined = np.zeros((len(self.groups) + 1,) * 2, np.int64)
        np.add.at(joined, np.ix_(truth, said), matrix)
        return joined[:-1]

    def iou(self, matrix: Confusion) -> dict[str, float | None]:
        """Each group's IoU. A prediction in no group is a miss."""
        scores = class_iou(np.pad(self.joined(matrix), ((0, 1), (0, 0))))[:-1]
        return {group.name: score for group, score in zip(self.groups, scores, strict=True)}

    def describe(self) -> dict[str, dict[str, list[str]]]:
        return {
            name: {"model": [self.model[at] for at in model], "labels": [self.labels[at] for at in labels]}
            for name, model, labels in self.groups
        }


def identity(names: tuple[str, ...]) -> ClassMapping:
    return ClassMapping(names, names, tuple(Group(name, (at,), (at,)) for at, name in enumerate(names)))


def read_mapping(path: Path | None, model: tuple[str, ...], labels: tuple[str, ...]) -> ClassMapping:
    """Each row joins a class of the model to one of the labels, and all that is joined is scored as one.

    A class that no row names is joined to its namesake, so with no file the classes are matched by name.
    """
    names = {"model": model, "labels": labels}
    joined = {(side, at): {(side, at)} for side in _SIDES for at in range(len(names[side]))}
    linked: set[Member] = set()
    dropped: set[Member] = set()
    titles: dict[Member, set[str]] = {member: set() for member in joined}

    def join(one: Member, other: Member) -> None:
        both = joined[one] | joined[other]
        joined.update(dict.fromkeys(both, both))

    for members, title in _rows(path, names) if path else ():
        if len(members) == 2:
            join(*members)
            titles[members[0]] |= {title} - {""}
        (linked if len(members) == 2 else dropped).update(members)
    if twice := sorted(linked & dropped):
        side, at = twice[0]
        raise InputError(f"{path} both maps and leaves out '{names[side][at]}' under {side}. Remove a row.")
    unmatched: dict[str, list[str]] = {side: [] for side in _SIDES}
    for side, at in sorted(joined.keys() - linked - dropped):
        other = "labels" if side == "model" else "model"
        if (namesake := _index(names[side][at], names[other])) is None:
            unmatched[side].append(names[side][at])
        elif (other, namesake) not in dropped:
            join((side, at), (other, namesake))
    if any(unmatched.values()):
        raise _incomplete(path, unmatched)
    sets = sorted({tuple(sorted(members)) for members in joined.values() if len(members) > 1})
    groups = [
        _group(members, names, set().union(*map(titles.__getitem__, members)), path) for members in sets
    ]
    if not groups:
        raise InputError(f"{path} leaves no class to score. Give it a row that has a class on both sides.")
    if len({group.name for group in groups}) < len(groups):
        raise InputError(
            f"{path} gives two scored classes the same name. Tell them apart in a column 'name'."
        )
    return ClassMapping(model, labels, tuple(groups))


def _rows(path: Path, names: dict[str, tuple[str, ...]]) -> list[tuple[list[Member], str]]:
    known = {side: {*map(folded, names[side]), *_NOTHING} for side in _SIDES}
    takes = {side: partial(_is_among, known[side]) for side in _SIDES}
    table, rows = read_table(path, "mapping file", _COLUMNS, _SIDES, "model,labels", takes), []
    if len(table) > 4 * MAX_CLASSES:
        raise InputError(f"{path} has over {4 * MAX_CLASSES} rows. One for each class is enough.")
    for line, row in table:
        members = []
        for side in _SIDES:
            if (at := _index(row[side], names[side])) is not None:
                members.append((side, at))
            elif folded(row[side]) not in _NOTHING:
                raise InputError(
                    f"{path}, line {line}, has '{row[side]}' under {side}, which is no class of the {side}. "
                    + suggestion(row[side], names[side])
                    + " Pass --label-classes if the labels have others." * (side == "labels")
                )
        if has_control_code(title := row.get("name", "")):
            raise InputError(
                f"{path}, line {line}, has a line break or control code in the name {title!r}. Remove it."
            )
        rows.append((members, title))
    return rows


def _is_among(known: set[str], name: str) -> bool:
    return folded(name) in known


def _index(name: str, names: tuple[str, ...]) -> int | None:
    if name in names:
        return names.index(name)
    wanted = folded(name)
    return next((at for at, other in enumerate(names) if folded(other) == wanted), None)


def _group(
    members: Sequence[Member], names: dict[str, tuple[str, ...]], titles: set[str], path: Path | None
) -> Group:
    model, labels = (tuple(at for where, at in members if where == side) for side in _SIDES)
    if len(titles) > 1:
        raise InputError(f"{path} names one scored class {listing(sorted(titles))}. Give it one name.")
    side, indices = ("model", model) if len(model) == 1 < len(labels) else ("labels", labels)
    return Group(titles.pop() if titles else " + ".join(names[side][at] for at in indices), model, labels)


def _incomplete(path: Path | None, unmatched: dict[str, list[str]]) -> InputError:
    owners = {"model": "the model's", "labels": "the labels'"}
    which = ", or for ".join(
        f"{owners[side]} {listing(names, 30)}" for side, names in unmatched.items() if names
    )
    where = (
        f"Add rows to {path}" if path else "Pass --mapping with a CSV file that has the header model,labels"
    )
    return InputError(
        f"There is no counterpart for {which}. {where}. A row with void on one side leaves the other out."
    )
