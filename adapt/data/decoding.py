"""Decoding images and videos into a `FrameStore`, in parallel, and refusing a set that is unfit."""

import hashlib
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch

from urma.adapt.data.frames import FrameStore
from urma.adapt.data.store import TensorStore
from urma.adapt.data.tiles import Cutter
from urma.data.folders import is_video, spread
from urma.data.ignore_mask import IgnoreMask
from urma.data.images import Frame, Size, is_large, read_frame, resize_frame
from urma.data.orientation import upright_size
from urma.data.pixels import RGB8, PixelFormat, ReadingError
from urma.data.tiff import read_tiff
from urma.data.tiles import Tiling
from urma.data.video import DEFAULT_RATE, Video, describe_streams, read_video
from urma.errors import InputError, UnavailableError, listing, require
from urma.system import hardware
from urma.system.files import sha256
from urma.system.prefetch import prefetch
from urma.system.progress import log, track

T = TypeVar("T")

_SAMPLE = 9  # images whose sizes settle the working size
_FEW, _FEW_SHARE = 2, 0.05  # of the files, that may be unreadable
_OTHER_SHAPE = 1.7  # times the aspect ratio. 16:9 beside 4:3 is less, and 3:4 beside 4:3 is more
_ORIENTED = 1.2  # the long side over the short, from which a frame is portrait or landscape
_ODD_SHARE = 0.1  # of the frames, that may have another shape and be left out
_MOST_WORKERS = 16


class Decoded(NamedTuple):
    frames: FrameStore
    frame_count: int  # of usable frames, which the store need not all hold
    skipped: list[Path]  # the files that cannot be read
    odd: list[str]  # the frames that are left out for their shape
    digest: str  # of the readable files, and of how videos were sampled
    sizes: list[Size]  # each once, the commonest first

    @property
    def left_out(self) -> list[str]:
        return [*map(str, self.skipped), *self.odd]


class _Frame(NamedTuple):
    name: str
    size: Size  # as it came
    frame: Frame | None  # at the working size, unless the store is to do without it


_Parts = Callable[[str, Frame, int, bool], list[_Frame]]  # what is stored of a frame


class Decoder:
    """Each file is decoded once, and now, so that a broken one is not found in the third hour."""

    def __init__(
        self, paths: Sequence[Path], video_rate: float = DEFAULT_RATE, pixels: PixelFormat = RGB8
    ) -> None:
        self.pixels = pixels
        self.images = [path for path in paths if not is_video(path)]
        self.videos, self.video_rate = list(filter(is_video, paths)), video_rate
        self._sample: dict[Path, Frame] = {}
        self._faults: dict[Path, str] = {}
        self._digest = hashlib.sha256()

    @cached_property
    def frame_size(self) -> Size:
        """The median of a few frames'. Those are kept for `decode`."""
        sample = spread(self.images, _SAMPLE)
        for paths in sample, self.images:
            for path, frame in zip(paths, self._each(self._read, paths), strict=True):
                if frame is not None and len(self._sample) < _SAMPLE:
                    self._sample[path] = frame
            if self._sample:
                break
        sizes = list(map(Size.of, self._sample.values()))
        if not sizes and self.videos:
            require("video", "Reading videos", "av")
        for video in self.videos:
            with suppress(StopIteration):
                sizes += [Size.of(next(self._of_video(video)))] if len(sizes) < _SAMPLE else []
        if not sizes:
            raise self._none_readable()
        return Size(*(statistics.median_low(side) for side in zip(*sizes, strict=True)))

    def decode(
        self,
        rows: TensorStore,
        size: Size,
        resize: str,
        most: int | None = None,
        tiling: Tiling | None = None,
        mask: IgnoreMask | None = None,
    ) -> Decoded:
        """Of more than `most` images the rows get so many, evenly spaced, and likewise of videos' frames.

        With `tiling` they get about so many tiles, which keep clear of the `mask`.
        """
        names, sizes = list[str](), list[Size]()
        each_frame = most and -(-most // max(1, len(self.images) + self._video_frames))
        cutter = tiling and Cutter(tiling, size, resize, mask, each_frame)

        def parts(name: str, frame: Frame, number: int, is_wanted: bool) -> list[_Frame]:
            if not is_wanted:
                return [_Frame(name, Size.of(frame), None)]
            found = cutter.tiles(frame, number) if cutter else [resize_frame(frame, size, resize)]
            return [_Frame(name, Size.of(frame), each) for each in found]

        for each in itertools.chain(self._of_images(parts, most, cutter), self._of_videos(parts, most)):
            if each.frame is not None:
                rows.add(len(names), torch.from_numpy(each.frame))
            names.append(each.name)
            sizes.append(each.size)
        if not len(rows):
            raise self._none_readable() if self._faults or not cutter else cutter.no_tiles()
        for number in (odd := _odd_shaped(sizes) if _stretches(tiling) else []):
            rows.discard(number)
        kept = Counter(sizes) - Counter(sizes[number] for number in odd)
        return Decoded(
            frames=FrameStore(rows, size, resize, None, names, self.pixels, tiling),
            frame_count=kept.total(),
            skipped=list(self._faults),
            odd=[names[number] for number in odd],
            digest=self._digest.hexdigest(),
            sizes=[each for each, _ in kept.most_common()],
        )

    def check(self, decoded: Decoded, is_new: bool = True) -> None:
        """A run that has started is not refused for what it started with."""
        count, faults = len(self.images) + len(self.videos), self._faults
        if is_new and (len(faults) > max(_FEW, _FEW_SHARE * count) or 2 * len(faults) > count > 1):
            raise InputError(
                f"{len(faults)} of the {count} files cannot be read: {listing(faults, 3)}. The first says:",
                next(iter(faults.values())),
                "The rest may not show the whole place, so mend or remove those files.",
            )
        for path, fault in faults.items():
            log.warning(f"Skipped {'all or part of a video' if is_video(path) else 'a frame'}. {fault}")
        if _stretches(decoded.frames.tiling):
            _check_shapes(decoded, is_new)

    def _none_readable(self) -> InputError:
        count, kind = len(self.images) + len(self.videos), "frames" if self.images else "videos"
        return InputError(f"None of the {count} {kind} can be read. {next(iter(self._faults.values()), '')}")

    def _of_images(self, parts: _Parts, most: int | None, cutter: Cutter | None) -> Iterator[_Frame]:
        wanted = set(spread(self.images, most or len(self.images)))
        numbers = {path: number for number, path in enumerate(self.images)}

        def load(path: Path) -> tuple[Iterable[_Frame], str] | None:
            if cutter and not cutter.tiling.frame_size and is_large(read_tiff(path)):
                whole, tiles = upright_size(path), cutter.tiles_of_file(path, self.pixels, numbers[path])
                return (_Frame(path.name, whole, each) for each in tiles if path in wanted), self._hash(path)
            if (frame := self._sample.pop(path) if path in self._sample else self._read(path)) is None:
                return None
            return parts(path.name, frame, numbers[path], path in wanted), self._hash(path)

        for found in filter(None, track(self._each(load, self.images), "Reading frames", len(self.images))):
            self._digest.update(found[1].encode())
            yield from found[0]

    @cached_property
    def _video_frames(self) -> int:
        streams = (one for video in self.videos for one in self._streams(video))
        return sum(one.frames_at(self.video_rate) or 0 for one in streams)

    def _of_videos(self, parts: _Parts, most: int | None) -> Iterator[_Frame]:
        share = most / self._video_frames if most and self._video_frames else 1
        wanted = (math.ceil((at + 1) * share) > math.ceil(at * share) for at in itertools.count())
        for video in self.videos:
            taken = 0
            for frame in self._of_video(video, shown=True):
                yield from parts(f"{video.name} {taken}", frame, taken, next(wanted))
                taken += 1
            if taken:
                log.info(f"Took {taken} frames from {video}, at --video-rate {self.video_rate:g}")
                self._digest.update(f"{sha256(video)} {self.video_rate} {taken}".encode())

    def _read(self, path: Path) -> Frame | None:
        try:
            return None if path in self._faults else read_frame(path, self.pixels)
        except ReadingError:
            raise
        except InputError as error:
            self._faults[path] = str(error)
            return None

    def _hash(self, path: Path) -> str:
        return sha256(path)

    def _each(self, load: Callable[[Path], T], paths: Sequence[Path]) -> Iterator[T]:
        return prefetch(load, paths, min(_MOST_WORKERS, hardware.cores()))

    def _streams(self, video: Path) -> list[Video]:
        try:
            return describe_streams(video)
        except (InputError, UnavailableError) as error:
            self._faults[video] = str(error)
            return []

    def _of_video(self, video: Path, shown: bool = False) -> Iterator[Frame]:
        """Of each picture stream, as far as it can be read."""
        streams = self._streams(video)
        if shown and len(streams) > 1:
            log.info(f"{video} has {len(streams)} picture streams. Frames are taken from each.")
        for one in streams:
            try:
                frames = read_video(video, self.video_rate, one.stream)
                count = one.frames_at(self.video_rate)
                for timed in track(frames, f"Reading {video.name}", count) if shown else frames:
                    yield self.pixels.fitted(timed.frame, video)
            except InputError as error:
                self._faults.setdefault(video, str(error))


def _stretches(tiling: Tiling | None) -> bool:
    return not tiling or tiling.frame_size is not None


def _aspect(size: Size) -> float:
    return size.width / size.height


def _odd_shaped(sizes: Sequence[Size]) -> list[int]:
    """The frames of quite another shape than most, provided that they are few."""
    usual = statistics.median_low(map(_aspect, sizes))
    odd = [
        at for at, size in enumerate(sizes) if not 1 / _OTHER_SHAPE <= _aspect(size) / usual <= _OTHER_SHAPE
    ]
    return odd if len(odd) <= _ODD_SHARE * len(sizes) else []


def _check_shapes(decoded: Decoded, is_new: bool) -> None:
    narrow, wide, working = (
        min(decoded.sizes, key=_aspect),
        max(decoded.sizes, key=_aspect),
        (decoded.frames.tiling and decoded.frames.tiling.frame_size) or decoded.frames.size,
    )
    both_ways = min(_aspect(wide), 1 / _aspect(narrow)) >= _ORIENTED
    if is_new and (both_ways or _aspect(wide) > _OTHER_SHAPE * _aspect(narrow)):
        raise InputError(
            f"The frames differ in shape, from {narrow} to {wide}, as portrait and landscape do. One "
            f"network would see them all stretched to {working}. Make a run for each shape, or pass --tile "
            "WxH and no --size."
        )
    if decoded.odd:
        log.warning(
            f"Left out {len(decoded.odd)} frames whose shape is far from the others' {decoded.sizes[0]}: "
            f"{listing(decoded.odd)}."
        )
    if not wide.has_shape_of(narrow, 0.15):
        log.warning(
            f"The frames differ in shape, from {narrow} to {wide}. All are stretched to {working}, "
            "as the export will stretch them. A run for each shape may do better."
        )
