"""Frames and labels in memory, set down as a city so that they are checked and scored as files are."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from urma.benchmarks.places import Place
from urma.data.classes import IGNORE
from urma.data.datasets import City
from urma.data.images import write_image
from urma.errors import UsageError

NAME = "arrays"

ArrayPairs = Iterable[tuple[ArrayLike, ArrayLike]]


def place_of(pairs: ArrayPairs, folder: Path) -> Place:
    """One pair is held at a time, so a generator or a Dataset may be of any length."""
    city, digest, number = City(folder / NAME), hashlib.sha256(), -1
    for number, pair in enumerate(pairs):
        for kind, pixels in zip(("images", "labels"), _checked(pair, f"pairs[{number}]"), strict=True):
            write_image(city.folder / kind / "test" / f"{number:06}.png", pixels)
            digest.update(pixels.tobytes())
    if number < 0:
        raise UsageError("pairs is empty. Give at least one frame with its labels.")
    return Place(NAME, folder, city, f"{NAME}:{digest.hexdigest()[:16]}")


def _checked(pair: tuple[ArrayLike, ArrayLike], where: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    try:
        frame, labels = map(np.asarray, pair)
    except (TypeError, ValueError):
        raise UsageError(f"{where} is no pair of a frame and its labels. Give (frame, labels).") from None
    if frame.dtype != np.uint8 or not frame.size or frame.ndim < 2 or frame.shape[2:] not in ((), (3,), (4,)):
        raise UsageError(
            f"The frame of {where} is {frame.dtype} of shape {frame.shape}. Give H×W×3 uint8 RGB."
        )
    if labels.dtype.kind not in "biu" or labels.ndim != 2 or not labels.size:
        raise UsageError(
            f"The labels of {where} are {labels.dtype} of shape {labels.shape}. Give H×W integers."
        )
    if labels.min() < 0 or labels.max() > IGNORE:
        raise UsageError(
            f"The labels of {where} run from {labels.min()} to {labels.max()}. Give class indices, and "
            f"{IGNORE} for pixels to ignore."
        )
    return frame, labels.astype(np.uint8)
