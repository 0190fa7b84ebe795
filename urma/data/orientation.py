"""Labels of photos with an EXIF orientation. Some tools show them upright, and some as they are stored."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from urma.data.images import Frame, Labels, Size, is_large, open_image, resize_frame, resize_labels
from urma.data.tiff import read_tiff

UPRIGHT = 1
CLEAR = math.log(1.3)  # evidence that settles it: one reading's outlines lie on edges this much stronger
_SIDE = 128  # of the thumbnails that are compared


def orientation_of(path: Path) -> int:
    if _size_in_gdal(path):
        return UPRIGHT
    with open_image(path) as image:
        tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation)  # PNG's own would decode the pixels
    return tag if isinstance(tag, int) and 2 <= tag <= 8 else UPRIGHT


def upright_size(path: Path) -> Size:
    if size := _size_in_gdal(path):
        return size
    with open_image(path) as image:
        size, is_turned_already = Size(*image.size), image.format == "TIFF"
    return Size(*size[::-1]) if orientation_of(path) > 4 and not is_turned_already else size


def _size_in_gdal(path: Path) -> Size | None:
    """Of a TIFF that Pillow cannot open. GDAL turns nothing."""
    tiff = read_tiff(path)
    return Size(tiff.width, tiff.height) if tiff and (is_large(tiff) or not tiff.pillow_channels) else None


def undoing(orientation: int) -> int:
    return {6: 8, 8: 6}.get(orientation, orientation)


def turned(labels: Labels, orientation: int) -> Labels:
    """As a viewer shows pixels that are stored with this tag."""
    labels = labels.T if orientation > 4 else labels
    down, across = (-1 if orientation in tags else 1 for tags in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(labels[::down, ::across])


def evidence_for_turning(frame: Frame, labels: Labels, orientation: int) -> float | None:
    """Above 0 if the label suits the upright frame better once turned. None if turning changes nothing."""
    other = turned(labels, orientation)
    fits = [Size.of(frame).has_shape_of(Size.of(each), 0.02) for each in (labels, other)]
    if fits[0] != fits[1]:
        return math.inf if fits[1] else -math.inf
    if not fits[0] or np.array_equal(labels, other):
        return None
    size = Size(*(min(side, _SIDE) for side in Size.of(frame)))
    picture = np.atleast_3d(resize_frame(frame, size)).astype(np.float32)
    before, after = (_edge_strength(picture, resize_labels(each, size)) for each in (labels, other))
    return math.log(after / before)


def _edge_strength(picture: NDArray[np.float32], labels: Labels) -> float:
    """How much the picture changes across the label's outlines. About one grey level is added, as noise."""
    steps = []
    for pixels, classes in (picture, labels), (picture.swapaxes(0, 1), labels.T):
        steps.append(np.abs(pixels[2:] - pixels[:-2]).mean(2)[classes[2:] != classes[:-2]])
    across = np.concatenate(steps)
    return float(across.sum() / max(1, len(across)) + 0.004 * picture.mean() + 1e-6)
