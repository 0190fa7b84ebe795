"""The values that a label file stores, before any class is given to them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from urma.data import cityscapes
from urma.data.classes import Colour
from urma.data.images import open_image
from urma.errors import InputError

_FORMS = {"1": "black and white", "L": "grey", "LA": "grey", "P": "palette", "PA": "palette"}
_TELLING = ("road", "sidewalk", "building", "vegetation", "sky", "car")


class Stored(NamedTuple):
    pixels: NDArray[np.integer]  # H×W ids, or H×W×3 bytes
    form: str
    promises: str = "auto"  # the label format that the file itself points to
    clear: NDArray[np.bool_] | None = None  # where it is transparent
    palette: Sequence[int] = ()


def read_stored(path: Path) -> Stored:
    with open_image(path) as image:
        if _is_lossy(image, path):
            kind = "a JPEG" if image.format in ("JPEG", "MPO") else f"a lossy {image.format}"
            raise InputError(f"{path} is {kind}, and lossy labels cannot be scored. Use the original PNG.")
        tiles = getattr(image, "tile", ())
        deep = image.mode.startswith("RGB") and any(";16" in str(tile[3]) for tile in tiles)
        mode, pixels = image.mode, _pixels(image)
        if deep:
            return _deep(pixels, path)
        palette = (image.getpalette() or []) if mode in ("P", "PA") else []
        if _is_cityscapes_palette(palette):
            return Stored(pixels, "palette", "cityscapes-ids")
        pixels, clear = _without_clear(image, pixels)
    if pixels.dtype.kind == "f":
        if not (np.abs(pixels) < 2**24).all() or (pixels % 1).any():
            raise InputError(f"{path} holds fractions, so it is no label. Save class ids as a grey PNG.")
        pixels = pixels.astype(np.int32)
    form = "RGB" if pixels.ndim == 3 else _FORMS.get(mode, f"{8 * pixels.itemsize}-bit grey")
    return Stored(pixels, form, "auto", clear, palette)


def tally(values: NDArray[np.integer]) -> dict[int, int]:
    """How often each value occurs, in rising order of value."""
    if values.dtype == np.uint8:
        counts = Image.fromarray(np.atleast_2d(values)).histogram()
        return {value: count for value, count in enumerate(counts) if count}
    found, often = np.unique(values, return_counts=True)
    return dict(zip(found.tolist(), often.tolist(), strict=True))


def packed(rgb: NDArray[np.integer]) -> NDArray[np.int32]:
    """Each colour as one number."""
    colours = rgb[..., 0].astype(np.int32)
    for channel in 1, 2:
        colours <<= 8
        colours |= rgb[..., channel]
    return colours


def unpacked(colour: int) -> Colour:
    return colour >> 16, colour >> 8 & 255, colour & 255


def _pixels(image: Image.Image) -> NDArray[np.integer]:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in ("LA", "PA"):
        return np.asarray(image)[..., 0]
    if len(image.getbands()) > 1:
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return np.asarray(image.convert("L") if image.mode == "1" else image)


def _without_clear(
    image: Image.Image, pixels: NDArray[np.integer]
) -> tuple[NDArray[np.integer], NDArray[np.bool_] | None]:
    """Whatever lies under transparency must not count as a class. Some programs leave all of alpha at 0."""
    if "A" not in image.getbands():
        return pixels, None
    clear = np.asarray(image.getchannel("A")) == 0
    if not clear.any() or (clear.all() and (pixels != pixels[0, 0]).any()):
        return pixels, None
    pixels = pixels.copy()
    pixels[clear] = 0 if clear.all() else pixels[~clear][0]
    return pixels, clear


def _deep(high: NDArray[np.integer], path: Path) -> Stored:
    """16-bit RGB, of which Pillow keeps the `high` bytes. Told the opposite byte order, it keeps the low."""
    with open_image(path) as image:
        tiles = list(getattr(image, "tile", ()))
        if image.format != "PNG" or tiles[0][3] not in ("RGB;16B", "RGBA;16B"):
            if not high[..., 0].any():
                raise InputError(f"{path} holds ids in several 16-bit channels. Save them as a grey PNG.")
            return Stored(high, "16-bit RGB")
        image.tile = [(*tile[:3], tile[3][:-1] + "L") for tile in tiles]  # type: ignore[attr-defined]
        low = _pixels(image)
    if np.array_equal(low, high) or not low.any():  # 8-bit values, scaled up
        return Stored(high, "16-bit RGB")
    values = high.astype(np.uint16) << 8 | low
    if (values == values[..., :1]).all():
        return Stored(values[..., 0], "16-bit RGB")
    if high[..., 0].any():
        return Stored(high, "16-bit RGB")
    return Stored(low[..., 0], "16-bit RGB", "synthia-ids")  # green holds instances


def _is_lossy(image: Image.Image, path: Path) -> bool:
    if image.format == "WEBP":
        with path.open("rb") as file:
            file.seek(12)
            while (chunk := file.read(8)) and not chunk.startswith((b"VP8 ", b"VP8L")):
                size = int.from_bytes(chunk[4:], "little")
                file.seek(size + size % 2, 1)
        return chunk.startswith(b"VP8 ")
    return image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))


def _is_cityscapes_palette(palette: list[int]) -> bool:
    """Whether Cityscapes' colours stand at its label ids, as in GTA5's labels."""
    known = (cityscapes.CLASSES[name] for name in _TELLING)
    return all(tuple(palette[3 * value : 3 * value + 3]) == colour for value, colour in known)
