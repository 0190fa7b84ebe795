"""Segment images, folders, videos and live sources to files. Reading and writing run beside the network."""

import errno
import math
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from urma.data.classes import MAX_CLASSES, default_colour
from urma.data.folders import is_video
from urma.data.images import Frame, Size, SizeLike, parse_size, read_frame
from urma.data.rasters import Raster, Window, raster_frame
from urma.data.tiles import MOST_SHRINK, check_tiling, shrinkage, window_at, windows
from urma.data.video import TimedFrame, describe_video, read_video
from urma.errors import InputError, UnavailableError, UsageError, suggestion
from urma.runtime.addresses import is_url
from urma.runtime.destinations import Destination, Job, gives_tiffs, plan, plan_live
from urma.runtime.info import CAMERA, CONFIDENCE, LABELS, PROBABILITIES
from urma.runtime.kinds import KINDS, Style
from urma.runtime.live import RECONNECT_SECONDS, Receiver
from urma.runtime.marks import Origin, digest
from urma.runtime.segmenter import Prediction, Segmenter
from urma.runtime.sources import Source, find_sources, sort_inputs
from urma.runtime.writers import VideoWriter, Writer
from urma.system.drafts import sweep
from urma.system.files import StrPath, sha256
from urma.system.prefetch import prefetch
from urma.system.progress import log, track

T = TypeVar("T")

_STOPS_EVERY_FILE = errno.ENOSPC, errno.EDQUOT, errno.EROFS
_LIVE_AHEAD = 2  # frames in the Segmenter, where they grow stale
_VIDEO_PIXELS = 4096 * 2160  # up to which a larger frame is likelier sharper than wider
_POLL_SECONDS = 0.2  # Windows hears Ctrl-C only between waits


@dataclass
class PredictedFiles:
    """What `predict` did. A source that breaks off is in both tables, with the frames before the fault."""

    names: tuple[str, ...]  # the classes, by index
    folder: Path  # that holds the results: `out`, or one below it
    written: dict[Source, tuple[Path, ...]] = field(default_factory=dict)  # each input's results
    failed: dict[Source, str] = field(default_factory=dict)  # each bad input's fault
    frames: int = 0  # that have results
    kept: int = 0  # of those, the ones whose results were there already
    dropped: dict[str, int] = field(default_factory=dict)  # each live source's late frames
    seconds: float = 0.0  # from the loaded model to the last file

    @property
    def frames_per_second(self) -> float:
        return (self.frames - self.kept) / self.seconds if self.seconds else 0.0


def predict(
    model: StrPath,
    inputs: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    write: str | Sequence[str] = "index",
    opacity: float = 0.5,
    frames: bool = False,
    duration: float | None = None,
    reconnect: float = RECONNECT_SECONDS,
    backend: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    threads: int | None = None,
    tile: SizeLike | None = None,
    size: SizeLike | None = None,
    bits: int | None = None,
) -> PredictedFiles:
    """Write any of an index mask, a colour mask, an overlay, a confidence map and probabilities.

    An input is an image, a video, a folder of them, a camera, a stream's URL, or "-" for standard input. Live
    sources run together, after the files, for `duration` seconds or until Ctrl-C. One that breaks is tried
    again for `reconnect` seconds.

    A video's colour masks and overlays are MP4 files unless `frames` asks for folders of PNG files, as its
    other results are. A bad input does not stop the rest and raises nothing: look at `.failed`.

    `tile`, `size` and `bits` are as for `Segmenter`. A GeoTIFF's results are GeoTIFFs. With tiles, a TIFF is
    read and written in windows, so it need not fit in memory.
    """
    paths, addresses = sort_inputs(inputs)
    kinds = list(dict.fromkeys([write] if isinstance(write, str) else write))
    _check_options(kinds, opacity, duration, reconnect)
    check_tiling(tile, size)
    _check_paths(model, out := Path(out))
    with Segmenter(
        model,
        backend=backend,
        device=device,
        threads=threads,
        precision=precision,
        tile=tile,
        size=size,
        bits=bits,
    ) as segment:
        if PROBABILITIES in kinds and PROBABILITIES not in segment.info.outputs:
            raise UsageError(
                f"{segment.path} gives no probabilities. Export its run with --probabilities --out DIR, and "
                "give that folder here."
            )
        if CONFIDENCE in kinds and segment.info.outputs == (LABELS,):
            raise UsageError(f"{segment.path} gives only labels. Export its run again with --confidence.")
        log.info(f"Running {segment.path} with {segment.backend} on {segment.device} in {segment.precision}")
        began, run = time.perf_counter(), _Run(segment, kinds, opacity, out, tile, size)
        for folder in (out, *out.glob("*/")):  # and every other one as it is first written to
            sweep(folder)
        jobs, folder = plan(find_sources(paths, run.fail, out), out, run.recipes, frames)
        run.result.folder = out if addresses else folder
        tiffs = {job.source for job in jobs if gives_tiffs(job.source)}
        run.images([job for job in jobs if not (is_video(job.source) or job.source in tiffs)])
        for job in jobs:
            if is_video(job.source):
                run.video(job)
            elif job.source in tiffs:
                run.tiff(job)
        run.live(
            {Receiver(one, reconnect, duration): plan_live(one, out, kinds, frames) for one in addresses}
        )
        run.result.seconds = time.perf_counter() - began
    return run.result


def _check_options(kinds: list[str], opacity: float, duration: float | None, reconnect: float) -> None:
    for kind in kinds or [""]:
        if kind not in KINDS:
            raise UsageError(f"urma cannot write '{kind}'. {suggestion(kind, KINDS)}")
    if not 0 <= opacity <= 1:
        raise UsageError(f"The opacity is {opacity}. Give a number from 0 to 1.")
    if duration is not None and not 0 < duration <= math.inf:
        raise UsageError(f"The duration is {duration}. Give a number of seconds above 0.")
    if not reconnect >= 0:
        raise UsageError(f"The time to reconnect is {reconnect}. Give a number of seconds, 0 or inf.")


def _check_paths(model: StrPath, out: Path) -> None:
    if is_url(model) or is_url(out):
        raise UsageError(
            "Only an input may be a URL. Give the model first, then the inputs, and a folder as --out."
        )
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{nearest} is not a folder that can be written to. Choose another --out.")


class _Run:
    """One call of `predict`: sources' frames go through the Segmenter to writers, and are counted."""

    def __init__(
        self, segment: Segmenter, kinds: list[str], opacity: float, out: Path, tile: object, size: object
    ) -> None:
        self._segment, self._counting, self._asked = segment, threading.Lock(), bool(tile or size)
        self._style = Style(
            segment.info.colours or tuple(map(default_colour, range(MAX_CLASSES))),
            opacity,
            segment.info.names,
        )
        confidence = CONFIDENCE if segment.tiling or CONFIDENCE in segment.info.outputs else PROBABILITIES
        self._outputs = [
            LABELS,
            *[confidence] * (CONFIDENCE in kinds),
            *[PROBABILITIES] * (PROBABILITIES in kinds),
        ]
        model = f"{sha256(segment.path)} {segment.backend} {segment.device} {segment.precision}"
        model += f" {segment.tiling} {segment.pixels.bits} {size}" * bool(
            segment.tiling or segment.pixels.bits or size
        )
        self.recipes = {
            kind: digest(f"{model} {kind} {float(opacity) * (kind == 'overlay')}") for kind in kinds
        }
        self.result = PredictedFiles(segment.info.names, out)

    def fail(self, source: Source, reason: str) -> None:
        log.warning(reason)
        self.result.failed[source] = reason

    def images(self, jobs: list[Job]) -> None:
        def read(job: Job) -> tuple[tuple[Job, Writer], Frame] | None:
            with self._failing(job.source):
                writer = self._writer(job.destination, _origin(job.source))
                if writer.missing():
                    return (job, writer), self._read(job.source)
                self._finish(job.source, job.destination, 1, kept=1)
            return None

        def save(item: tuple[tuple[Job, Writer], Frame, Prediction]) -> None:
            (job, writer), frame, found = item
            with self._failing(job.source):
                writer.write(frame, found)
                self._finish(job.source, job.destination, 1)

        frames = filter(None, track(prefetch(read, jobs), "Segmenting images", len(jobs)))
        with closing(self._segmented(frames)) as segmented:
            deque(prefetch(save, segmented), maxlen=0)
        order = [job.source for job in jobs if job.source in self.result.written]
        self.result.written = {source: self.result.written[source] for source in order}

    def tiff(self, job: Job) -> None:
        with self._failing(job.source):
            writer = self._writer(job.destination, _origin(job.source))
            if is_new := bool(writer.missing()):
                with raster_frame(job.source, self._segment.pixels) as raster:
                    writer.write_tiffs(raster.place, self._parts(job.source, raster))
            self._finish(job.source, job.destination, 1, kept=not is_new)

    def _parts(self, source: Path, raster: Raster) -> Iterator[tuple[Window, Frame, Prediction]]:
        tiling, size = self._segment.tiling, Size(raster.shape[1], raster.shape[0])
        if not tiling or tiling.frame_size:
            frame = self._read(source)
            yield window_at(0, 0, size), frame, self._segment.predict([frame], self._outputs)[0]
            return
        parts, count = self._segment.windows(raster, self._outputs), len(windows(size, tiling.tile))
        for window, found in track(parts, f"Segmenting {source.name}", count):
            yield window, raster[window], found

    def _read(self, source: Path) -> Frame:
        """A frame far larger than those that the model was adapted to is not shrunk unasked."""
        frame, info = read_frame(source, self._segment.pixels), self._segment.info
        if not (self._asked or self._segment.tiling) and (usual := info.origin.get(CAMERA)):
            size = Size.of(frame)
            times = shrinkage(size, info.network_size or info.size_for(size))
            if (
                min(times, shrinkage(size, parse_size(usual))) > MOST_SHRINK
                and math.prod(size) > _VIDEO_PIXELS
            ):
                raise InputError(
                    f"{source} is {size}, and would be shrunk {times:.0f} times, whereas the model was "
                    f"adapted to frames of {usual}. Pass --tile {info.size} to keep its scale, or "
                    "--tile none to shrink it."
                )
        return frame

    def video(self, job: Job) -> None:
        with self._failing(job.source):
            video, origin = job.stream or describe_video(job.source), _origin(job.source)
            writer = self._writer(job.destination, origin)
            decoded = track(
                read_video(job.source, index=video.stream), f"Segmenting {job.source.name}", video.frames
            )
            timed = (one._replace(seconds=video.start + one.seconds) for one in decoded)
            self._sequence(job.source, enumerate(timed), writer, VideoWriter(writer, lambda: video.rate))

    def live(self, sources: dict[Receiver, Destination]) -> None:
        """Each in a thread of its own, which Ctrl-C does not reach, so that every file is finished."""
        with ThreadPoolExecutor(len(sources) or 1) as pool:
            try:
                running = [pool.submit(self._live, *source) for source in sources.items()]
                with suppress(KeyboardInterrupt):
                    while (state := wait(running, _POLL_SECONDS, FIRST_EXCEPTION)).not_done:
                        if any(future.exception() for future in state.done):
                            break
            finally:
                for receiver in sources:
                    receiver.stop()
        for future in running:
            future.result()

    def _live(self, receiver: Receiver, destination: Destination) -> None:
        name = receiver.address.name
        log.info(f"Segmenting {name}. Ctrl-C stops it.")
        with self._failing(name):
            writer = self._writer(destination, Origin(*(secrets.token_hex(8) for _ in range(3))))
            timed = ((index, picture.shown()) for index, picture in receiver)
            try:
                self._sequence(
                    name, timed, writer, VideoWriter(writer, lambda: receiver.rate, live=True), _LIVE_AHEAD
                )
            finally:
                receiver.stop()
                self.result.dropped[name] = receiver.dropped

    def _sequence(
        self,
        source: Source,
        frames: Iterable[tuple[int, TimedFrame]],
        writer: Writer,
        videos: VideoWriter,
        ahead: int | None = None,
    ) -> None:
        """A fault in the source ends the frames, and those before it are written."""
        count, kept, fault = 0, 0, None

        def wanted() -> Iterator[tuple[tuple[int, TimedFrame], Frame]]:
            nonlocal count, kept, fault
            try:
                for index, timed in frames:
                    count += 1
                    if videos.paths or writer.missing(index):
                        yield (index, timed), timed.frame
                    else:
                        kept += 1
            except InputError as error:
                fault = error

        def save(item: tuple[tuple[int, TimedFrame], Frame, Prediction]) -> dict[str, TimedFrame]:
            (index, timed), frame, found = item
            writer.write(frame, found, index)
            return videos.draw(timed, found)

        with videos, closing(self._segmented(wanted(), ahead)) as segmented:
            for drawn in prefetch(save, segmented):
                videos.add(drawn)
        if count:
            self._finish(source, writer.destination, count, kept)
        if fault:
            self.fail(source, f"{fault} Its first {count} frames were written." if count else str(fault))

    def _segmented(
        self, items: Iterator[tuple[T, Frame]], ahead: int | None = None
    ) -> Generator[tuple[T, Frame, Prediction], None, None]:
        sent: deque[tuple[T, Frame]] = deque()

        def frames() -> Iterator[Frame]:
            for item in items:
                sent.append(item)
                frame, pixels = item[1], self._segment.pixels  # a video's frames are 8-bit RGB
                yield frame if frame.shape[2] == pixels.channels else pixels.fitted(frame, "A video")

        with closing(self._segment.stream_predictions(frames(), self._outputs, ahead=ahead)) as predictions:
            for found in predictions:
                yield *sent.popleft(), found

    def _writer(self, destination: Destination, origin: Origin) -> Writer:
        return Writer(destination, origin, self.recipes, self._style)

    def _finish(self, source: Source, destination: Destination, frames: int, kept: int = 0) -> None:
        with self._counting:
            self.result.written[source] = *self.result.written.get(source, ()), *destination.paths
            self.result.frames += frames
            self.result.kept += kept

    @contextmanager
    def _failing(self, source: Source) -> Iterator[None]:
        """A fault in the block is that input's alone, unless no file could be written."""
        try:
            yield
        except (InputError, UnavailableError) as error:
            self.fail(source, str(error))
        except OSError as error:
            if error.errno in _STOPS_EVERY_FILE:
                raise
            cause = f"{error.strerror}: {error.filename2 or error.filename}"
            self.fail(source, f"The result of {source} cannot be written ({cause}). Choose another --out.")


def _origin(source: Path) -> Origin:
    """Taken before the input is read, so that a mark never claims more than its result holds."""
    try:
        return Origin.of(source)
    except OSError as error:
        raise InputError(f"{source} cannot be read ({error.strerror}). Check its permissions.") from None
