"""Labels that are a list of regions, in a file that holds many frames' labels."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.data.annotations.annotation import Annotation, canvas_size, class_indices
from urma.data.annotations.documents import structure_of
from urma.data.binary_masks import PeerValues
from urma.data.classes import IGNORE, Classes
from urma.data.images import Size
from urma.data.labels import Drawing

_BURIED = 0.1  # a region with less than this share of itself in sight

Region = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True, eq=False)
class Regions(Annotation):
    file_name: str
    size: Size | None
    shapes: list[tuple[str, Any]]  # each one's class, and what `region` takes

    def __str__(self) -> str:
        return f"{self.source} (image {self.file_name!r})"

    @property
    def path(self) -> Path:
        return self.source / self.frame_names[0].name

    @property
    def is_empty(self) -> bool:
        return not self.shapes

    @abstractmethod
    def region(self, shape: Any, size: Size) -> Region: ...

    def decode(self, classes: Classes, label_format: str, frame: Size, peers: PeerValues) -> Drawing:
        """Later regions lie on top, but nobody draws one in order to bury it."""
        names = [name for name, _ in self.shapes]
        indices, size = class_indices(names, classes, self), canvas_size(self.size, frame, len(names), self)
        on_top, areas = np.full(size[::-1], -1, np.int16), []
        with structure_of(self, self.form):
            for number, (_, shape) in enumerate(self.shapes):
                on_top[region := self.region(shape, size)] = number
                areas.append(np.count_nonzero(region))
        in_sight = np.bincount(on_top.ravel() + 1, minlength=len(areas) + 1)[1:]
        for number in sorted(range(len(areas)), key=lambda number: -areas[number]):
            if in_sight[number] < _BURIED * areas[number] and indices[names[number]] != IGNORE:
                on_top[self.region(self.shapes[number][1], size)] = number
        return Drawing(np.array([*map(indices.get, names), IGNORE], np.uint8)[on_top], 0, on_top < 0)


def polygon(outlines: Iterable[NDArray[np.float64]], size: Size) -> Region:
    """The pixels whose centres lie inside. Pillow would add the outline, and fatten thin things."""
    region = np.zeros(size[::-1], bool)
    for corners in outlines:
        if len(corners) >= 3:
            _fill(region, corners)
    return region


def _fill(region: Region, corners: NDArray[np.float64]) -> None:
    height, width = region.shape
    rows = np.ceil(corners[:, 1] - 0.5).clip(0, height).astype(int)  # the first centre below each corner
    top, bottom = rows.min(), rows.max()
    crossings = np.zeros((bottom - top, width + 1), bool)
    for at in np.flatnonzero(rows != np.roll(rows, 1)):
        (x0, y0), (x1, y1) = corners[at - 1], corners[at]
        crossed = np.arange(*sorted((rows[at - 1], rows[at])))
        columns = np.ceil(x0 + (crossed + 0.5 - y0) * (x1 - x0) / (y1 - y0) - 0.5)
        crossings[crossed - top, columns.clip(0, width).astype(int)] ^= True
    region[top:bottom] |= np.logical_xor.accumulate(crossings, axis=1)[:, :-1]
