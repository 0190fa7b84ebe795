"""The frames that a run learns from, checked before it starts and read at the working size."""

import hashlib
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from urma.adapt.data.video_frames import FramePaths
from urma.data.folders import is_video
from urma.data.images import MIN_SIDE, Frame, Size, read_frame, resize_frame, write_image
from urma.data.spot_checks import spread as spread
from urma.data.video import DEFAULT_RATE
from urma.errors import InputError, UnavailableError, listing, require
from urma.runs.folder import Run
from urma.system.files import sha256
from urma.system.prefetch import prefetch
from urma.system.progress import log, track

SAMPLE = 32  # frames that a run keeps for export's checks
DEFAULT_PIXELS = 1024 * 512


@dataclass(frozen=True)
class Frames:
    paths: Sequence[Path]
    size: Size
    resize: str
    ignore: NDArray[np.bool_] | None = field(default=None, compare=False)  # H×W at `size`, True where ignored

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, number: int) -> Frame:
        return resize_frame(read_frame(self.paths[number]), self.size, self.resize)


class Survey(NamedTuple):
    readable: list[Path]
    skipped: list[Path]
    size: Size  # the median
    digest: str  # of the readable files, and of how videos were sampled
    sizes: list[Size]  # each once, the commonest first


@dataclass(frozen=True)
class Sampling:
    """How frames are taken from videos. They are kept at the working size, which saves disk and time."""

    rate: float = DEFAULT_RATE
    asked: Size | None = None
    trained: Size | None = None
    resize: str = "bilinear"

    def shrink(self, frame: Frame) -> Frame:
        return resize_frame(frame, working_size(self.asked, self.trained, Size.of(frame)), self.resize)


def survey(paths: list[Path], sampling: Sampling | None = None) -> Survey:
    """Decode every image and video now, so that a broken one is not found in the third hour."""

    def look(path: Path) -> tuple[Size, str] | str:
        try:
            return Size.of(read_frame(path)), sha256(path)
        except InputError as error:
            return str(error)

    images, sampling = [path for path in paths if not is_video(path)], sampling or Sampling()
    readable, sizes, digest = FramePaths(), [], hashlib.sha256()
    faults: dict[Path, str] = {}
    for path, found in zip(
        images, track(prefetch(look, images), "Checking frames", len(images)), strict=True
    ):
        if isinstance(found, str):
            faults[path] = found
        else:
            readable.append(path)
            sizes.append(found[0])
            digest.update(found[1].encode())
    if readable and faults:
        log.warning(f"Skipped {len(faults)} frames that cannot be read: {listing(faults)}")
    if not readable and len(images) < len(paths):
        require("video", "Reading videos", "av")
    for video in filter(is_video, paths):
        before = len(readable)
        try:
            for size in readable.add_video(video, sampling.rate, sampling.shrink):
                sizes.append(size)
        except (InputError, UnavailableError) as error:
            faults[video] = str(error)
            log.warning(f"Skipped {'the rest of ' * (len(readable) > before)}a video. {error}")
        if taken := len(readable) - before:
            log.info(f"Took {taken} frames from {video}, at --video-rate {sampling.rate:g}")
            digest.update(f"{sha256(video)} {sampling.rate} {taken}".encode())
    if not readable:
        first = next(iter(faults.values()))
        raise InputError(f"None of the {len(paths)} {'frames' if images else 'videos'} can be read. {first}")
    median = Size(*(statistics.median_low(side) for side in zip(*sizes, strict=True)))
    distinct = [size for size, _ in Counter(sizes).most_common()]
    return Survey(readable, list(faults), median, digest.hexdigest(), distinct)


def working_size(asked: Size | None, trained: Size | None, found: Size) -> Size:
    """The size asked for, or the model's if it suits the frames' shape, or theirs up to 1024×512 pixels."""
    if asked:
        return asked
    if trained and trained.has_shape_of(found, 0.15):
        return trained
    shrink = math.sqrt(DEFAULT_PIXELS / (found.width * found.height))
    sides = found if shrink >= 1 else (32 * round(side * shrink / 32) for side in found)
    return Size(*(max(MIN_SIDE, side) for side in sides))


def keep_sample(frames: Frames, run: Run) -> None:
    def keep(number: int) -> None:
        write_image(run.sample_folder / f"{number:06}.png", frames.read(number))

    list(prefetch(keep, spread(range(len(frames)), SAMPLE)))
