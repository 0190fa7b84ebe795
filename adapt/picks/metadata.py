"""Copies of frames for other people: the same pixels, upright, with no word of place, device or owner."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from urma.data.images import Frame, read_frame, write_image
from urma.errors import InputError
from urma.system.files import replacing, write_bytes

_PNG, _JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"
_PIXEL_CHUNKS = b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # the others may occur inside a scan
_START_OF_SCAN, _END, _COMMENT, _APPLICATIONS = 0xDA, 0xD9, 0xFE, range(0xE0, 0xF0)
# Two application segments say how the colours are coded. At these lengths they hold nothing else.
_COLOUR_SEGMENTS = b"\xff\xe0\x00\x10JFIF", b"\xff\xee\x00\x0eAdobe"
_LOSSLESS = ".png", ".bmp", ".tif", ".tiff", ".webp"


def write_bare(target: Path, frame: Frame, source: Path) -> Path:
    """Where it was written. A JPEG that has to be turned becomes a PNG, as a new JPEG would differ."""
    if bare := _without_metadata(source.read_bytes()):
        write_bytes(target, bare)
        with suppress(InputError):
            if np.array_equal(read_frame(target), frame):
                return target
        target.unlink()
    if target.suffix.lower() not in _LOSSLESS:
        write_image(target := target.with_suffix(".png"), frame)
        return target
    with replacing(target) as draft:
        Image.fromarray(frame).save(draft, lossless=True)
    return target


def _without_metadata(content: bytes) -> bytes | None:
    """Only what is known to hold pixels is kept. That drops thumbnails too, and a video after the picture."""
    if content.startswith(_PNG):
        return _PNG + b"".join(_png_chunks(content))
    return _JPEG + b"".join(_jpeg_segments(content)) if content.startswith(_JPEG) else None


def _png_chunks(content: bytes) -> Iterator[bytes]:
    start, kind = len(_PNG), b""
    while start < len(content) and kind != b"IEND":
        end = start + 12 + int.from_bytes(content[start : start + 4], "big")
        if (kind := content[start + 4 : start + 8]) in _PIXEL_CHUNKS:
            yield content[start:end]
        start = end


def _jpeg_segments(content: bytes) -> Iterator[bytes]:
    end = len(_JPEG)
    while (marker := _MARKER.search(content, end)) and (kind := marker[0][1]) != _END:
        start = marker.start()
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4], "big")
        if kind == _START_OF_SCAN:
            end = after.start() if (after := _MARKER.search(content, end)) else len(content)
        if kind not in (_COMMENT, *_APPLICATIONS) or content.startswith(_COLOUR_SEGMENTS, start):
            yield content[start:end]
    yield bytes((0xFF, _END))
