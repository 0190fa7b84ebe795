"""Drafts in CVAT's "Segmentation mask 1.1", which is Pascal VOC's class masks with a labelmap.txt."""

import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from urma.data.annotations.annotation import BACKGROUND, listable
from urma.data.annotations.drafts import STAMP, draft_colours, draft_member, pixel_hash
from urma.data.classes import Classes
from urma.data.colours import BLACK
from urma.data.images import Labels
from urma.data.labels import paint
from urma.system.files import replacing

_IMAGES = "JPEGImages/"


@contextmanager
def writing_drafts(path: Path, classes: Classes) -> Iterator[Callable[[Path, Labels], None]]:
    """A function that adds an image with its mask. With the images in it, the zip makes a whole task."""
    colours, stems = draft_colours(classes), []
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:

        def add(image: Path, mask: Labels) -> None:
            painted, text = paint(mask, colours), PngInfo()
            text.add_text(STAMP, pixel_hash(painted))
            Image.fromarray(painted).save(content := io.BytesIO(), "PNG", pnginfo=text)
            archive.writestr(draft_member(image), content.getvalue())
            archive.writestr(_IMAGES + image.name, image.read_bytes())
            stems.append(image.stem)

        yield add
        rows = {BACKGROUND: BLACK, **dict(zip(map(listable, classes.names), colours, strict=True))}.items()
        archive.writestr("labelmap.txt", "".join(f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in rows))
        archive.writestr("ImageSets/Segmentation/default.txt", "".join(f"{stem}\n" for stem in stems))


def copy_masks(drafts: Path, target: Path) -> None:
    """The zip without its images."""
    with zipfile.ZipFile(drafts) as source, replacing(target) as draft, zipfile.ZipFile(draft, "w") as copy:
        for name in source.namelist():
            if not name.startswith(_IMAGES):
                copy.writestr(name, source.read(name))
