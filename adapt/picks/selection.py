"""Which frames are worth a person's time, judged by thumbnails and by the classes that a model sees."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from urma.data.images import Frame

Matrix = NDArray[np.float32]

_THUMBNAIL = 32, 16
_SAME = 2.5  # grey levels between thumbnails: noise and compression
_SHAKE = 0.25  # of a thumbnail's contrast: what a camera that stands still may differ by
_NEAR = 0.4  # of the usual distance between two scenes


def thumbnail(frame: Frame) -> Matrix:
    """As a vector, less its mean, so that a change of exposure makes no new frame."""
    small = np.asarray(Image.fromarray(frame).resize(_THUMBNAIL, Image.Resampling.BOX), np.float32)
    return (small - small.mean()).ravel()


class Likeness:
    """How alike frames look. The last `taken` of the thumbnails are picked or labelled already.

    Distances are set against that between scenes and not frames, so a long wait at a red light counts once.
    """

    def __init__(self, thumbnails: Matrix, taken: int = 0) -> None:
        squares = np.square(thumbnails).sum(1)
        distances = squares[:, None] + squares - 2 * thumbnails @ thumbnails.T
        distances = np.sqrt(distances.clip(0) / thumbnails.shape[1])
        contrast = float(np.median(thumbnails.std(1)))
        self.scenes = _one_of_each(distances < max(_SAME, _SHAKE * contrast))
        between = distances[np.ix_(self.scenes, self.scenes)][np.triu_indices(len(self.scenes), 1)]
        usual = float(np.median(between)) if between.size else max(_SAME, _SHAKE * contrast)
        self.copies = distances < max(_SAME, _NEAR * usual)
        self.similarity = np.exp(-np.square(distances / usual))
        self.taken = list(range(len(thumbnails) - taken, len(thumbnails)))

    def open(self) -> list[int]:
        """The frames that are no near-copies of a taken one."""
        return np.flatnonzero(~self.copies[self.taken].any(0)).tolist()


def choose(likeness: Likeness, among: list[int], count: int, shares: Matrix | None = None) -> list[int]:
    """Up to `count` of the frames `among`, best first, of which none is a near-copy of another.

    Each adds most to the coverage, which is the mean similarity of every scene to its nearest chosen frame.
    With `shares`, each class's part of each of those frames, the mean over classes of log(1 + chosen pixels ÷
    a usual frame's pixels) counts too. That is largest for a class that is rare and not yet chosen. It is
    discounted by the frame's similarity to the chosen ones, or else one cyclist would be picked many times.
    """
    to_scenes, left = likeness.similarity[np.ix_(among, likeness.scenes)], np.ones(len(among), bool)
    nearest = likeness.similarity[likeness.taken].max(0, initial=0)
    amounts = np.zeros((len(among), 1)) if shares is None else shares / shares.mean(0).clip(1e-9)
    held, chosen = np.zeros(amounts.shape[1]), list[int]()
    while len(chosen) < count and left.any():
        coverage = (to_scenes - nearest[likeness.scenes]).clip(0).mean(1)
        classes = np.log1p(amounts / (1 + held)).mean(1) * (1 - nearest[among])
        best = int(np.where(left, coverage + classes, -np.inf).argmax())
        chosen.append(among[best])
        nearest, held = np.maximum(nearest, likeness.similarity[among[best]]), held + amounts[best]
        left &= ~likeness.copies[among[best], among]
    return chosen


def _one_of_each(same: NDArray[np.bool_]) -> list[int]:
    kept: list[int] = []
    for number, row in enumerate(same):
        if not row[kept].any():
            kept.append(number)
    return kept
