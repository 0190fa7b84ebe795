"""drift(): whether new frames are unlike those that a model was adapted to. It needs no labels."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from urma.data.folders import is_video
from urma.data.images import Frame, Size, read_frame, resize_frame
from urma.data.tiles import cut, windows
from urma.errors import InputError, UsageError, first_line
from urma.runs.folder import Run
from urma.runtime.drift_measures import BASELINE, FORMAT, Baseline, measure, measure_named
from urma.runtime.info import LABELS
from urma.runtime.segmenter import Segmenter
from urma.runtime.sources import read_frames
from urma.system.files import StrPath, check_format
from urma.system.progress import log, track

SPREADS = 3  # a frame is outside the usual range where it is so many standard deviations from the mean
SHARE = 30  # a measure has changed where this percentage of the frames is outside, on one side
MOST_FRAMES = 200

Measured = dict[str, float]


@dataclass(frozen=True)
class Change:
    measure: str
    subject: str  # brightness, contrast, colour, sharpness, detail, layout, labels or class shares
    text: str
    percent: float  # of the new frames, that are outside the usual range
    before: float  # the mean of the frames that the model was adapted to
    now: float  # the mean of those that are outside


@dataclass(frozen=True)
class Drift:
    frames: int
    baseline_frames: int
    changes: tuple[Change, ...]  # the largest first

    @property
    def drifted(self) -> bool:
        return bool(self.changes)


def drift(
    model: StrPath,
    inputs: StrPath | Sequence[StrPath],
    *,
    duration: float = 30,
    backend: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    bits: int | None = None,
) -> Drift:
    """Compare images, folders, videos or live sources with what `model`'s export recorded of its frames.

    `model` and the last four options are as for `Segmenter`. Video gives a frame a second, and a live source
    is watched for `duration` seconds. Of many frames, 200 to 400 are taken evenly.
    """
    if not duration > 0:
        raise UsageError(f"The duration is {duration}. Give a number of seconds above 0.")
    with Segmenter(model, backend=backend, device=device, threads=threads, bits=bits) as segmenter:
        baseline = baseline_of(segmenter)
        with closing(
            read_frames(inputs, rate=1, seconds=duration, choose=_evenly, pixels=segmenter.pixels)
        ) as read:
            measured = measure_frames(segmenter, baseline, (one.frame for one in track(read, "Measuring")))
        return compare(baseline, measured, segmenter.info.names)


def baseline_of(segmenter: Segmenter) -> Baseline:
    """The export's record, or for one that has none, the same from the run that it lies in."""
    path, classes = segmenter.path, len(segmenter.info.names)
    if record := segmenter.info.origin.get(BASELINE):
        try:
            check_format(record["format"], FORMAT, path)
            return Baseline.from_json(record, classes)
        except (LookupError, TypeError, ValueError, UsageError) as error:
            raise InputError(
                f"The record of frames in {path} is damaged ({first_line(error)}). Export the model again."
            ) from None
    run = Run(path.resolve().parent.parent, {})
    if not (classes and path.resolve().parent == run.export_folder and run.sample_folder.is_dir()):
        raise InputError(
            f"{path} holds no record of the frames that it was adapted to. Export its run again with this "
            "release of urma, and use the new file."
        )
    log.info(f"{path.name} has no record of its frames, so they are read from the run")
    frames = (read_frame(path, segmenter.pixels) for path in run.sample())
    return Baseline.of(((frame, segmenter(frame)) for frame in frames), classes)


def measure_frames(segmenter: Segmenter, baseline: Baseline, frames: Iterable[Frame]) -> list[Measured]:
    """Each time that there are too many, every other one is dropped, and the rest are taken half as often."""
    kept: list[Measured] = []
    stride = 1
    for index, frame in enumerate(frames):
        if index % stride == 0:
            frame = _a_tile(frame, segmenter, len(kept))
            resized = resize_frame(frame, baseline.size_for(frame), segmenter.info.resize)
            labels = segmenter.run(segmenter.prepare(resized), [LABELS])[LABELS][0]
            kept.append(measure(resized, labels, len(segmenter.info.names)))
        if len(kept) == 2 * MOST_FRAMES:
            kept, stride = kept[::2], 2 * stride
    return kept


def _a_tile(frame: Frame, segmenter: Segmenter, number: int) -> Frame:
    """A tiled model's record is of tiles, so each frame gives one, from a place of its own."""
    if not (tiling := segmenter.tiling):
        return frame
    places = windows(Size.of(seen := tiling.scaled(frame, segmenter.info.resize)), tiling.tile)
    return cut(seen, places[np.random.default_rng(number).integers(len(places))])


def compare(baseline: Baseline, measured: Sequence[Mapping[str, float]], classes: Sequence[str]) -> Drift:
    """Frames are judged one by one, so that nights among days show, though they hardly move a mean."""
    if not measured:
        raise InputError(
            "The input gave no frames to compare. Check it, or watch it for a longer --duration."
        )
    found = []
    for name, (mean, spread) in baseline.statistics.items():
        kind, values = measure_named(name, classes), np.array([row[name] for row in measured])
        distances = (values - mean) / max(spread, kind.least_spread)
        for words, outside in (kind.lower, distances < -SPREADS), (kind.higher, distances > SPREADS):
            if (percent := 100 * int(outside.sum()) / len(outside)) >= SHARE:
                text, now = f"{percent:.0f}% of the frames {words}", round(float(values[outside].mean()), 2)
                size = np.abs(distances[outside]).sum()
                found.append((size, Change(name, kind.subject, text, round(percent, 1), mean, now)))
    changes = tuple(change for _, change in sorted(found, key=lambda entry: -entry[0]))
    return Drift(len(measured), baseline.frames, changes)


def _evenly(paths: list[Path]) -> list[Path]:
    """Images are thinned before they are decoded."""
    images = [path for path in paths if not is_video(path)]
    return [*images[:: max(1, len(images) // MOST_FRAMES)], *filter(is_video, paths)]
