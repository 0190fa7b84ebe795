"""Values that are wider than a byte, from a file that Pillow has opened."""

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps

_DEEP_COLOUR = re.compile(r"(RGBA?|LA);16[BLN]")
_PNG_HEADER = 8


def is_deep(image: Image.Image) -> bool:
    """Asked before the image is decoded."""
    return image.mode == "F" or image.mode.startswith("I") or bool(_DEEP_COLOUR.fullmatch(_raw_mode(image)))


def deep_values(image: Image.Image, path: Path) -> NDArray[Any]:
    """Upright, H×W×C. Of 16-bit colour Pillow keeps the high bytes, so the file is decoded again."""
    mode = _raw_mode(image)
    if mode == "LA;16B":  # its four bytes are taken for four channels
        return _decoded(image, "RGBA").view(">u2").astype(np.uint16)
    if not _DEEP_COLOUR.fullmatch(mode):
        return np.atleast_3d(_decoded(image))
    is_little = mode[-1] == "L" or (mode[-1] == "N" and sys.byteorder == "little")
    with Image.open(path) as again:
        low = _decoded(again, mode[:-1] + ("B" if is_little else "L"))
    return _decoded(image).astype(np.uint16) << 8 | low


def png_bits(path: Path, values: NDArray[Any]) -> int | None:
    """The depth that an sBIT chunk implies. The standard shifts values up, and some cameras do not."""
    with path.open("rb") as file:
        file.seek(_PNG_HEADER)
        while (chunk := file.read(8))[4:] not in (b"", b"IDAT", b"sBIT"):
            file.seek(int.from_bytes(chunk[:4], "big") + 4, 1)
        bits = int.from_bytes(file.read(1), "big") if chunk[4:] == b"sBIT" else 0
    if not 8 <= bits < 16:
        return None
    if int(values.max()) >> bits:
        return 16
    return bits if (values % 2 ** (16 - bits)).any() else None  # or else it may be a dark, shifted frame


def _raw_mode(image: Image.Image) -> str:
    arguments = tiles[0][3] if (tiles := getattr(image, "tile", None)) else ""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _decoded(image: Any, raw_mode: str | None = None) -> NDArray[Any]:
    if raw_mode:
        image.tile = [
            ImageFile._Tile(
                codec, box, offset, (raw_mode, *given[1:]) if isinstance(given, tuple) else raw_mode
            )
            for codec, box, offset, given in image.tile
        ]
    ImageOps.exif_transpose(image, in_place=True)
    return np.array(image)
