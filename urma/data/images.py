"""Frames: reading them as upright 8-bit RGB, and the two resizes that every stage shares."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from urma.data import resample
from urma.errors import InputError, UsageError
from urma.system.files import replacing

Frame = NDArray[np.uint8]  # H×W×3, RGB
Labels = NDArray[np.uint8]  # H×W, class indices

MAX_PIXELS = 64_000_000
MAX_IMAGE_BYTES = 512 * 2**20  # enough for that many pixels in uncompressed 16-bit RGBA
MIN_SIDE, MAX_SIDE = 16, 8192
RESIZES = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    @classmethod
    def of(cls, image: NDArray[np.generic]) -> "Size":
        return cls(image.shape[1], image.shape[0])

    def has_shape_of(self, other: "Size", tolerance: float) -> bool:
        """Whether the aspect ratios differ by at most this fraction."""
        return abs(self.width * other.height / (self.height * other.width) - 1) <= tolerance


SizeLike = str | tuple[int, int]


def parse_size(size: SizeLike) -> Size:
    """A working size from 'WxH' or (width, height)."""
    text = size if isinstance(size, str) else "x".join(map(str, size))
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX×]\s*(\d{1,9})\s*", text)
    if not match:
        raise UsageError(f"'{text}' is not a size. Write the width, then the height, as in 1024x512.")
    parsed = Size(int(match[1]), int(match[2]))
    if min(parsed) < MIN_SIDE or max(parsed) > MAX_SIDE:
        raise UsageError(f"The size {parsed} is out of range. Keep each side from {MIN_SIDE} to {MAX_SIDE}.")
    return parsed


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """The image, not yet decoded. A failure to decode it inside the block names the file too."""
    too_large = InputError(f"{path} has over {MAX_PIXELS // 10**6} million pixels. Make it smaller.")
    try:
        if path.stat().st_size > MAX_IMAGE_BYTES:
            raise InputError(f"{path} is over {MAX_IMAGE_BYTES // 2**20} MB. Make it smaller.")
        if not path.is_file():  # a pipe would never end
            raise InputError(f"{path} is not an ordinary file. Replace or remove it.")
        # No catch_warnings here: it would make Python repeat every other warning after each frame.
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError(f"{path} is empty or is not an image. Replace or remove it.") from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Replace or remove it.") from None


def read_frame(path: Path) -> Frame:
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "F":
            raise InputError(
                f"{path} holds floating-point values of no known range. Save it with 8 or 16 bits."
            )
        if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip and not scale
            image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
        if image.mode == "P":
            image = image.convert("RGBA")
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def write_image(path: Path, pixels: NDArray[np.uint8]) -> None:
    with replacing(path) as draft:
        Image.fromarray(pixels).save(draft, compress_level=1)


def resize_frame(frame: Frame, size: Size, resize: str = "bilinear") -> Frame:
    if Size.of(frame) == size:
        return frame
    if frame.ndim == 3 and resample.suits(frame, *size):
        return resample.resample(frame, *size, resize)
    return np.array(Image.fromarray(frame).resize(size, RESIZES[resize]))


def resize_labels(labels: Labels, size: Size) -> Labels:
    if Size.of(labels) == size:
        return labels
    if labels.ndim == 2 and resample.suits(labels, *size):
        return resample.nearest(labels, *size)
    return np.array(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))
