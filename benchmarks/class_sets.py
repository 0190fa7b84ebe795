"""The classes that a report is in: its models' own, or those that they all have where they differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from urma.benchmarks.entrants import Entrant
from urma.benchmarks.subject import Subject, file_classes, run_classes
from urma.data.classes import Classes
from urma.data.tables import folded
from urma.errors import InputError, UsageError, listing
from urma.metrics.mapping import ClassMapping, Group
from urma.system.files import StrPath
from urma.system.progress import log

OTHER = "any other class"


@dataclass(frozen=True)
class ClassSet:
    classes: Classes  # of every entrant's `labels`. OTHER comes last, if anything is `left_out`
    first: Classes  # the first run's own, which spell the labels unless something else does
    left_out: Sequence[str] = ()

    def against(self, labels: Classes) -> ClassMapping:
        """Each shared class with its namesake among the labels'."""
        places = {folded(name): at for at, name in enumerate(labels.names)}
        shared = enumerate(self.classes.names[:-1])
        groups = [
            Group(name, (at,), (places[folded(name)],)) for at, name in shared if folded(name) in places
        ]
        return ClassMapping(self.classes.names, labels.names, tuple(groups))

    def caution(self) -> str:
        return (
            f"The models' classes differ, so only the {len(self.classes) - 1} that all have by name are "
            f"compared. These count as '{OTHER}', which has no score: {listing(self.left_out, 12)}."
        )


def common_classes(
    subjects: Sequence[Subject], entrants: list[Entrant], given: StrPath | None, data: Path
) -> tuple[ClassSet | None, list[Entrant]]:
    """The classes, and the entrants made to answer in them. None for a file that names none."""
    own = {}
    for subject in subjects:
        classes = _own(subject, [one for one in entrants if one.run == subject.path], given, data)
        if classes is None:
            if len(subjects) > 1:
                raise UsageError(f"{subject.path} does not name its classes. Pass --classes to compare it.")
            return None, entrants
        own[subject.path] = classes
    first = own[subjects[0].path]
    if all(classes.names == first.names for classes in own.values()):
        return ClassSet(first, first), entrants
    keys = set.intersection(*(set(map(folded, classes.names)) for classes in own.values()))
    if not keys:
        raise InputError(f"{listing(own)} have no class name in common. Bench each alone.")
    shared = [at for at, name in enumerate(first.names) if folded(name) in keys]
    places = {folded(first.names[at]): place for place, at in enumerate(shared)}
    tables = {
        run: np.array([places.get(folded(name), len(shared)) for name in classes.names], np.uint8)
        for run, classes in own.items()
    }
    left_out = list(
        {folded(n): n for each in own.values() for n in each.names if folded(n) not in keys}.values()
    )
    found = first
    if left_out:
        names, colours = [first.names[at] for at in shared], [first.colours[at] for at in shared]
        found = Classes((*names, OTHER), (*colours, (96, 96, 96)), tuple(range(len(shared) + 1)))
    return ClassSet(found, first, left_out), [replace(one, table=tables[one.run]) for one in entrants]


def _own(subject: Subject, entrants: list[Entrant], given: StrPath | None, data: Path) -> Classes | None:
    if subject.bare or subject.run is None:
        return file_classes(subject, entrants[0].info, given, data)
    if given is not None:
        log.info("A run has its own classes, so --classes is not used. --label-classes gives the labels'.")
    classes = run_classes(subject.run)
    for entrant in entrants:
        if entrant.info.names != classes.names:
            raise InputError(
                f"{entrant.entry.path} does not have the run's classes ({listing(classes.names)}). "
                "Move it out of the run, or run urma export again."
            )
    return classes
