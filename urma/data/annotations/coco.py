"""COCO's JSON, one file for many frames: polygons, and run lengths as a list or compressed."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.data.annotations.annotation import Annotation, class_indices, stated_size
from urma.data.annotations.archives import as_given
from urma.data.annotations.documents import frame_name, points_of, read_document, structure_of
from urma.data.classes import IGNORE, Classes
from urma.data.folders import split_named
from urma.data.images import Size
from urma.data.labels import Decoded
from urma.system.progress import log

FORM = "COCO"
_BURIED = 0.1  # a segment with less than this share of itself in sight

Region = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True, eq=False)
class Segments(Annotation):
    file_name: str
    size: Size | None
    segments: list[tuple[str, Any]]  # each one's class, and its `segmentation`

    def __str__(self) -> str:
        return f"{self.source} (image {self.file_name!r})"

    @property
    def path(self) -> Path:
        return self.source / self.frame_names[0].name

    def decode(self, classes: Classes, label_format: str, frame: Size) -> Decoded:
        """COCO has no depth. Later segments lie on top, but nobody draws one in order to bury it."""
        indices, size = class_indices([name for name, _ in self.segments], classes, self), self.size or frame
        on_top, areas = np.full(size[::-1], -1, np.int32), []
        with structure_of(self, FORM):
            for number, (_, segmentation) in enumerate(self.segments):
                on_top[region := _region(segmentation, size)] = number
                areas.append(np.count_nonzero(region))
        in_sight = np.bincount(on_top.ravel() + 1, minlength=len(areas) + 1)[1:]
        for number in sorted(range(len(areas)), key=lambda number: -areas[number]):
            if in_sight[number] < _BURIED * areas[number]:
                on_top[_region(self.segments[number][1], size)] = number
        return Decoded(np.array([*(indices[name] for name, _ in self.segments), IGNORE], np.uint8)[on_top])


def read_coco(path: Path) -> list[Annotation]:
    """The images that have segments. There are none in a file of captions or boxes."""
    document, segments, boxes = read_document(path), defaultdict(list), 0
    if not (isinstance(document, dict) and {"images", "annotations"} <= document.keys()):
        return []
    with structure_of(path, FORM):
        names = {str(category["id"]): str(category["name"]) for category in document.get("categories", ())}
        images = {str(image["id"]): image for image in document["images"]}
        if len(images) < len(document["images"]):
            raise ValueError("two images have one id")
        for entry in document["annotations"]:
            if not entry.get("segmentation"):
                boxes += "bbox" in entry
                continue
            for field, known in ("image_id", images), ("category_id", names):
                if str(entry[field]) not in known:
                    raise ValueError(f"the {field} {entry[field]!r} is not listed")
            segments[str(entry["image_id"])].append((names[str(entry["category_id"])], entry["segmentation"]))
        if boxes:
            log.warning(f"Left out {boxes} boxes with no outline in {as_given(path)}.")
        class_names = tuple(names.values())
        return [
            Segments(
                source=path,
                form=FORM,
                frame_names=(frame_name(image["file_name"]),),
                class_names=class_names,
                split=split_named(path.stem.rpartition("_")[2]),  # instances_val2017
                file_name=image["file_name"],
                size=stated_size(image.get("width"), image.get("height"), path),
                segments=segments[key],
            )
            for key, image in images.items()
            if key in segments
        ]


def _region(segmentation: Any, size: Size) -> Region:
    if isinstance(segmentation, dict):
        return _runs(segmentation, size)
    region = np.zeros(size[::-1], bool)
    for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
        _fill(region, points_of(polygon))
    return region


def _fill(region: Region, corners: NDArray[np.float64]) -> None:
    """Add the pixels whose centres lie inside. Pillow would add the outline, and fatten thin things."""
    if len(corners) < 3:
        return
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


def _runs(encoding: dict[str, Any], size: Size) -> Region:
    """Runs go down the columns, and the first is outside."""
    counts, (height, width) = encoding["counts"], encoding["size"]
    if (width, height) != size:
        raise ValueError(f"run lengths of size {width}x{height} are given for an image of {size}")
    counts = _expanded(counts) if isinstance(counts, str) else counts
    if sum(counts) != math.prod(size) or min(counts) < 0:
        raise ValueError(f"run lengths do not add up to {size}")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(size).T


def _expanded(text: str) -> list[int]:
    """Signed numbers, five bits to a character. From the fourth on, each is added to the last but one."""
    counts: list[int] = []
    value = shift = 0
    for character in text:
        if not 0 <= (code := ord(character) - 48) < 64 or shift > 30:
            raise ValueError("compressed run lengths are damaged")
        value, shift = value | (code & 31) << shift, shift + 5
        if code < 32:
            counts.append(value - (code >> 4 << shift) + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
