"""LabelMe's JSON, one file to a frame, drawn as LabelMe's own export draws it: later shapes on top."""

import base64
import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from urma.data.annotations.annotation import Annotation, canvas_size, class_indices, stated_size
from urma.data.annotations.archives import stand_in
from urma.data.annotations.documents import frame_name, points_of, read_document, structure_of
from urma.data.binary_masks import PeerValues
from urma.data.classes import IGNORE, Classes
from urma.data.folders import without_suffix
from urma.data.images import Size
from urma.data.labels import Drawing

FORM = "LabelMe"
_LINE_WIDTH, _POINT_RADIUS = 10, 5
_LINES = {"line", "linestrip", "point", "points"}
_UNDRAWN = -1


@dataclass(frozen=True, kw_only=True, eq=False)
class Shapes(Annotation):
    """The file is read anew each time, because most hold a copy of the frame."""

    def embedded_picture(self) -> Path | None:
        with structure_of(self, FORM):
            if not (encoded := read_document(self.source).get("imageData")):
                return None
            path = stand_in(self.source, f"{self.source.stem}.png")
            path.write_bytes(base64.b64decode(encoded))
        return path

    def decode(self, classes: Classes, label_format: str, frame: Size, peers: PeerValues) -> Drawing:
        document, indices = read_document(self.source), class_indices(self.class_names, classes, self)
        with structure_of(self, FORM):
            size = stated_size(document.get("imageWidth"), document.get("imageHeight"), self)
            canvas = Image.new("I", canvas_size(size, frame, len(document["shapes"]), self), _UNDRAWN)
            for shape in document["shapes"]:
                _draw(canvas, shape, indices[str(shape["label"])])
        undrawn = (drawn := np.asarray(canvas)) == _UNDRAWN
        return Drawing(np.where(undrawn, IGNORE, drawn).astype(np.uint8), 0, undrawn)


def read_labelme(path: Path) -> list[Annotation]:
    """LabelMe opens the JSON that has the image's name, so that name outranks the one inside."""
    document = read_document(path)
    with structure_of(path, FORM):
        names = tuple(dict.fromkeys(str(shape["label"]) for shape in document["shapes"]))
        kinds = {shape.get("shape_type") for shape in document["shapes"]}
        written = [frame_name(document["imagePath"])] if document.get("imagePath") else []
    frames = (without_suffix(path.with_suffix("")), *written)
    lines = kinds <= _LINES if kinds else None
    stated = written[0].parts[:-1] if written else ()
    return [
        Shapes(
            source=path,
            form=FORM,
            frame_names=frames,
            class_names=names,
            stated_folders=stated,
            only_lines=lines,
        )
    ]


def _draw(canvas: Image.Image, shape: dict[str, Any], index: int) -> None:
    pen, points = ImageDraw.Draw(canvas), [(x, y) for x, y in points_of(shape["points"]).tolist()]

    def disc(x: float, y: float, radius: float) -> None:
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), index)

    match shape.get("shape_type") or "polygon":
        case "polygon" | "oriented_rectangle":
            pen.polygon(points, index)
        case "rectangle":
            xs, ys = zip(*points, strict=True)
            pen.rectangle((min(xs), min(ys), max(xs), max(ys)), index)
        case "circle":
            centre, edge = points
            disc(*centre, math.dist(centre, edge))
        case "line" | "linestrip":
            pen.line(points, index, _LINE_WIDTH, "curve")
        case "point" | "points":
            for point in points:
                disc(*point, _POINT_RADIUS)
        case "mask":
            canvas.paste(index, (round(points[0][0]), round(points[0][1])), _patch(shape["mask"], canvas))
        case other:
            raise ValueError(f"no shape_type is called {other!r}")


def _patch(encoded: str, canvas: Image.Image) -> Image.Image:
    """A mask shape's PNG, in which any value but 0 is inside."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded))) as image:
            if image.width * image.height > 2 * canvas.width * canvas.height:
                raise ValueError("a mask is larger than its image")
            return Image.fromarray(np.atleast_3d(np.asarray(image))[..., 0] != 0)
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise ValueError("a mask is no readable image") from None
