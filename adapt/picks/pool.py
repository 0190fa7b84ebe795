"""The frames that `pick` looks at: how alike they are, and which classes a run sees in them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from urma.adapt.data.files import FrameFiles
from urma.adapt.inference.predictor import Predictor
from urma.adapt.picks import candidates
from urma.adapt.picks.candidates import Candidate
from urma.adapt.picks.folder import earlier_picks
from urma.adapt.picks.selection import Likeness, Matrix, choose, thumbnail
from urma.data.annotations.drafts import pixel_hash
from urma.data.folders import spread
from urma.data.ignore_mask import IgnoreMask
from urma.data.images import Frame, Labels, Size, read_frame, read_view
from urma.data.pixels import RGB8, PixelFormat, rgb_view
from urma.errors import InputError
from urma.runs.folder import Run
from urma.system.progress import track

_SHORTLIST = 160  # frames that the model labels, where the run has pseudo-labels of too few
_MOST_OF = 0.75  # of fewer frames than that. A run holds some out, and a short run labels only a few
_CHOICE = 2  # frames to choose among, for each that is picked


@dataclass(frozen=True)
class Pool:
    """The frames that are looked at. `likeness` numbers them in this order."""

    footage: FrameFiles
    video_rate: float
    mask: IgnoreMask | None
    frames: list[Candidate]
    likeness: Likeness
    pixels: PixelFormat = RGB8

    def choose(self, count: int, run: Run | None, model: Predictor, size: Size | None = None) -> list[int]:
        among, content = self.content(count, run, model, size)
        return choose(self.likeness, among, count, content)

    def content(
        self, count: int, run: Run | None, model: Predictor, size: Size | None = None
    ) -> tuple[list[int], Matrix]:
        """Frames to choose among, and each class's share of each. `size` is by default the model's."""
        numbers, size = _pseudo_labelled(run, self.footage) if run else {}, size or model.model.size
        assert size
        free, wanted = self.likeness.open(), _CHOICE * count
        among = [each for each in free if self.frames[each].path in numbers]
        are_many = len(among) >= min(_SHORTLIST, _MOST_OF * len(free))
        if run and are_many and len(choose(self.likeness, among, wanted)) == wanted:
            masks = (read_frame(run.pseudo_label(numbers[self.frames[each].path]))[..., 0] for each in among)
        else:
            among = sorted(choose(self.likeness, free, max(_SHORTLIST, wanted)))
            frames = candidates.read([self.frames[each] for each in among], self.video_rate, self.pixels)
            masks = (model.segment(frame, size) for frame in track(frames, "Labelling", len(among)))
        return among, np.array([self._shares(mask, len(model.model.classes)) for mask in masks], np.float32)

    def _shares(self, labels: Labels, classes: int) -> Matrix:
        labels = self.mask.blank(labels) if self.mask else labels
        pixels = np.bincount(labels.ravel(), minlength=classes)[:classes]
        return 100 * pixels / max(1, pixels.sum())


def survey(
    footage: FrameFiles,
    video_rate: float,
    mask: IgnoreMask | None,
    folder: Path,
    labelled: Iterable[Frame] = (),
    pixels: PixelFormat = RGB8,
) -> Pool:
    """The footage less its test frames, set against the `labelled` frames and those in `folder`.

    Frames are known by their pictures, since other cameras use the same names.
    """
    if footage.arrays:
        sample = candidates.sample_arrays(footage.arrays, pixels)
    else:
        paths, home = candidates.without_test_frames(footage.paths, footage.cities), folder.absolute()
        sample = candidates.sample(
            [path for path in paths if not path.absolute().is_relative_to(home)], video_rate, pixels
        )
    taken, gone = [thumbnail(rgb_view(frame)) for frame in labelled], defaultdict(set)
    for pick in earlier_picks(folder):
        try:
            taken.append(thumbnail(read_view(pick.image, pixels.bits)))
        except InputError:
            gone[pick.source.name, pick.milliseconds].add(pick.frame_hash)
    frames, fresh = [], list[Matrix]()
    for candidate, frame in track(sample, "Looking at frames"):
        hashes = gone.get((candidate.path.name, candidate.milliseconds))
        if hashes and hashes & {None, pixel_hash(frame)}:
            taken.append(thumbnail(frame))
        else:
            frames.append(candidate)
            fresh.append(thumbnail(frame))
    if not fresh or not (likeness := Likeness(np.stack(fresh + taken), len(taken))).open():
        raise InputError(
            f"No frame of {footage.name} is left to pick: each is picked, labelled, a near-copy of one that "
            "is, or unreadable. Give other frames, with --images DIR."
        )
    return Pool(footage, video_rate, mask, frames, likeness, pixels)


def _pseudo_labelled(run: Run, footage: FrameFiles) -> dict[Path, int]:
    """The number of each image that has a pseudo-label, if these are the run's frames in the run's order.

    The frames that the run kept tell that, where its hash would take reading them all.
    """
    paths = footage.paths
    if run.record.get("frames") != len(paths) or run.record.get("video_rate") or run.tiling:
        return {}
    try:
        for kept in spread(run.sample(), 8):
            own, given = (
                thumbnail(read_view(path, run.pixels.bits)) for path in (kept, paths[int(kept.stem)])
            )
            if np.abs(own - given).mean() > 2:
                return {}
    except InputError:
        return {}
    return {path: number for number, path in enumerate(paths) if run.pseudo_label(number).is_file()}
