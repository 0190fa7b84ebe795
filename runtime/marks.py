"""The mark in every result's metadata, by which urma predict knows its own files and what they came from."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

from urma.data.images import open_image
from urma.data.tiff import read_tiff
from urma.data.video import describe_video
from urma.errors import UrmaError
from urma.system.files import sha256

MARK = "urma predict"
_DIGITS = 16


class Origin(NamedTuple):
    """What a result was made from, in digests, which give no path away. Earlier releases wrote fewer."""

    folder: str = ""
    name: str = ""
    content: str = ""
    recipe: str = ""  # the model, how it ran, and how the result was drawn

    @classmethod
    def of(cls, source: Path) -> "Origin":
        return cls(*place_of(source), sha256(source)[:_DIGITS])

    def equals(self, other: "Origin | None") -> bool:
        """Whether the two results are the same, wherever the input has moved."""
        return other is not None and self[1:] == other[1:]

    def as_comment(self) -> str:
        return " ".join([MARK, *self])

    def as_png_text(self) -> dict[str, str]:
        return {"Software": MARK, "Source": " ".join(self)}


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:_DIGITS]


def place_of(source: Path) -> tuple[str, str]:
    return digest(os.path.realpath(source.parent)), digest(source.name)


def read_origin(path: Path) -> Origin | None:
    """None unless urma predict wrote this file."""
    with suppress(UrmaError, OSError, BadZipFile):
        if path.suffix == ".mp4" and (comment := describe_video(path).comment).startswith(MARK):
            return _parsed(comment.removeprefix(MARK))
        if path.suffix == ".tif" and (tiff := read_tiff(path)) and tiff.description.startswith(MARK):
            return _parsed(tiff.description.removeprefix(MARK))
        if path.suffix == ".npz" and path.is_file():
            with ZipFile(path) as archive:
                if (comment := archive.comment.decode(errors="replace")).startswith(MARK):
                    return _parsed(comment.removeprefix(MARK))
        if path.suffix == ".png" and path.is_file():
            with open_image(path) as image:
                if image.info.get("Software") == MARK:
                    return _parsed(image.info.get("Source", ""))
    return None


def _parsed(text: str) -> Origin:
    return Origin(*text.split()[: len(Origin._fields)])
