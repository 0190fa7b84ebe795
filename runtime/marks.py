"""The mark in every result's metadata, by which urma predict knows its own files and whose they are."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL.PngImagePlugin import PngInfo

from urma.data.images import open_image
from urma.data.video import describe_video
from urma.errors import UrmaError
from urma.system.files import sha256

MARK = "urma predict"
_DIGITS = 16


class Origin(NamedTuple):
    """An input, in digests, so that a result gives no path away. The first release wrote none."""

    folder: str = ""
    name: str = ""
    content: str = ""

    @classmethod
    def of(cls, source: Path) -> "Origin":
        return cls(*place_of(source), sha256(source)[:_DIGITS])

    def is_of(self, source: Path) -> bool:
        """Whether `source` may replace the result: it is that input changed, or that input moved."""
        if not self.content or place_of(source) == self[:2]:
            return True
        return os.access(source, os.R_OK) and self == Origin.of(source)._replace(folder=self.folder)

    def as_comment(self) -> str:
        return " ".join([MARK, *self])

    def as_png_text(self) -> PngInfo:
        text = PngInfo()
        text.add_text("Software", MARK)
        text.add_text("Source", " ".join(self))
        return text


def place_of(source: Path) -> tuple[str, str]:
    folder, name = (
        hashlib.sha256(os.fsencode(part)).hexdigest()[:_DIGITS]
        for part in (os.path.realpath(source.parent), source.name)
    )
    return folder, name


def read_origin(path: Path, suffix: str) -> Origin | None:
    """None unless urma predict wrote this. No suffix stands for a video's folder of frames."""
    with suppress(UrmaError, OSError):
        if suffix == "":
            files = [file for file in path.iterdir() if not file.name.startswith(".")]
            found = {read_origin(file, ".png") if file.name.startswith("frame-") else None for file in files}
            return None if None in found else max(filter(None, found), default=Origin())
        if suffix == ".mp4" and (comment := describe_video(path).comment).startswith(MARK):
            return Origin(*comment.removeprefix(MARK).split()[:3])
        if suffix == ".png" and path.is_file():
            with open_image(path) as image:
                if image.info.get("Software") == MARK:
                    return Origin(*image.info.get("Source", "").split()[:3])
    return None
