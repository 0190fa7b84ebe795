"""Where a bench measures: in cities, or on plain folders of frames and videos."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from urma.benchmarks.subject import Subject
from urma.data.datasets import City, find_city
from urma.errors import InputError, UsageError, listing
from urma.system.files import StrPath, several
from urma.system.progress import log


class Place(NamedTuple):
    name: str
    folder: Path  # that holds the city, or else the frames
    city: City | None = None
    arrays: str = ""  # what a report calls frames that came in memory


def find_places(
    subjects: Sequence[Subject], names: Sequence[str], images: Sequence[StrPath], data: StrPath | None
) -> list[Place]:
    """Those that are named, or else the ones that the runs were made on."""
    if names and images:
        raise UsageError("Give either --city NAME or --images DIR.")
    if not (names or images):
        runs = [subject.run for subject in subjects if subject.run]
        names = [name for run in runs for name in run.cities]
        images = [] if names else [path for run in runs for path in several(run.record.get("images"))]
        if not (names or images):
            raise UsageError(
                "There is no city to score on. Pass --city NAME, --images DIR, or in Python, pairs."
            )
        log.info(f"Measuring where the run was made: {listing(dict.fromkeys(names or images))}")
    if names:
        places = list({place.city: place for place in (_city(subjects, n, data) for n in names)}.values())
    else:
        paths = {Path(one).resolve(): Path(one) for one in images}
        places = [Place(whole.name or "images", path) for whole, path in paths.items()]
    return _named_apart(places)


def _city(subjects: Sequence[Subject], name: str, data: StrPath | None) -> Place:
    """In `data`, or else in the first of the runs' own data folders that has it."""
    recorded = [subject.run.record.get("data") for subject in subjects if subject.run]
    folders = [Path(folder) for folder in (recorded if data is None else [data]) if folder is not None]
    if not folders:
        cause = "remembers no data folder" if subjects[0].bare else "was made without a data folder"
        raise UsageError(f"{subjects[0].path} {cause}. Pass --data.")
    for folder in folders[:-1]:
        with suppress(InputError):
            return _in(folder, name)
    return _in(folders[-1], name)


def _in(data: Path, name: str) -> Place:
    city = find_city(data, name)
    return Place(city.name, data, city)


def _named_apart(places: list[Place]) -> list[Place]:
    """Each has a report folder of its name, and two folders of frames may both be called 'front'."""
    named: dict[str, Place] = {}
    for place in places:
        name, number = place.name, 1
        while name.lower() in named:
            name = f"{place.name}-{(number := number + 1)}"
        named[name.lower()] = place._replace(name=name)
    return list(named.values())
