"""Segment images, folders and videos on the disk. Reading and writing run beside the network."""

import errno
import itertools
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from urma.data.classes import MAX_CLASSES, Colour, default_colour
from urma.data.images import Frame, read_frame
from urma.data.video import TimedFrame, describe_video, read_video, write_video
from urma.errors import InputError, UnavailableError, UrmaError, UsageError, suggestion
from urma.runtime.destinations import ENDINGS, Job, frame_path, is_video, plan
from urma.runtime.info import CONFIDENCE, LABELS
from urma.runtime.marks import Origin
from urma.runtime.segmenter import Prediction, Segmenter
from urma.system.drafts import sweep
from urma.system.files import StrPath, replacing
from urma.system.prefetch import prefetch
from urma.system.progress import log, track

T = TypeVar("T")

_STOPS_EVERY_FILE = errno.ENOSPC, errno.EDQUOT, errno.EROFS


@dataclass
class PredictedFiles:
    """What `predict` did. A video that breaks off is in both tables, with the frames before the fault."""

    names: tuple[str, ...]  # the classes, by index
    written: dict[Path, tuple[Path, ...]] = field(default_factory=dict)  # each input's results
    failed: dict[Path, str] = field(default_factory=dict)  # each bad input's fault
    frames: int = 0

    def _fail(self, path: Path, reason: str) -> None:
        log.warning(reason)
        self.failed[path] = reason

    def _finish(self, job: Job, frames: int) -> None:
        self.written[job.source] = (
            *self.written.get(job.source, ()),
            *job.pictures.values(),
            *job.videos.values(),
        )
        self.frames += frames


class _Style(NamedTuple):
    colours: tuple[Colour, ...]
    opacity: float
    outputs: tuple[str, ...]  # those of the model that the results need


def predict(
    model: StrPath,
    inputs: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    write: str | Sequence[str] = "index",
    opacity: float = 0.5,
    frames: bool = False,
    backend: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    threads: int | None = None,
) -> PredictedFiles:
    """Write any of an index mask, a colour mask, an overlay and a confidence map for each image and video.

    A video's colour masks and overlays are MP4 files unless `frames` asks for folders of PNG files, as its
    other results are. A bad input does not stop the rest and raises nothing: look at `.failed`.
    """
    paths = [Path(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    kinds, out = list(dict.fromkeys([write] if isinstance(write, str) else write)), Path(out)
    _check(paths, out, kinds, opacity)
    with Segmenter(model, backend=backend, device=device, threads=threads, precision=precision) as segment:
        if CONFIDENCE in kinds and segment.info.outputs == (LABELS,):
            raise UsageError(f"{segment.path} gives only labels. Export its run again with --confidence.")
        log.info(f"Running {segment.path} with {segment.backend} on {segment.device} in {segment.precision}")
        colours = segment.info.colours or tuple(map(default_colour, range(MAX_CLASSES)))
        style = _Style(colours, opacity, segment.info.outputs[: 2 if CONFIDENCE in kinds else 1])
        result = PredictedFiles(segment.info.names)
        for folder in (out, *out.glob("*/")):  # and every other one as it is first written to
            sweep(folder)
        jobs = plan(paths, out, kinds, frames, result._fail)
        _images([job for job in jobs if not is_video(job.source)], segment, style, result)
        for job in jobs:
            if is_video(job.source):
                _video(job, segment, style, result)
    return result


def _check(inputs: list[Path], out: Path, kinds: list[str], opacity: float) -> None:
    if not inputs:
        raise UsageError("There is nothing to segment. Give images, folders or videos.")
    for kind in kinds or [""]:
        if kind not in ENDINGS:
            raise UsageError(f"urma cannot write '{kind}'. {suggestion(kind, ENDINGS)}")
    if not 0 <= opacity <= 1:
        raise UsageError(f"The opacity is {opacity}. Give a number from 0 to 1.")
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{nearest} is not a folder that can be written to. Choose another --out.")


def _images(jobs: list[Job], segment: Segmenter, style: _Style, result: PredictedFiles) -> None:
    def read(job: Job) -> tuple[Job, Frame | InputError]:
        try:
            return job, read_frame(job.source)
        except InputError as error:
            return job, error

    def readable() -> Iterator[tuple[Job, Frame]]:
        for job, frame in track(prefetch(read, jobs), "Segmenting images", len(jobs)):
            if isinstance(frame, InputError):
                result._fail(job.source, str(frame))
            else:
                yield job, frame

    def save(item: tuple[Job, Frame, Prediction]) -> tuple[Job, OSError | None]:
        job, frame, found = item
        try:
            origin = Origin.of(job.source)
            for kind, path in job.pictures.items():
                _save(_draw(kind, frame, found, style), path, origin)
        except OSError as error:
            return job, error
        return job, None

    for job, error in prefetch(save, _segmented(readable(), segment, style.outputs)):
        if error:
            result._fail(job.source, _unwritten(job, error))
        else:
            result._finish(job, 1)


def _video(job: Job, segment: Segmenter, style: _Style, result: PredictedFiles) -> None:
    try:
        video, origin = job.stream or describe_video(job.source), Origin.of(job.source)
    except (InputError, UnavailableError) as error:
        return result._fail(job.source, str(error))
    faults: list[UrmaError] = []
    adders: dict[str, Callable[[TimedFrame], None]] = {}

    def save(item: tuple[tuple[int, TimedFrame], Frame, Prediction]) -> None:
        (index, timed), _, found = item
        for kind, folder in job.pictures.items():
            _save(_draw(kind, timed.frame, found, style), frame_path(folder, index), origin)
        for kind, path in job.videos.items():
            if not index:  # so that a video with no good frame leaves no file
                adders[kind] = files.enter_context(write_video(path, video.rate, origin.as_comment()))
            adders[kind](timed._replace(frame=np.asarray(_draw(kind, timed.frame, found, style))))

    try:
        with ExitStack() as files, closing(_read_ahead(job.source, video.stream, faults)) as decoded:
            shown = track(decoded, f"Segmenting {job.source.name}", video.frames)
            segmented = _segmented(
                (((index, timed), timed.frame) for index, timed in enumerate(shown)), segment, style.outputs
            )
            count = sum(1 for _ in prefetch(save, segmented, workers=1 if job.videos else None))
    except OSError as error:
        return result._fail(job.source, _unwritten(job, error))
    if count:
        result._finish(job, count)
        for folder in job.pictures.values():  # what an earlier, longer video of this name left
            for stale in itertools.takewhile(
                Path.exists, map(partial(frame_path, folder), itertools.count(count))
            ):
                stale.unlink()
    for fault in faults:
        result._fail(job.source, f"{fault} Its first {count} frames were written." if count else str(fault))


def _segmented(
    items: Iterator[tuple[T, Frame]], segment: Segmenter, outputs: Sequence[str]
) -> Iterator[tuple[T, Frame, Prediction]]:
    """Each frame with its outputs. A model that was exported for batches gets full ones."""
    while batch := list(itertools.islice(items, segment.info.batch)):
        frames = [frame for _, frame in batch]
        several = frames[1:] or outputs[1:]
        found = segment.predict(frames, outputs) if several else [Prediction(segment(frames[0]))]
        yield from ((*item, one) for item, one in zip(batch, found, strict=True))


def _read_ahead(path: Path, stream: int, faults: list[UrmaError]) -> Generator[TimedFrame, None, None]:
    """The video's frames, decoded in another thread. A fault ends them, and goes into `faults`."""
    frames = read_video(path, index=stream)
    try:
        for timed in prefetch(lambda _: next(frames, None), itertools.count(), workers=1):
            if timed is None:
                return
            yield timed
    except InputError as error:
        faults.append(error)


def _draw(kind: str, frame: Frame, found: Prediction, style: _Style) -> Image.Image:
    if kind == CONFIDENCE:
        confidence = found.confidence if found.probabilities is None else found.probabilities.max(0)
        assert confidence is not None
        return Image.fromarray(np.rint(255 * confidence).astype(np.uint8))
    image = Image.fromarray(found.labels)
    if kind == "index":
        return image
    image.putpalette(bytes(itertools.chain.from_iterable(style.colours)))
    image = image.convert("RGB")
    return image if kind == "colour" else Image.blend(Image.fromarray(frame), image, style.opacity)


def _save(image: Image.Image, path: Path, origin: Origin) -> None:
    with replacing(path) as draft:
        image.save(draft, compress_level=1, pnginfo=origin.as_png_text())


def _unwritten(job: Job, error: OSError) -> str:
    if error.errno in _STOPS_EVERY_FILE:
        raise error
    where = error.filename2 or error.filename
    return f"The result of {job.source} cannot be written ({error.strerror}: {where}). Choose another --out."
