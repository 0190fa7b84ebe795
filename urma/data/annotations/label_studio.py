"""Label Studio's JSON and JSON-MIN, with brushes and shapes, and its PNG for each class."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
from numpy.typing import NDArray

from urma.data.annotations.annotation import Annotation, stated_size
from urma.data.annotations.documents import frame_name, points_of, read_document, structure_of
from urma.data.annotations.regions import Region, Regions, polygon
from urma.data.folders import is_image
from urma.data.images import Size
from urma.data.label_files import read_stored
from urma.errors import InputError

FORM = "Label Studio"
LAYER = re.compile(r"task-(?P<task>\d+)-annotation-(?P<annotation>\d+)-by-[^-]*-[^-]+-(?P<name>.+)-\d+\.png")
_NAMES = "brushlabels", "polygonlabels", "rectanglelabels", "ellipselabels", "bitmasklabels", "labels"
_OPAQUE = 128  # a brush's edge is soft

Shape = dict[str, Any]  # a result's value, with the size that it was drawn at


@dataclass(frozen=True, kw_only=True, eq=False)
class Task(Regions):
    @property
    def files(self) -> tuple[Path, ...]:
        return self.source, *(shape for _, shape in self.shapes if isinstance(shape, Path))

    def region(self, shape: Shape | Path, size: Size) -> Region:
        if isinstance(shape, Path):
            return np.atleast_3d(read_stored(shape).pixels)[..., 0].reshape(size[::-1]) >= _OPAQUE
        if "rle" in shape:
            return _brush(shape["rle"], size)
        return polygon([points_of(_corners(shape, np.array(size) / 100))], size)


def read_label_studio(path: Path, layers: Sequence[Path]) -> list[Annotation]:
    """The tasks that somebody has submitted. `layers` serve those for which the JSON holds no shapes."""
    document, by_task = read_document(path), defaultdict(list)
    for layer in layers:
        if named := LAYER.fullmatch(layer.name):
            by_task[named["task"]].append((int(named["annotation"]), named["name"], layer))
    found: dict[tuple[object, str], tuple[Size | None, list[tuple[str, Any]]]] = {}
    with structure_of(path, FORM):
        for task in document if isinstance(document, list) else [document]:
            if not (image := _image(task.get("data", task))):
                continue
            key, results = (task.get("id"), image), _results(task)
            if not results and (own := sorted(by_task[str(task.get("id"))])):
                shapes = [(name, layer) for annotation, name, layer in own if annotation == own[-1][0]]
                found[key] = Size.of(read_stored(own[-1][2]).pixels), shapes
            elif results is not None:
                sides = results[0] if results else {}
                size = stated_size(sides.get("original_width"), sides.get("original_height"), path)
                found[key] = size, list(_named(results))
    names = tuple(dict.fromkeys(name for _, shapes in found.values() for name, _ in shapes))
    return [
        Task(
            source=path,
            form=FORM,
            frame_names=(frame_name(image),),
            stated_folders=() if image.startswith("/data/upload/") else frame_name(image).parts[:-1],
            class_names=names,
            file_name=image,
            size=size,
            shapes=shapes,
        )
        for (_, image), (size, shapes) in (found.items() if names else ())
    ]


def lone_layer(path: Path) -> InputError:
    return InputError(
        f"{path} is named after a Label Studio task, and only the JSON export says which frame that is. "
        "Export the project as JSON, which holds the brushes too."
    )


def _image(data: dict[str, Any]) -> str:
    """The path in an upload's address, a storage's URL, or /data/local-files/?d=PATH."""
    for address in (urlsplit(value) for value in data.values() if isinstance(value, str)):
        if is_image(PurePath(name := parse_qs(address.query).get("d", [unquote(address.path)])[0])):
            return name
    return ""


def _results(task: dict[str, Any]) -> list[Shape] | None:
    """Of the ground truth, else of the newest annotation, and never a prediction. None if it has none."""
    if "data" not in task:  # JSON-MIN
        lists = [value for value in task.values() if isinstance(value, list)]
        shapes = [one for each in lists for one in each if isinstance(one, dict) and "original_width" in one]
        return shapes if shapes or task.get("annotation_id") else None
    done = [
        one for one in task.get("annotations") or task.get("completions", ()) if not one.get("was_cancelled")
    ]
    if not done:
        return None
    best = max(reversed(done), key=lambda one: (bool(one.get("ground_truth")), one.get("updated_at") or ""))
    by_id: dict[object, Shape] = defaultdict(dict)  # a region and its class may be two results of one id
    for number, result in enumerate(best["result"]):
        if "value" in result and ("original_width" in result or result["value"].keys() & _NAMES):
            by_id[result.get("id", number)] |= {**result, **result["value"]}
    return list(by_id.values())


def _named(shapes: list[Shape]) -> Iterator[tuple[str, Shape]]:
    for shape in shapes:
        if "imageDataURL" in shape:
            raise ValueError("bitmasks are not read, so draw with BrushLabels")
        if shape.keys() & {"rle", "points", "height", "radiusX"}:  # and no key point or choice
            if not (names := next((shape[key] for key in _NAMES if shape.get(key)), None)):
                raise ValueError("a region has no label")
            yield str(names[0]), shape


def _corners(shape: Shape, scale: NDArray[np.float64]) -> NDArray[np.float64]:
    """In pixels. A rectangle turns clockwise about its first corner, and an ellipse about its centre."""
    if "points" in shape:
        return points_of(shape["points"]) * scale
    if "radiusX" in shape:
        angles = np.linspace(0, 2 * math.pi, 180, endpoint=False)
        offsets = np.stack([shape["radiusX"] * np.cos(angles), shape["radiusY"] * np.sin(angles)], 1)
    else:
        offsets = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (shape["width"], shape["height"])
    angle = math.radians(shape.get("rotation") or 0)
    turn = np.array([(math.cos(angle), math.sin(angle)), (-math.sin(angle), math.cos(angle))])
    return np.asarray(scale * (shape["x"], shape["y"]) + (offsets * scale) @ turn, np.float64)


def _brush(packed: list[int], size: Size) -> Region:
    """RGBA bytes, packed bit by bit into runs of one value and runs of literal ones. Alpha is the stroke."""
    count = 4 * size.width * size.height
    if len(packed) > 2 * count + 64:
        raise ValueError(f"a brush's run lengths are too many for {size}")
    bits, at = f"{int.from_bytes(bytes(packed), 'big'):0{8 * len(packed)}b}", 0

    def take(width: int) -> int:
        nonlocal at
        if (at := at + width) > len(bits):
            raise ValueError("a brush's run lengths are cut short")
        return int(bits[at - width : at], 2)

    if (stated := take(32)) != count:
        raise ValueError(f"a brush of {stated // 4:,} pixels is given for an image of {size}")
    word, widths = take(5) + 1, [take(4) + 1 for _ in range(4)]
    inside, start = np.zeros(count // 4, bool), 0
    while start < count:
        repeats, end = take(1), start + 1 + take(widths[take(2)])
        if repeats:
            inside[start // 4 : end // 4] = take(word) >= _OPAQUE
        else:
            values = [take(word) >= _OPAQUE for _ in range(start, end)]
            inside[start // 4 : end // 4] = values[(3 - start) % 4 :: 4]
        start = end
    return inside.reshape(size[::-1])
