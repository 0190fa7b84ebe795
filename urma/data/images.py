"""Frames: reading them upright, writing them, and the two resizes that every stage shares."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from urma.data import rasters, resample
from urma.data.deep_images import deep_values, is_deep, png_bits
from urma.data.pixels import RGB8, PixelFormat, ReadingError, likely_bits, rgb_view, scaled
from urma.data.pixels import Frame as Frame
from urma.data.tiff import Tiff, read_tiff
from urma.errors import InputError, UsageError
from urma.system.files import replacing

Labels = NDArray[np.uint8]  # H×W, class indices

MAX_PIXELS = 64_000_000
MAX_IMAGE_BYTES = 512 * 2**20  # enough for that many pixels in uncompressed 16-bit RGBA
MIN_SIDE, MAX_SIDE = 16, 8192
_OWN_FRAME = "urma frame"  # describes a TIFF whose pages are a frame's channels
_MODES = {1: "L", 3: "RGB"}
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
    too_large = InputError(
        f"{path} has over {MAX_PIXELS // 10**6} million pixels. Make it smaller, or use a TIFF and --tile."
    )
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


def read_frame(path: Path, pixels: PixelFormat = RGB8) -> Frame:
    """As a network of this format takes it."""
    stored = read_values(path, pixels.channels)
    return pixels.of(stored.values, path, stored.bits)


def read_view(path: Path, bits: int | None = None) -> NDArray[np.uint8]:
    """8-bit RGB, to look at or compare, and never for a network: a depth that is not known is guessed."""
    values, stated = read_values(path)
    if values.dtype != np.uint8 and not (stated or bits):
        high = np.nanmax(values)
        bits = 1 if values.dtype.kind == "f" and not high > 2 else likely_bits(high)
    return rgb_view(scaled(values, stated or bits or 8))


class Values(NamedTuple):
    values: NDArray[Any]  # H×W×C
    bits: int | None = None  # where the file states them


def read_values(path: Path, channels: int = 3) -> Values:
    """What the file stores, for a network of so many channels."""
    tiff = read_tiff(path)
    if is_large(tiff):
        raise ReadingError(
            f"{path} has over {MAX_PIXELS // 10**6} million pixels, so it can only be read in tiles, at its "
            "own scale. Pass --tile WxH and no --size, or make it smaller."
        )
    if tiff and tiff.description == _OWN_FRAME:
        with open_image(path) as image:
            return Values(np.dstack([np.array(page) for page in ImageSequence.Iterator(image)]), 1)
    if tiff and channels not in tiff.pillow_channels:
        with rasters.open_raster(path) as dataset:
            whole = rasters.read_window(dataset, (slice(None), slice(None)))
            return Values(rasters.without_no_data(dataset, whole), tiff.stated_bits)
    with open_image(path) as image:
        if not is_deep(image):
            return Values(_bytes(image, channels))
        values = deep_values(image, path)
        if tiff and tiff.no_data:
            values[values == tiff.no_data] = 0
        return Values(values, png_bits(path, values) if image.format == "PNG" else tiff and tiff.stated_bits)


def is_large(tiff: Tiff | None) -> bool:
    """Whether it is too large to read whole."""
    return tiff is not None and tiff.width * tiff.height * max(4, tiff.channels) > 4 * MAX_PIXELS


def _bytes(image: Image.Image, channels: int) -> NDArray[np.uint8]:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "P":
        image = image.convert("RGBA")
    mode = _MODES.get(channels, image.mode if image.mode in ("L", "LA", "RGBA") else "RGB")
    return np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))


def write_image(path: Path, pixels: NDArray[np.uint8]) -> None:
    with replacing(path) as draft:
        Image.fromarray(pixels).save(draft, compress_level=1)


def write_frame(path: Path, frame: Frame) -> Path:
    """So that `read_frame` gives it back exactly. What `path` cannot hold goes to a .tif of that name."""
    if frame.dtype == np.uint8 and frame.shape[2] in _MODES:
        write_image(path, frame[..., 0] if frame.shape[2] == 1 else frame)
        return path
    first, *others = map(Image.fromarray, np.moveaxis(frame, 2, 0))
    with replacing(path := path.with_suffix(".tif")) as draft:
        first.save(draft, "TIFF", save_all=True, append_images=others, description=_OWN_FRAME)
    return path


def read_written(path: Path) -> Frame:
    """What `write_frame` was given, with this path."""
    if (other := path.with_suffix(".tif")).is_file():
        return read_values(other).values
    with open_image(path) as image:
        return np.atleast_3d(np.array(image))


def resize_frame(frame: Frame, size: Size, resize: str = "bilinear") -> Frame:
    if Size.of(frame) == size:
        return frame
    if frame.ndim == 3 and resample.suits(frame, *size):
        return resample.resample(frame, *size, resize)
    if frame.ndim == 3 and (frame.dtype != np.uint8 or frame.shape[2] != 3):  # Pillow would heed an alpha
        return np.dstack([resize_frame(plane, size, resize) for plane in np.moveaxis(frame, 2, 0)])
    return np.array(Image.fromarray(frame).resize(size, RESIZES[resize]))


def resize_labels(labels: Labels, size: Size) -> Labels:
    if Size.of(labels) == size:
        return labels
    if labels.ndim == 2 and resample.suits(labels, *size):
        return resample.nearest(labels, *size)
    return np.array(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))
