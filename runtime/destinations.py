"""A name for each result of urma predict. It is free, or it holds that very result already."""

import itertools
import os
import secrets
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from urma.data.folders import is_video
from urma.data.images import is_large
from urma.data.tiff import read_tiff
from urma.data.video import Video, describe_streams
from urma.errors import UrmaError, listing
from urma.runtime.addresses import Address
from urma.runtime.kinds import KINDS
from urma.runtime.marks import Origin, place_of, read_origin
from urma.runtime.sources import absolute
from urma.system.progress import log

Recipes = Mapping[str, str]  # for each kind to write, a digest of all but the input that decides it


@dataclass(frozen=True)
class Destination:
    pictures: dict[str, Path]  # by kind: a file, or for a video a folder of them
    videos: dict[str, Path]

    @property
    def paths(self) -> tuple[Path, ...]:
        return *self.pictures.values(), *self.videos.values()

    def add(self, kind: str, path: Path, suffix: str) -> None:
        (self.videos if suffix == ".mp4" else self.pictures)[kind] = path


@dataclass(frozen=True)
class Job:
    source: Path
    destination: Destination
    stream: Video | None = None  # a further one than the video's main one


def frame_path(folder: Path, index: int, kind: str) -> Path:
    return folder / f"frame-{index:06}{KINDS[kind].suffix}"


def gives_tiffs(source: Path) -> bool:
    """Whether its results are TIFFs: they lie where it does on the map, and can be written in windows."""
    return (tiff := read_tiff(source)) is not None and (tiff.georeferenced or is_large(tiff))


def plan(sources: Mapping[Path, Path], out: Path, recipes: Recipes, frames: bool) -> tuple[list[Job], Path]:
    """A job for each image and each picture stream of a video, and the folder that holds their results.

    `sources` gives each file's path under `out`. Where any of those holds a result of another input or model,
    they all go in a folder below `out`, so that one command's results are never mixed with another's.
    """
    streams = {source: _streams(source) for source in sources}
    origin_of = cache(_origin)
    for attempt in itertools.count():
        homes = {source: out / _subfolder(source, name, attempt) for source, name in sources.items()}
        paths = {source: homes[source] / name for source, name in sources.items()}
        if attempt and any(_key(source) == _key(path) for source, path in paths.items()):
            continue  # that is the inputs' own folder
        naming = _Naming(out, paths, origin_of)
        jobs = [naming.job(source, one, recipes, frames) for source in sources for one in streams[source]]
        if not naming.meets_others:
            break
    folders = list(dict.fromkeys(homes.values()))
    if attempt:
        log.warning(
            f"{out} holds results of the same names from other inputs, another model or other settings. "
            f"They are kept, and the new ones go in {listing(folders, 3)}."
        )
    if moved := naming.moved:
        log.warning(f"Other files have the names of some results, so urma writes {listing(moved, 3)}.")
    return jobs, folders[0] if len(folders) == 1 else out


def plan_live(address: Address, out: Path, kinds: Sequence[str], frames: bool) -> Destination:
    """New names: the time in UTC, and a random ending, since one host may serve several commands at once."""
    stem = f"{address.stem}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
    destination = Destination({}, {})
    for kind in kinds:
        suffix = _suffix(kind, True, frames)
        destination.add(kind, out / f"{stem}{KINDS[kind].ending}{suffix}", suffix)
    return destination


class _Naming:
    def __init__(self, out: Path, paths: dict[Path, Path], origin_of: Callable[[Path], Origin]) -> None:
        self._paths, self._origin_of = paths, origin_of
        self._stems = Counter(_key(path.with_suffix("")) for path in paths.values())
        folders = {out / up for path in paths.values() for up in path.relative_to(out).parents}
        self._taken = {_key(path) for path in (*paths, *folders)}
        self.moved: list[str] = []
        files = {up for up in folders - {out} if os.path.lexists(up) and not os.path.isdir(up)}  # noqa: PTH112
        self.meets_others = bool(files)  # where a folder is needed

    def job(self, source: Path, stream: Video | None, recipes: Recipes, frames: bool) -> Job:
        destination, wanted = Destination({}, {}), self._paths[source]
        shares_stem = self._stems[_key(wanted.with_suffix(""))] > 1
        camera = f"_stream{stream.stream}" if stream else ""
        for kind, recipe in recipes.items():
            suffix = ".tif" if gives_tiffs(source) else _suffix(kind, is_video(source), frames)
            names = _names(wanted, camera + KINDS[kind].ending + suffix, shares_stem)
            path = usual = next(names)
            while not self._claim(path, suffix, source, recipe):
                path = next(names)
            destination.add(kind, path, suffix)
            if path != usual:
                self.moved.append(f"{path} in place of {usual.name}")
        return Job(source, destination, stream)

    def _claim(self, path: Path, suffix: str, source: Path, recipe: str) -> bool:
        if (key := _key(path)) in self._taken:
            return False
        for found in _origins(path, suffix):
            if found is None:
                return False
            if not self._origin_of(source)._replace(recipe=recipe).equals(found):
                folder, name = place_of(source)
                is_sibling = found.folder == folder and found.name != name  # as a.jpg is to a.png
                self.meets_others |= not is_sibling
                return False
        self._taken.add(key)
        return True


def _origin(source: Path) -> Origin:
    with suppress(OSError):  # its job reports that
        return Origin.of(source)
    return Origin(*place_of(source))


def _origins(path: Path, suffix: str) -> Iterator[Origin | None]:
    """Of each file that is there, and None for one that is not urma's. No suffix stands for a folder."""
    if not os.path.lexists(path):
        return
    try:
        files = [path] if suffix else sorted(file for file in path.iterdir() if not file.name.startswith("."))
    except OSError:
        files = [path]
    yield from map(read_origin, files)


def _subfolder(source: Path, name: Path, attempt: int) -> str:
    """None at first. Then one named as the input's own folder is, and then that with a number."""
    home = absolute(source).parents[len(name.parts) - 1].name or "results"
    return _numbered(home, attempt) if attempt else ""


def _numbered(stem: str, number: int) -> str:
    return stem if number == 1 else f"{stem}-{number}"


def _suffix(kind: str, moving: bool, frames: bool) -> str:
    if not moving:
        return KINDS[kind].suffix
    return ".mp4" if KINDS[kind].for_eyes and not frames else ""


def _streams(source: Path) -> list[Video | None]:
    """None, for an image or a video's main stream, and then a video's others."""
    others: list[Video] = []
    if is_video(source):
        with suppress(UrmaError):  # its job reports that
            others = describe_streams(source)[1:]
    if others:
        endings = listing(f"_stream{one.stream}" for one in others)
        log.info(
            f"{source} has {len(others) + 1} picture streams. The further results' names hold {endings}."
        )
    return [None, *others]


def _names(path: Path, ending: str, shares_stem: bool) -> Iterator[Path]:
    """For a.jpg: a.png, then a.jpg.png, then a.jpg-2.png and so on."""
    if not shares_stem:
        yield path.with_name(path.stem + ending)
    yield from (path.with_name(_numbered(path.name, number) + ending) for number in itertools.count(1))


def _key(path: Path) -> str:
    """Equal for paths that some file system would take for one file."""
    return unicodedata.normalize("NFC", os.path.realpath(path)).casefold()
