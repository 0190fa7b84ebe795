"""TIFFs that are too large to read whole, set down as files of an ordinary size, with their labels."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from urma.data.images import Size, write_frame
from urma.data.orientation import upright_size
from urma.data.pairs import PLAIN_MASKS, Pair
from urma.data.pixels import PixelFormat
from urma.data.rasters import Window, open_raster, raster_frame, read_window
from urma.data.tiff import SUFFIXES
from urma.errors import InputError

PIXELS = 2048**2  # in a piece of up to four channels


def piece_windows(path: Path, channels: int) -> list[Window]:
    """They are as equal as can be, and do not overlap."""
    side, size = math.isqrt(PIXELS * 4 // max(4, channels)), upright_size(path)
    columns, rows = (np.linspace(0, each, -(-each // side) + 1, dtype=int).tolist() for each in size)
    return [(slice(*row), slice(*column)) for row in pairwise(rows) for column in pairwise(columns)]


def frame_pieces(path: Path, windows: list[Window], pixels: PixelFormat, folder: Path) -> Iterator[Path]:
    with raster_frame(path, pixels) as raster:
        for window in windows:
            yield write_frame(folder / f"{_name(path, window)}.tiff", raster[window])


def label_pieces(pair: Pair, windows: list[Window], folder: Path) -> Iterator[Path]:
    is_tiff, size = pair.label.suffix.lower() in SUFFIXES, upright_size(pair.image)
    way_out = f"A frame as large as {pair.image} needs a TIFF or a PNG of its own size, {size}, as its label."
    if pair.form != PLAIN_MASKS or not (is_tiff or pair.label.suffix.lower() == ".png"):
        raise InputError(f"{pair.label} cannot be read in windows. {way_out}")
    with open_raster(pair.label, driver="GTiff" if is_tiff else "PNG") as dataset:
        if (found := Size(dataset.width, dataset.height)) != size or dataset.count > 4:
            raise InputError(f"{pair.label} is {found}, with {dataset.count} bands. {way_out}")
        folder.mkdir(parents=True, exist_ok=True)
        for window in windows:
            path = folder / f"{_name(pair.label, window)}.tiff"
            _image(read_window(dataset, window), pair.label).save(path, compression="packbits")
            yield path


def middle_piece(pair: Pair, folder: Path) -> Pair:
    """A piece of the label, beside a blank frame."""
    windows = piece_windows(pair.image, 3)
    [label] = label_pieces(pair, [middle := windows[len(windows) // 2]], folder)
    blank = np.zeros((*(part.stop - part.start for part in middle), 1), np.uint8)
    return replace(pair, image=write_frame(folder / "blank.png", blank), label=label, peers=None)


def _image(values: Any, path: Path) -> Image.Image:
    if values.dtype == np.uint8:
        return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    if values.shape[2] > 1:
        raise InputError(f"{path} holds several bands of {values.dtype}. Save its class ids as one band.")
    return Image.fromarray(values[..., 0].astype(np.float32))


def _name(path: Path, window: Window) -> str:
    return f"{path.stem}-x{window[1].start}-y{window[0].start}"
