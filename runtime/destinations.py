"""The files that urma predict reads, and a name for each result that harms no other file."""

import itertools
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from urma.data.datasets import IMAGE_SUFFIXES, find_files
from urma.data.lookalikes import without_labels
from urma.data.video import VIDEO_SUFFIXES, Video, describe_streams
from urma.errors import UrmaError, listing
from urma.runtime.marks import place_of, read_origin
from urma.system.progress import log

ENDINGS = {"index": "", "colour": "_colour", "overlay": "_overlay", "confidence": "_confidence"}
_NUMBERS = "index", "confidence"  # which a lossy video would change

Fail = Callable[[Path, str], None]


@dataclass(frozen=True)
class Job:
    source: Path
    pictures: dict[str, Path]  # by kind: a PNG file, or for a video a folder of them
    videos: dict[str, Path]
    stream: Video | None = None  # a further one than the video's main one


def is_video(path: Path) -> bool:
    return path.name.lower().endswith(VIDEO_SUFFIXES)


def frame_path(folder: Path, index: int) -> Path:
    return folder / f"frame-{index:06}.png"


def plan(inputs: Sequence[Path], out: Path, kinds: Sequence[str], frames: bool, fail: Fail) -> list[Job]:
    """A job for each image, and each picture stream of a video. A folder's own tree is kept under `out`.

    Where that holds the results of another folder, the whole tree goes in a folder named as its own is.
    """
    sources = _sources(inputs, out, fail)
    streams = {source: _streams(source) for source in sources}
    for depth in range(max((len(_whole(source).parts) for source in sources), default=1)):
        names = {
            source: Path(*_whole(source).parts[1:][-len(name.parts) - depth :])
            for source, name in sources.items()
        }
        naming = _Naming(out, names)
        jobs = [naming.job(source, one, kinds, frames) for source in sources for one in streams[source]]
        if not naming.meets_another_folder:
            break
    if depth:
        folders = dict.fromkeys(out / Path(*name.parts[:depth]) for name in names.values())
        log.warning(
            f"{out} holds the results of other inputs with the same names. "
            f"They are kept, and the new ones go in {listing(folders, 3)}."
        )
    if moved := naming.moved:
        log.warning(f"Other files have the names of some results, so urma writes {listing(moved, 3)}.")
    if naming.replaced:
        log.info(f"Replacing earlier results: {listing(naming.replaced, 3)}")
    return jobs


class _Naming:
    """Gives each result a path that is free, or that holds an earlier result of the same input."""

    def __init__(self, out: Path, names: dict[Path, Path]) -> None:
        self._paths = {source: out / name for source, name in names.items()}
        self._stems = Counter(_key(path.with_suffix("")) for path in self._paths.values())
        folders = {out / up for name in names.values() for up in name.parents}
        self._taken = {_key(path) for path in (*names, *folders)}
        self.moved: list[str] = []
        self.replaced: list[Path] = []
        self.meets_another_folder = False

    def job(self, source: Path, stream: Video | None, kinds: Sequence[str], frames: bool) -> Job:
        job, wanted = Job(source, {}, {}, stream), self._paths[source]
        shares_stem = self._stems[_key(wanted.with_suffix(""))] > 1
        camera = f"_stream{stream.stream}" if stream else ""
        for kind in kinds:
            as_video = is_video(source) and kind not in _NUMBERS and not frames
            suffix = ".mp4" if as_video else "" if is_video(source) else ".png"
            names = _names(wanted, camera + ENDINGS[kind] + suffix, shares_stem)
            path = usual = next(names)
            while not self._claim(path, suffix, source):
                path = next(names)
            (job.videos if as_video else job.pictures)[kind] = path
            if path != usual:
                self.moved.append(f"{path} in place of {usual.name}")
        return job

    def _claim(self, path: Path, suffix: str, source: Path) -> bool:
        if _key(path) in self._taken:
            return False
        if os.path.lexists(path):
            if (origin := read_origin(path, suffix)) is None:
                return False
            if not origin.is_of(source):
                self.meets_another_folder |= origin.folder != place_of(source)[0]
                return False
            self.replaced.append(path)
        self._taken.add(_key(path))
        return True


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


def _whole(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100, so that a link keeps its name


def _sources(inputs: Sequence[Path], out: Path, fail: Fail) -> dict[Path, Path]:
    """Each file once, with its path under `out`."""
    given: dict[Path, Path] = {}
    for path in inputs:
        given.setdefault(_whole(path), path)
    found: dict[Path, tuple[Path, Path]] = {}
    for (whole, path), name in zip(given.items(), _distinct_tails(list(given)), strict=True):
        if os.path.isdir(path):  # noqa: PTH112, since Path.is_dir raises inside a folder that is shut
            for file in _media(path, out, fail):
                inner = file.relative_to(path)
                found.setdefault(whole / inner, (file, name / inner if len(given) > 1 else inner))
        else:
            found.setdefault(whole, (path, name))
    for whole, (path, _) in list(found.items()):
        if not os.path.isfile(path):  # noqa: PTH113
            fail(path, f"{path} does not exist, or is not a file that can be read. Check the path.")
            del found[whole]
    return dict(found.values())


def _distinct_tails(paths: list[Path]) -> list[Path]:
    """The paths' last parts: as few as tell them all apart."""
    for depth in itertools.count(1):
        tails = [Path(*path.parts[1:][-depth:]) for path in paths]
        if len(set(tails)) == len(tails) or all(len(path.parts) <= depth for path in paths):
            break
    return tails


def _media(folder: Path, out: Path, fail: Fail) -> list[Path]:
    def shut(error: OSError) -> None:
        fail(
            Path(error.filename),
            f"{error.filename} cannot be read ({error.strerror}). Check its permissions.",
        )

    media, others, results = [], [], out.resolve()
    for path in find_files(folder, shut):
        if not (is_video(path) or path.name.lower().endswith(IMAGE_SUFFIXES)):
            others.append(path.name)
        elif not (path.parent.resolve().is_relative_to(results) and read_origin(path, path.suffix)):
            media.append(path)
    if others := [name for name in others if name.lower() not in ("thumbs.db", "desktop.ini")]:
        log.info(f"Passed over what is neither an image nor a video in {folder}: {listing(others, 3)}")
    if labels := sorted(set(media) - set(frames := without_labels(media, folder) or media)):
        log.info(f"Passed over {len(labels)} masks or overlays in {folder}: {listing(labels, 2)}")
    if not frames:
        fail(folder, f"{folder} has no images or videos. Check the path.")
    return frames


def _names(path: Path, ending: str, shares_stem: bool) -> Iterator[Path]:
    """For a.jpg: a.png, then a.jpg.png, then a.jpg-2.png and so on."""
    if not shares_stem:
        yield path.with_name(path.stem + ending)
    yield path.with_name(path.name + ending)
    yield from (path.with_name(f"{path.name}-{number}{ending}") for number in itertools.count(2))


def _key(path: Path) -> str:
    """Equal for paths that some file system would take for one file."""
    return unicodedata.normalize("NFC", os.path.realpath(path)).casefold()
