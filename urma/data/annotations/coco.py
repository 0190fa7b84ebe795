"""COCO's JSON, one file for many frames: polygons, and run lengths as a list or compressed."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from urma.data.annotations.annotation import Annotation, stated_size
from urma.data.annotations.archives import as_given
from urma.data.annotations.documents import (
    MAX_POINTS,
    frame_name,
    points_of,
    read_document,
    structure_of,
)
from urma.data.annotations.regions import Region, Regions, polygon
from urma.data.folders import split_named
from urma.data.images import Size
from urma.system.progress import log

FORM = "COCO"


@dataclass(frozen=True, kw_only=True, eq=False)
class Segments(Regions):
    def region(self, shape: Any, size: Size) -> Region:
        if isinstance(shape, dict):
            return _runs(shape, size)
        outlines = shape if isinstance(shape[0], list) else [shape]
        if sum(map(len, outlines)) > 2 * MAX_POINTS:
            raise ValueError(f"a shape has over {MAX_POINTS:,} points")
        return polygon(map(points_of, outlines), size)


def read_coco(path: Path) -> list[Annotation]:
    """Every image, since one with no objects is a label too. A file of captions or boxes gives none."""
    document = read_document(path)
    if not (isinstance(document, dict) and {"images", "annotations"} <= document.keys()):
        return []
    with structure_of(path, FORM):
        if not any(entry.get("segmentation") for entry in document["annotations"]):
            return []
        names, images = _categories(document), {str(image["id"]): image for image in document["images"]}
        if len(images) < len(document["images"]):
            raise ValueError("two images have one id")
        shapes, class_names = _shapes(document["annotations"], images, names, path), tuple(names.values())
        return [
            Segments(
                source=path,
                form=FORM,
                frame_names=(frame_name(image["file_name"]),),
                stated_folders=frame_name(image["file_name"]).parts[:-1],
                class_names=class_names,
                split=split_named(path.stem.rpartition("_")[2]),  # instances_val2017
                file_name=image["file_name"],
                size=_size(image, shapes[key], path),
                shapes=shapes[key],
            )
            for key, image in images.items()
        ]


def _categories(document: dict[str, Any]) -> dict[str, str]:
    """By id, less those that only group others, such as the project's name that Roboflow puts first."""
    listed = document.get("categories", ())
    used = {str(entry.get("category_id")) for entry in document["annotations"]}
    groups = {one.get("supercategory") for one in listed}
    return {
        str(one["id"]): str(one["name"])
        for one in listed
        if str(one["id"]) in used
        or not (
            (one["id"], one.get("supercategory")) == (0, "none")
            or (one["name"] in groups and one.get("supercategory") in (None, "", "none"))
        )
    }


def _shapes(
    entries: list[Any], images: dict[str, Any], names: dict[str, str], path: Path
) -> dict[str, list[tuple[str, Any]]]:
    """By image. A box with no outline holds an object somewhere, so it is void, under all the rest."""
    shapes, boxes = defaultdict[str, list[tuple[str, Any]]](list), 0
    for entry in entries:
        for field, known in ("image_id", images), ("category_id", names):
            if str(entry[field]) not in known:
                raise ValueError(f"the {field} {entry[field]!r} is not listed")
        own = shapes[str(entry["image_id"])]
        if entry.get("segmentation"):
            own.append((names[str(entry["category_id"])], entry["segmentation"]))
        elif entry.get("bbox"):
            (x, y, width, height), boxes = entry["bbox"], boxes + 1
            own.insert(0, ("void", [x, y, x + width, y, x + width, y + height, x, y + height]))
    if boxes:
        log.warning(f"The pixels of {boxes} boxes with no outline in {as_given(path)} are ignored.")
    return shapes


def _size(image: dict[str, Any], shapes: list[tuple[str, Any]], path: Path) -> Size | None:
    height, width = next((shape["size"] for _, shape in shapes if isinstance(shape, dict)), (0, 0))
    return stated_size(image.get("width") or width, image.get("height") or height, path)


def _runs(encoding: dict[str, Any], size: Size) -> Region:
    """Runs go down the columns, and the first is outside."""
    counts, (height, width) = encoding["counts"], encoding["size"]
    if (width, height) != size:
        raise ValueError(f"run lengths of size {width}x{height} are given for an image of {size}")
    if len(counts) > 2 * math.prod(size) + 16:
        raise ValueError(f"run lengths are too many for {size}")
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
