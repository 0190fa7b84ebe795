"""The frames that may be picked: images, and moments of videos."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, groupby
from pathlib import Path

from urma.adapt.data.files import distinct_names
from urma.data.arrays import Arrays
from urma.data.datasets import City
from urma.data.folders import is_video, spread, subfolder
from urma.data.images import Frame, read_frame
from urma.data.pixels import RGB8, PixelFormat, ReadingError, rgb_view
from urma.data.video import describe_video, read_video
from urma.errors import InputError
from urma.system.progress import log

MOST = 2000  # images, and as many frames of videos
_TEST_SPLITS = "test", "val", "valid", "validation"


@dataclass(frozen=True)
class Candidate:
    name: str  # of its file in DIR/images
    path: Path
    milliseconds: int | None = None  # into a video
    in_memory: Callable[[], Frame] | None = None  # reads a frame that has no file, whose `path` is a name

    @property
    def stem(self) -> str:
        return Path(self.name).stem


def without_test_frames(paths: Sequence[Path], cities: Iterable[City]) -> list[Path]:
    """Less the cities' test splits, and any folder that is named as one and lies beside a train folder."""
    splits = (city.folders("images", "test") for city in cities if city.split_name("test"))
    known = {folder.resolve() for folders in splits for folder in folders}

    def is_split(folder: Path) -> bool:
        return folder in known or bool(
            folder.name.lower() in _TEST_SPLITS and subfolder(folder.parent, "train")
        )

    homes = {path: (path.resolve() if path.is_symlink() else path).parent for path in paths}
    real = {home: home.resolve() for home in set(homes.values())}
    tested = {home for home, folder in real.items() if any(map(is_split, (folder, *folder.parents)))}
    kept = [path for path in paths if homes[path] not in tested]
    if not kept:
        raise InputError(
            f"{paths[0].parent} holds test frames, and a model that learned from them could not be scored. "
            "Give other frames of the place, with --images DIR."
        )
    if len(kept) < len(paths):
        log.info(f"Passed over {len(paths) - len(kept)} test frames")
    return kept


def renamed(chosen: Sequence[Candidate], taken: Iterable[str]) -> list[Candidate]:
    """Masks go by stems, so a stem that is taken gets its folder in front, or else a number."""
    earlier = {stem.casefold() for stem in taken}
    used, found = set(earlier), []
    for each in chosen:
        stem = each.stem
        if stem.casefold() in earlier and stem.startswith(each.path.stem) and not each.in_memory:
            stem = f"{each.path.absolute().parent.name}-{stem}"
        stem = re.sub(r"[\x00-\x1f\\]", "_", stem).strip()[-200:]  # a list of stems has one on each line
        stems = (f"{stem}-{number}" if number else stem for number in count())
        used.add((free := next(one for one in stems if one.casefold() not in used)).casefold())
        found.append(replace(each, name=free + Path(each.name).suffix))
    return found


def sample(
    paths: Sequence[Path], rate: float, pixels: PixelFormat = RGB8
) -> Iterator[tuple[Candidate, Frame]]:
    """Evenly spaced frames of the files, in RGB. What cannot be read is passed over with a warning."""
    stems = {path: "-".join(name.with_suffix("").parts) for path, name in distinct_names(paths).items()}
    videos = list(filter(is_video, paths))
    stride = max(1, math.ceil(sum(_length(video, rate) for video in videos) / MOST))
    seen = count()
    for path in *spread([path for path in paths if not is_video(path)], MOST), *videos:
        try:
            if not is_video(path):
                yield Candidate(stems[path] + path.suffix, path), rgb_view(read_frame(path, pixels))
                continue
            for moment, frame in _moments(path, rate):
                if next(seen) % stride == 0:
                    yield (
                        Candidate(f"{stems[path]}-{moment:08}ms.png", path, moment),
                        rgb_view(pixels.fitted(frame, path)),
                    )
        except ReadingError:
            raise
        except InputError as error:
            log.warning(f"Skipped: {error}")


def sample_arrays(arrays: Arrays, pixels: PixelFormat = RGB8) -> Iterator[tuple[Candidate, Frame]]:
    for number in spread(range(len(arrays)), MOST):
        name, read = arrays.name(number), partial(arrays.read, number, pixels)
        yield Candidate(name, Path(name), in_memory=read), rgb_view(read())


def read(candidates: Sequence[Candidate], rate: float, pixels: PixelFormat = RGB8) -> Iterator[Frame]:
    """Their frames at full size. They must be in the order that `sample` gave, so a video is read once."""
    for path, group in groupby(candidates, lambda candidate: candidate.path):
        if not is_video(path):
            yield held() if (held := next(group).in_memory) else read_frame(path, pixels)
            continue
        moments = _moments(path, rate)
        for candidate in group:
            yield pixels.fitted(next(frame for at, frame in moments if at == candidate.milliseconds), path)


def _moments(video: Path, rate: float) -> Iterator[tuple[int, Frame]]:
    return ((round(1000 * timed.seconds), timed.frame) for timed in read_video(video, rate))


def _length(video: Path, rate: float) -> int:
    try:
        return describe_video(video).frames_at(rate) or 0
    except InputError:
        return 0  # `sample` reports it
