"""Finding the cities that --city can name: places, data sets, their parts, and labelling tools' exports."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from urma.data.annotations.archives import is_zip
from urma.data.annotations.legends import CVAT_CITYSCAPES
from urma.data.cities import City, parts_with
from urma.data.exported_cities import exported_city, is_part_of_export
from urma.data.folders import (
    IMAGE_SUFFIXES,
    find_files,
    find_footage,
    find_frames,
    passed_over,
    subfolder,
    subfolders,
)
from urma.data.layouts import FOGGY, PLAIN, UNPACKED, UNSPLIT, layouts_of, parts_of
from urma.data.pairs import Labelled, Pair, pair_up
from urma.data.tables import folded
from urma.errors import InputError, UsageError, listing
from urma.system.files import StrPath

__all__ = [
    "CROSS_CITY_URL",
    "IMAGE_SUFFIXES",
    "City",
    "Labelled",
    "Pair",
    "cities_named",
    "find_cities",
    "find_city",
    "find_files",
    "find_footage",
    "find_frames",
    "pair_up",
    "parts_with",
    "subfolder",
]

CROSS_CITY_URL = "https://yihsinchen.github.io/segmentation_adaptation/"
_DENSITY = re.compile(r"_beta_([\d.]+)$")


def find_cities(data: Path) -> list[City]:
    """The cities under `data`, which may itself be one city's or data set's folder. Wholes precede parts."""
    if (is_zip(data) or (data / CVAT_CITYSCAPES).is_file()) and (exported := exported_city(data)):
        return [exported]
    if not data.is_dir():
        raise InputError(f"The data folder {data} does not exist or is no folder. Check --data.")
    itself = data.resolve() if data.name in ("", "..") else data
    wholes, parts = list[City](), []
    for folder in (*(child for child in subfolders(data) if UNPACKED not in child.name.lower()), itself):
        layouts = layouts_of(folder)
        unlabelled = all(one in (PLAIN, UNSPLIT) and not one.root(folder, "labels") for one in layouts)
        unlabelled |= (folder / CVAT_CITYSCAPES).is_file()  # it only looks like Cityscapes
        may_be_export = unlabelled and not (wholes if folder == itself else is_part_of_export(folder))
        if may_be_export and (exported := exported_city(folder)):
            wholes.append(exported)
            continue
        for index, layout in enumerate(layouts):
            prefix = "foggy-" * index  # beside the clear frames
            wholes.append(whole := City(folder, layout, prefix and prefix + folder.name))
            parts += [(whole, part) for part in _parts(whole, prefix)]
    taken = Counter(folded(city.name) for city in (*wholes, *(part for _, part in parts)))
    return wholes + [
        part if taken[folded(part.name)] == 1 else replace(part, title=f"{whole.name}-{part.part}")
        for whole, part in parts
    ]


def find_city(data: StrPath, name: str) -> City:
    cities = find_cities(Path(data))
    if matches := cities_named(cities, name):
        if len({city.name for city in matches}) > 1 and not all(
            folded(c.name) == folded(name) for c in matches
        ):
            raise UsageError(
                f"'{name}' could be {listing(city.name for city in matches)} in {data}. Name one."
            )
        return min(matches, key=lambda city: city.name != name)
    zips = [path for path in Path(data).glob("*") if folded(name) in map(folded, (path.stem, path.name))]
    if zipped := next(map(exported_city, filter(is_zip, zips)), None):
        return zipped
    found = listing((city.name for city in cities), 40) or "none; a city is a folder with images/ in it"
    raise InputError(
        f"There is no city '{name}' in {data}. Cities found: {found}. "
        f"Rome, Rio, Tokyo and Taipei are the Cross-City data set, published at {CROSS_CITY_URL}"
    )


def cities_named(cities: list[City], name: str) -> list[City]:
    """The cities of this name, or else those that are also known by it."""
    wanted = folded(name)
    return [city for city in cities if folded(city.name) == wanted] or [
        city for city in cities if wanted in map(folded, _aliases(city))
    ]


def _aliases(city: City) -> list[str]:
    if city.is_whole:
        return list(city.layout.aliases)
    own = city.part or city.density
    return [own, *(f"{whole}-{own}" for whole in (city.folder.name, *city.layout.aliases))]


def _parts(whole: City, prefix: str) -> list[City]:
    images = whole.layout.root(whole.folder, "images")
    if images is None or not whole.layout.parts:
        return []
    parts = [replace(whole, title=prefix + name, part=name) for name in parts_of(images)]
    if whole.layout == FOGGY:
        towns = (
            town for part in parts for split in ("test", "train") for town in part.folders("images", split)
        )
        files = find_files(town, passed_over) if (town := next(towns, None)) else []
        densities = sorted({found[1] for path in files if (found := _DENSITY.search(path.stem))})
        parts += [replace(whole, title=f"{whole.name}-{density}", density=density) for density in densities]
    return parts
