"""Frames and labels in memory, set down as a city so that they are checked and scored as files are."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from numpy.typing import ArrayLike

from urma.benchmarks.places import Place
from urma.data.arrays import Frames, as_pair, each_of
from urma.data.datasets import City
from urma.data.images import write_frame, write_image
from urma.data.pixels import PixelFormat
from urma.errors import UsageError

NAME = "arrays"

ArrayPairs = Iterable[tuple[ArrayLike, ArrayLike]] | Frames


def place_of(pairs: ArrayPairs, folder: Path, pixels: PixelFormat) -> Place:
    """One pair is held at a time, so a generator or a Dataset may be of any length."""
    city, digest, number = City(folder / NAME), hashlib.sha256(), -1
    for number, pair in enumerate(each_of(pairs)):
        frame, labels = as_pair(pair, f"pairs[{number}]", pixels)
        write_frame(city.folder / "images" / "test" / f"{number:06}.png", frame)
        write_image(city.folder / "labels" / "test" / f"{number:06}.png", labels)
        digest.update(frame.tobytes() + labels.tobytes())
    if number < 0:
        raise UsageError("pairs is empty. Give at least one frame with its labels.")
    return Place(NAME, folder, city, f"{NAME}:{digest.hexdigest()[:16]}")
