"""The frames whose labels the models were trained on, or were chosen by. They are never scored."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from urma.benchmarks.subject import Subject
from urma.data.annotations.exports import read_export
from urma.data.datasets import City, Pair
from urma.data.folders import find_files, is_image, passed_over
from urma.data.holdout import FEWEST, is_held_out
from urma.data.images import Frame, Size, read_frame, resize_frame
from urma.data.pixels import RGB8, PixelFormat, rgb_view
from urma.errors import InputError, listing
from urma.runs.folder import Run, read_run
from urma.system.prefetch import prefetch
from urma.system.progress import log, track

_WAY_OUT = "Score it on a test split of other frames."
_THUMBNAIL = Size(32, 18)
_NOISE = 6  # of 255: more than resizing or compression changes a thumbnail's pixel, less than a passer-by


@dataclass(frozen=True)
class Learnt:
    runs: list[Run]  # the subjects' own, and all that they went on from
    untraced: bool  # whether a model may come from a run of urma train that is not among those
    pixels: PixelFormat = RGB8

    def unseen(self, city: City, pairs: list[Pair]) -> list[Pair]:
        """The pairs that may be scored."""
        frames, trained = (
            _Frames([pair.image for pair in pairs], self.pixels),
            [run for run in self.runs if _is_trained(run)],
        )
        met = {run.folder: frames.among(_images(run.sample_folder)) for run in trained}
        if not city.split_name("test") and (any(met.values()) or (self.untraced and len(pairs) >= FEWEST)):
            pairs = _held_out(city, pairs, sure=any(met.values()))
        for folder, seen in met.items():
            _refuse_trained(folder, city, sorted(seen & {pair.image for pair in pairs}), self.pixels)
        seen = frames.among([path for run in self.runs for path in _labelled(run)])
        if not (kept := [pair for pair in pairs if pair.image not in seen]):
            raise InputError(f"The model has seen the label of every frame of {city.name}. {_WAY_OUT}")
        if count := len(pairs) - len(kept):
            log.warning(
                f"Left out {count} frames whose labels the model has seen: {listing(sorted(seen), 3)}"
            )
        return kept


def find_learnt(subjects: Sequence[Subject], from_urma: Sequence[Subject]) -> Learnt:
    """`from_urma` are the subjects that urma made, as another tool's file is not."""
    runs, untraced = {}, any(subject.run is None for subject in from_urma)
    for run in (subject.run for subject in subjects):
        while run and run.folder.resolve() not in runs:
            runs[run.folder.resolve()] = run
            model = Path(run.record.get("model") or "")
            run = _run_holding(model) if model.is_absolute() else None
            untraced |= not run and model.is_absolute() and not (model.suffix or model.exists())
    return Learnt(list(runs.values()), untraced)


def _run_holding(model: Path) -> Run | None:
    """A run may be named by its folder, its model file or its export."""
    for folder in (model, *model.parents[:2]):
        with suppress(InputError):
            return read_run(folder)
    return None


def _is_trained(run: Run) -> bool:
    return bool(run.record["command"] == "train")


def _refuse_trained(run: Path, city: City, seen: list[Path], pixels: PixelFormat) -> None:
    """A run keeps only a sample of what it was trained on, so leaving these out would not be enough.

    A fixed camera's test frames may look like its training frames. There the city's own split stands.
    """
    if not seen:
        return
    has_training = city.split_name("test") and city.folders("images", "train")
    if not (has_training and _Frames(seen, pixels).among(city.frames("train")) == {*seen}):
        raise InputError(f"{run} was trained on frames of {city.name} such as {seen[0]}. {_WAY_OUT}")
    log.warning(f"Test frames such as {seen[0]} look the same as frames in {city.name}'s train split.")


def _held_out(city: City, pairs: list[Pair], sure: bool) -> list[Pair]:
    kept = [pair for pair in pairs if is_held_out(pair.image)] if len(pairs) >= FEWEST else []
    why = (
        "the model was trained on it"
        if sure
        else "the model's run is not here to show what it was trained on"
    )
    if not kept:
        raise InputError(f"{city.name} has no splits, and {why}. Put other frames in a test split.")
    log.warning(
        f"{city.name} has no splits, and {why}. Only the {len(kept)} of {len(pairs)} frames that urma train "
        "holds out are scored. To choose them yourself, give it a test split."
    )
    return kept


def _labelled(run: Run) -> Iterator[Path]:
    yield from _images(run.label_folder / "images")
    if validation := run.record.get("validation"):
        with suppress(InputError):  # it has moved
            yield from read_export(Path(validation)).pictures


def _images(folder: Path) -> list[Path]:
    return list(filter(is_image, find_files(folder, passed_over))) if folder.is_dir() else []


class _Frames:
    """Known by their pictures, since a run keeps its copies under other names and at another size."""

    def __init__(self, paths: list[Path], pixels: PixelFormat) -> None:
        self._paths, self._picture = paths, partial(_picture, pixels)
        self._thumbnails = cache(self._thumbnails_through)

    def among(self, copies: list[Path]) -> set[Path]:
        found = set()
        for copy in prefetch(self._picture, copies):
            # Past this size, a first resize no longer shows in a thumbnail.
            size = Size.of(copy) if min(Size.of(copy)) < 256 else _THUMBNAIL
            own = _thumbnail(copy, size)
            if np.ptp(own) > _NOISE:  # blank frames are all alike
                (places,) = (np.abs(self._thumbnails(size) - own).max(1) <= _NOISE).nonzero()
                found |= {self._paths[at] for at in places}
        return found

    def _thumbnails_through(self, size: Size) -> NDArray[np.int16]:
        each = prefetch(lambda path: _thumbnail(self._picture(path), size), self._paths)
        return np.stack(list(track(each, "Looking for learnt frames", len(self._paths))))


def _picture(pixels: PixelFormat, path: Path) -> Frame:
    try:
        return read_frame(path, pixels)
    except InputError:  # a broken test frame is named later
        return np.zeros((*_THUMBNAIL[::-1], 3), np.uint8)


def _thumbnail(frame: Frame, through: Size) -> NDArray[np.int16]:
    """Resized first as the run's copy was, so that both are blurred alike."""
    return rgb_view(resize_frame(resize_frame(frame, through), _THUMBNAIL)).astype(np.int16).ravel()
