"""Class-balanced pseudo-labels, in memory that does not grow with the number of frames.

Thresholds need every frame, and labels need the thresholds. So that the network sees a frame once, the
frame's two likeliest classes and their probabilities wait on disk in between, as one RGBA image. A third
class has a probability of a third at most, so it could matter only under a threshold lower than that.
"""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from urma.adapt.engine import distributed
from urma.adapt.state.cache import Cache
from urma.data.classes import IGNORE
from urma.data.images import Labels, open_image
from urma.system.files import write_bytes
from urma.system.prefetch import prefetch
from urma.system.progress import track

Ranking = NDArray[np.uint8]  # H×W×4: the likeliest class, the next, and the level of each

ROUND = "round-"  # and its number: the folder in a run's cache where its rankings wait

# The 256 probabilities that a level stands for. They crowd towards 1, where confidences do.
_GRID = 1 - np.geomspace(1, 1e-6, 100_000)
LEVELS = np.interp(np.linspace(0, 1, 256), (_GRID + np.linspace(0, 1, len(_GRID))) / 2, _GRID)


@dataclass(frozen=True)
class PseudoLabels:
    folder: Path
    thresholds: list[float]
    pixels: dict[int, NDArray[np.int64]]  # by frame, how many pixels each class has

    def read(self, frame: int) -> Labels:
        return read_stored(self.folder, frame)


def make_pseudo_labels(
    predict: Callable[[list[int]], Iterable[tuple[int, Tensor]]],
    frames: Sequence[int],
    classes: int,
    share: float,
    cap: float,
    folder: Path,
    cache: Cache,
    relabel: bool = True,
    ignore: NDArray[np.bool_] | None = None,
) -> PseudoLabels:
    """Keep the surest `share` of each class. `predict(frames)` gives each number with C×H×W probabilities.

    Each process takes its share of the frames, and a frame that was ranked before a resume is not seen again.
    The pixels to `ignore` get no label, and have no say in the thresholds.
    """
    mine, waiting = distributed.share(frames), cache.folder
    counted = ... if ignore is None else ~ignore
    counts = np.zeros((classes, len(LEVELS)), np.int64)
    if not cache.has("levels"):
        ranked = {frame for frame in mine if path_of(waiting, frame).exists()}
        counts = sum(
            prefetch(lambda frame: histogram(read_stored(waiting, frame)[counted], classes), ranked), counts
        )
        for frame, probabilities in predict([frame for frame in mine if frame not in ranked]):
            ranking = rank(probabilities)
            counts += histogram(ranking[counted], classes)
            store(waiting, frame, ranking)
        counts = distributed.total(torch.from_numpy(counts)).numpy()
    levels = np.array(cache.once("levels", lambda: threshold_levels(counts, share, cap).tolist()))
    lost = [frame for frame in mine if not any(path_of(place, frame).exists() for place in (waiting, folder))]
    for frame, probabilities in predict(lost) if lost else ():
        store(waiting, frame, rank(probabilities))

    def finish(frame: int) -> NDArray[np.int64]:
        if path_of(waiting, frame).exists():
            labels = assign(read_stored(waiting, frame), levels, relabel)
            if ignore is not None:
                labels[ignore] = IGNORE
            store(folder, frame, labels)
            path_of(waiting, frame).unlink()
        else:
            labels = read_stored(folder, frame)
        return np.bincount(labels.ravel(), minlength=classes)[:classes].copy()

    finished = track(prefetch(finish, mine), "Applying thresholds", len(mine))
    pixels = distributed.merged(dict(zip(mine, finished, strict=True)))
    return PseudoLabels(folder, LEVELS[levels].tolist(), {frame: pixels[frame] for frame in frames})


def rank(probabilities: Tensor) -> Ranking:
    first, best = probabilities.max(0, keepdim=True)
    second, next_best = probabilities.scatter(0, best, -1).max(0, keepdim=True)
    edges = torch.tensor(LEVELS[1:], dtype=first.dtype, device=first.device)
    levels = torch.bucketize(torch.cat([first, second]), edges, right=True)
    return torch.cat([best, next_best, levels]).byte().permute(1, 2, 0).contiguous().cpu().numpy()


def histogram(ranking: Ranking, classes: int) -> NDArray[np.int64]:
    """For each class, how many of the pixels predicted as it have each level of confidence."""
    cells = ranking[..., 0].astype(np.intp) * len(LEVELS) + ranking[..., 2]
    return np.bincount(cells.ravel(), minlength=classes * len(LEVELS)).reshape(classes, -1)


def threshold_levels(counts: NDArray[np.int64], share: float, cap: float = 1) -> NDArray[np.intp]:
    """Each class's highest level that keeps at least `share` of its pixels, and is at most `cap`."""
    at_least = counts[:, ::-1].cumsum(1)[:, ::-1]
    levels = (at_least >= share * at_least[:, :1]).sum(1) - 1
    return levels.clip(1, max(1, np.searchsorted(LEVELS, cap, side="right") - 1))


def assign(ranking: Ranking, levels: NDArray[np.intp], relabel: bool = True) -> Labels:
    """The class with the largest probability ÷ threshold, or IGNORE where that is below 1.

    Without `relabel`, only the likeliest class is a candidate.
    """
    ratios = LEVELS[ranking[..., 2:]] / LEVELS[levels][ranking[..., :2]]
    first, second = ratios[..., 0], ratios[..., 1] * relabel
    labels = np.where(first >= second, ranking[..., 0], ranking[..., 1])
    return np.where(np.maximum(first, second) >= 1, labels, IGNORE).astype(np.uint8)


def path_of(folder: Path, frame: int) -> Path:
    return folder / f"{frame:06}.png"


def store(folder: Path, frame: int, pixels: NDArray[np.uint8]) -> None:
    """Through to the disk, because after a power cut a file that is there counts as done."""
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG", compress_level=1)
    write_bytes(path_of(folder, frame), content.getvalue())


def read_stored(folder: Path, frame: int) -> NDArray[np.uint8]:
    with open_image(path_of(folder, frame)) as image:
        return np.array(image)
