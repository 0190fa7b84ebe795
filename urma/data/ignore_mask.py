"""The part of every frame that counts nowhere, such as a bonnet or a timestamp."""

import hashlib
import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from urma.data.classes import IGNORE
from urma.data.images import Labels, Size, open_image, resize_labels
from urma.errors import InputError
from urma.system.files import StrPath, existing_file, write_bytes
from urma.system.progress import log

_HOW = "Paint what is to be ignored white on black, or in one colour on a transparent layer."
_MOST_GREY = 0.1  # of the pixels. Soft edges and JPEG's noise come to far less


@dataclass(frozen=True, eq=False)
class IgnoreMask:
    path: Path
    pixels: NDArray[np.bool_]  # True where ignored

    @property
    def share(self) -> float:
        """In percent."""
        return 100 * float(self.pixels.mean())

    @property
    def digest(self) -> str:
        """Of what is ignored, however the file was saved."""
        return hashlib.sha256(f"{Size.of(self.pixels)}".encode() + self.pixels.tobytes()).hexdigest()

    def at(self, size: Size) -> NDArray[np.bool_]:
        return resize_labels(self.pixels.view(np.uint8), size).astype(bool)

    def part(self, window: tuple[slice, slice], frame: Size) -> "IgnoreMask":
        """For this window of a frame."""
        rows, columns = (
            ((np.arange(span.start, span.stop) + 0.5) * own / side).astype(int)
            for span, own, side in zip(window, self.pixels.shape, frame[::-1], strict=True)
        )
        return IgnoreMask(self.path, self.pixels[np.ix_(rows, columns)])

    def blank(self, labels: Labels) -> Labels:
        return np.where(self.at(Size.of(labels)), np.uint8(IGNORE), labels)

    def check_fits(self, frames: Iterable[Size]) -> None:
        own = Size.of(self.pixels)
        for size in frames:
            if not own.has_shape_of(size, max(0.03, 0.5 / min(*own, *size))):
                raise InputError(
                    f"The mask {self.path} is {own}, but there are frames of {size}. A mask may have any "
                    "size, but needs the frames' aspect ratio. Paint it over one of them, and keep "
                    "cameras of different shapes apart."
                )

    def announce(self) -> None:
        log.info(f"Ignoring {self.share:.1f}% of each frame, as {self.path} marks it")
        if self.share > 50:
            log.warning(f"That is most of the frame. If {self.path} marks what to keep, invert it.")

    def write(self, path: Path) -> None:
        Image.fromarray(self.pixels).save(content := io.BytesIO(), "PNG")
        write_bytes(path, content.getvalue())


def read_mask(given: StrPath) -> IgnoreMask:
    """What is painted is ignored: the bright part, or the opaque part of a layer with one colour."""
    path = existing_file(Path(given), "mask")
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        paint = _paint(image)
    low, high = float(paint.min()), float(paint.max())
    if low == high:
        raise InputError(f"The mask {path} ignores {'all' if high else 'none'} of the frame. {_HOW}")
    middle = (low + high) / 2
    if ((paint > low + 0.15 * (high - low)) & (paint < middle)).mean() > _MOST_GREY:
        raise InputError(f"{path} has many shades, so it looks like a picture and not a mask. {_HOW}")
    return IgnoreMask(path, np.ascontiguousarray(paint >= middle))


def _paint(image: Image.Image) -> NDArray[np.uint8]:
    """How strongly each pixel is painted, on any scale."""
    if image.mode == "F" or image.mode.startswith("I"):
        return np.nan_to_num(np.asarray(image))
    layers = np.asarray(image.convert("RGBA"))
    brightness, alpha = layers[..., :3].max(2), layers[..., 3]
    opaque = alpha > alpha.max() / 2
    if opaque.all():
        return brightness
    if opaque.any() and np.ptp(brightness[opaque]) > 127:  # black and white, with a part left clear
        return brightness * opaque
    return alpha
