"""Drafts in CVAT's "Segmentation mask 1.1", which is Pascal VOC's class masks with a labelmap.txt."""

import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from PIL import Image

from urma.data.annotations.annotation import BACKGROUND, listable
from urma.data.classes import Classes, Colour
from urma.data.images import Labels
from urma.data.labels import paint
from urma.system.files import replacing

_BLACK = 0, 0, 0


def _labels(classes: Classes) -> list[tuple[str, Colour]]:
    """CVAT tells classes by colour and keeps black for the background, so a taken colour is nudged."""
    labels, used = [], {_BLACK}
    for name, (red, green, blue) in zip(classes.names, classes.colours, strict=True):
        near = ((red ^ r, green ^ g, blue ^ b) for r, g, b in product(range(0, 256, 32), repeat=3))
        colour = _BLACK if name == BACKGROUND else next(each for each in near if each not in used)
        used.add(colour)
        labels.append((listable(name), colour))
    return labels


@contextmanager
def writing_drafts(path: Path, classes: Classes) -> Iterator[Callable[[Path, Labels], None]]:
    """A function that adds an image with its mask. With the images in it, the zip makes a whole task."""
    labels, stems = _labels(classes), []
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:

        def add(image: Path, mask: Labels) -> None:
            painted = paint(mask, tuple(colour for _, colour in labels))
            Image.fromarray(painted).save(content := io.BytesIO(), "PNG")
            archive.writestr(f"SegmentationClass/{image.stem}.png", content.getvalue())
            archive.writestr(f"JPEGImages/{image.name}", image.read_bytes())
            stems.append(image.stem)

        yield add
        rows = {BACKGROUND: _BLACK, **dict(labels)}.items()
        archive.writestr("labelmap.txt", "".join(f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in rows))
        archive.writestr("ImageSets/Segmentation/default.txt", "".join(f"{stem}\n" for stem in stems))
