"""What an INPUT may be, and its frames: images, folders, videos, cameras, streams and standard input."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from urma.data.folders import find_files, is_image, is_video
from urma.data.images import Frame, read_frame
from urma.data.lookalikes import without_labels
from urma.data.pixels import RGB8, PixelFormat
from urma.data.video import describe_streams, read_video, sampled
from urma.errors import InputError, UnavailableError, UsageError, listing
from urma.runtime.addresses import Address, parse_address
from urma.runtime.live import Receiver
from urma.runtime.marks import read_origin
from urma.system.files import StrPath, several
from urma.system.prefetch import prefetch
from urma.system.progress import log

Source = Path | str  # a file, or what may be shown of a live source's address
Fail = Callable[[Source, str], None]  # hears of a bad input, and why


class SourceFrame(NamedTuple):
    frame: Frame
    source: Source
    seconds: float | None = None  # into a video or a stream


def read_frames(
    inputs: StrPath | Sequence[StrPath],
    *,
    rate: float | None = None,
    seconds: float | None = None,
    choose: Callable[[list[Path]], Iterable[Path]] = iter,
    fail: Fail | None = None,
    pixels: PixelFormat = RGB8,
) -> Generator[SourceFrame, None, None]:
    """The frames of any inputs that `predict` takes: the images, then each video, then each live source.

    `rate` is the most frames to take from a second of video. A live source runs for `seconds`, or else until
    the generator is closed. `choose` picks among the files that were found. A bad input raises an InputError,
    unless there is a `fail` to hear of it. `pixels` is a Segmenter's, whose format the frames then have.
    """
    fail = fail or _refuse
    paths, addresses = sort_inputs(inputs)
    files = list(choose(list(find_sources(paths, fail))))
    for path, frame in _images([path for path in files if not is_video(path)], fail, pixels):
        yield SourceFrame(frame, path)
    moving: list[Path | Address] = [*filter(is_video, files), *addresses]
    for source in moving:
        try:
            frames = _recorded(source, rate) if isinstance(source, Path) else _live(source, rate, seconds)
            with closing(frames):
                yield from (one._replace(frame=pixels.fitted(one.frame, one.source)) for one in frames)
        except (InputError, UnavailableError) as error:
            fail(source if isinstance(source, Path) else source.name, str(error))


def sort_inputs(inputs: StrPath | Sequence[StrPath]) -> tuple[list[Path], list[Address]]:
    """The files and folders, and the live sources, each once and under a name of its own."""
    parsed = {given: parse_address(given) for given in several(inputs)}
    if not parsed:
        raise UsageError("There is nothing to segment. Give images, folders, videos, a camera or a URL.")
    addresses, seen = [], Counter[str]()
    for address in dict.fromkeys(filter(None, parsed.values())):
        seen[address.name] += 1
        number = seen[address.name]
        numbered = replace(address, name=f"{address.name} ({number})", stem=f"{address.stem}-{number}")
        addresses.append(numbered if number > 1 else address)
    return [Path(given) for given, address in parsed.items() if address is None], addresses


def find_sources(inputs: Sequence[Path], fail: Fail, out: Path | None = None) -> dict[Path, Path]:
    """Each file once, with as much of its path as tells it apart. Results under `out` are no input."""
    given: dict[Path, Path] = {}
    for path in inputs:
        given.setdefault(absolute(path), path)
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


def _images(paths: Iterable[Path], fail: Fail, pixels: PixelFormat) -> Iterator[tuple[Path, Frame]]:
    """Those that can be read, decoded ahead in other threads."""

    def read(path: Path) -> tuple[Path, Frame | InputError]:
        try:
            return path, read_frame(path, pixels)
        except InputError as error:
            return path, error

    for path, frame in prefetch(read, paths):
        if isinstance(frame, InputError):
            fail(path, str(frame))
        else:
            yield path, frame


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100, so that a link keeps its name


def _refuse(source: Source, reason: str) -> None:
    raise InputError(reason)


def _recorded(path: Path, rate: float | None) -> Generator[SourceFrame, None, None]:
    for video in describe_streams(path):
        for timed in read_video(path, rate, video.stream):
            yield SourceFrame(timed.frame, path, timed.seconds)


def _live(address: Address, rate: float | None, seconds: float | None) -> Generator[SourceFrame, None, None]:
    with closing(iter(Receiver(address, seconds=seconds))) as received:
        for picture in sampled((picture for _, picture in received), rate):
            yield SourceFrame(picture.shown().frame, address.name, picture.seconds)


def _distinct_tails(paths: list[Path]) -> list[Path]:
    """The paths' last parts: as few as tell them all apart."""
    for depth in itertools.count(1):
        tails = [Path(*path.parts[1:][-depth:]) for path in paths]
        if len(set(tails)) == len(tails) or all(len(path.parts) <= depth for path in paths):
            break
    return tails


def _media(folder: Path, out: Path | None, fail: Fail) -> list[Path]:
    def shut(error: OSError) -> None:
        fail(
            Path(error.filename),
            f"{error.filename} cannot be read ({error.strerror}). Check its permissions.",
        )

    media, others, results = [], [], out and out.resolve()
    for path in find_files(folder, shut):
        if not (is_video(path) or is_image(path)):
            others.append(path.name)
        elif not (results and path.parent.resolve().is_relative_to(results) and read_origin(path)):
            media.append(path)
    if others := [name for name in others if name.lower() not in ("thumbs.db", "desktop.ini")]:
        log.info(f"Passed over what is neither an image nor a video in {folder}: {listing(others, 3)}")
    if labels := sorted(set(media) - set(frames := without_labels(media, folder) or media)):
        log.info(f"Passed over {len(labels)} masks or overlays in {folder}: {listing(labels, 2)}")
    if not frames:
        fail(folder, f"{folder} has no images or videos. Check the path.")
    return frames
