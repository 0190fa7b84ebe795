"""Writing 8-bit PNG files quickly.

Pillow tries several filters on every row, which for a mask takes longer than a small network does. Here each
row is stored as its difference from the row above, and a mask then is little but runs of zeros.
"""

import struct
import zlib
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _RGB = 0, 2
_UP = 2  # the filter


def encode_png(pixels: NDArray[np.uint8], text: Mapping[str, str]) -> bytes:
    """H×W grey or H×W×3 RGB pixels, with ASCII text in the header."""
    height, width = pixels.shape[:2]
    rows = pixels.reshape(height, -1)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    deflate = zlib.compressobj(1, strategy=zlib.Z_RLE)
    chunks = [
        (b"IHDR", struct.pack(">IIBBBBB", width, height, 8, _GREY if pixels.ndim == 2 else _RGB, 0, 0, 0)),
        *((b"tEXt", f"{key}\0{value}".encode("ascii")) for key, value in text.items()),
        (b"IDAT", deflate.compress(filtered.data) + deflate.flush()),
        (b"IEND", b""),
    ]
    return _SIGNATURE + b"".join(
        struct.pack(">I4s", len(body), tag) + body + struct.pack(">I", zlib.crc32(body, zlib.crc32(tag)))
        for tag, body in chunks
    )
