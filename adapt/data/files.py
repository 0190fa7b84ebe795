"""Where the unlabelled frames are."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, TypeVar

from urma.adapt.state.resume import located
from urma.data.arrays import Arrays
from urma.data.datasets import City, find_city, find_footage
from urma.errors import UsageError
from urma.system.files import StrPath, several

T = TypeVar("T")

_LONGEST_NAME = 60


@dataclass(frozen=True)
class FrameFiles:
    """The images and videos of some cities or of the folders `images`, or else `arrays`, not read yet."""

    paths: list[Path]
    data: StrPath | None
    cities: Sequence[City]
    images: Sequence[StrPath]
    arrays: Arrays | None = None

    @property
    def name(self) -> str:
        names = [city.name for city in self.cities] or [Path(one).resolve().name for one in self.images]
        whole = "-".join(dict.fromkeys(names)) if self.arrays is None else "arrays"
        return whole if len(whole) <= _LONGEST_NAME or len(names) == 1 else f"{names[0]}-and-others"

    def places(self) -> dict[str, Any]:
        return {
            "data": located(self.data),
            "images": one_or_list(map(located, self.images)),
            "city": one_or_list(city.name for city in self.cities),
        }


def find_files(
    data: StrPath | None, city: str | Sequence[str] | None, images: StrPath | Sequence[StrPath] | None
) -> FrameFiles:
    names, folders = several(city), several(images)
    if folders and data is None and not names:
        folders = list({os.path.realpath(one): one for one in folders}.values())
        return FrameFiles(_joined(find_footage(Path(one)) for one in folders), None, [], folders)
    if folders or data is None or not names:
        raise UsageError("Say where the frames are, with either --data DIR --city NAME or --images DIR.")
    cities = sorted({find_city(data, name) for name in names}, key=lambda city: city.name)
    return FrameFiles(_joined(city.footage() for city in cities), data, cities, [])


def distinct_names(paths: Iterable[Path]) -> dict[Path, PurePath]:
    """Each file's name, with as few of its folders in front as tell it from the others of its stem."""
    namesakes = defaultdict(list)
    for path in paths:
        namesakes[path.stem.casefold()].append(path)
    names: dict[Path, PurePath] = {}
    for group in namesakes.values():
        homes = {path: path.parent.resolve().parts[1:] for path in group}
        depth, count = 0, len(set(homes.values()))
        while len({home[::-1][:depth] for home in homes.values()}) < count:
            depth += 1
        names |= {path: PurePath(*home[::-1][:depth][::-1], path.name) for path, home in homes.items()}
    return names


def _joined(groups: Iterable[list[Path]]) -> list[Path]:
    """A file that two groups hold, as a data set and its town do, comes once: it must not judge itself."""
    paths: list[Path] = []
    for group in groups:
        seen = {path.resolve() for path in paths}
        paths += [path for path in group if not seen or path.resolve() not in seen]
    return paths


def one_or_list(values: Iterable[T]) -> T | list[T] | None:
    """One as itself, as every release has recorded it, and several as a list."""
    found = list(values)
    return found[0] if len(found) == 1 else found or None
