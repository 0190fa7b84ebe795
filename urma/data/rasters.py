"""TIFFs through GDAL, a window at a time: those that are very large, lie on a map, or have many bands."""

import errno
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.data.pixels import MAX_CHANNELS, Frame, PixelFormat, depth_of, scaled
from urma.data.tiff import read_tiff
from urma.errors import InputError, first_line, require

Window = tuple[slice, slice]  # rows and columns

MAX_SIDE = 200_000
_CACHE_BYTES = 128 * 2**20  # GDAL would take a twentieth of the machine's memory
_MAX_BLOCK_BYTES = 256 * 2**20
_SAMPLES, _SAMPLE_SIDE = 8, 256  # windows along each side, that tell a large file's range


@contextmanager
def open_raster(path: Path, mode: str = "r", driver: str = "GTiff", **profile: Any) -> Iterator[Any]:
    """rasterio's data set. The driver is named, so that no file can lead GDAL to others or to a server."""
    require("geo", f"A TIFF such as {path}", "rasterio")
    import rasterio

    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
        with _reading(path):
            dataset = rasterio.open(path.absolute(), mode, driver=driver, **profile)
        with dataset:
            _check_sizes(path, dataset)
            yield dataset


def read_window(dataset: Any, window: Window) -> NDArray[Any]:
    """H×W×C values, as they are stored."""
    spans = tuple(part.indices(side)[:2] for part, side in zip(window, dataset.shape, strict=True))
    with _reading(dataset.name):
        return np.ascontiguousarray(np.moveaxis(dataset.read(window=spans), 0, 2))


def without_no_data(dataset: Any, values: NDArray[Any]) -> NDArray[Any]:
    """Black where a value wider than a byte is the file's mark for 'no data', such as -9999 or 65535."""
    if dataset.nodata and values.dtype != np.uint8:
        values[values == dataset.nodata] = 0
    return values


class Raster:
    """A frame that stays on the disk. It is sliced by rows and columns, as an array is."""

    def __init__(self, dataset: Any, path: Path, pixels: PixelFormat) -> None:
        self._dataset, self._path, self._pixels = dataset, path, pixels
        self.shape, self.place = (*dataset.shape, pixels.channels), _placement(dataset)

    def __getitem__(self, window: Window) -> Frame:
        values = self._values(window)
        if values.dtype.kind != "f":
            depth_of(values, self.bits, self._path)  # the sample may have missed the brightest
        return self._pixels.fitted(scaled(values, self.bits), self._path)

    @cached_property
    def bits(self) -> int:
        """One depth for the whole file, from windows all over it."""
        if self._dataset.dtypes[0] == "uint8":
            return 8
        tiff = read_tiff(self._path)
        return depth_of(self.sample(), (tiff and tiff.stated_bits) or self._pixels.bits, self._path)

    def sample(self) -> NDArray[Any]:
        """Stored values, as a mosaic of a few windows."""
        rows, columns = (
            [slice(at, at + _SAMPLE_SIDE) for at in range(0, side, max(_SAMPLE_SIDE, side // _SAMPLES))]
            for side in self.shape[:2]
        )
        return np.vstack([np.hstack([self._values((row, column)) for column in columns]) for row in rows])

    def _values(self, window: Window) -> NDArray[Any]:
        values = read_window(self._dataset, window)
        return (
            without_no_data(self._dataset, values) if self._palette is None else self._palette[values[..., 0]]
        )

    @cached_property
    def _palette(self) -> NDArray[np.uint8] | None:
        """Of a scanned map, whose one band numbers colours."""
        if self._dataset.colorinterp[0].name != "palette":
            return None
        return np.array([colour[:3] for colour in self._dataset.colormap(1).values()], np.uint8)


@contextmanager
def raster_frame(path: Path, pixels: PixelFormat) -> Iterator[Raster]:
    with open_raster(path) as dataset:
        yield Raster(dataset, path, pixels)


def _placement(dataset: Any) -> dict[str, Any]:
    """What puts another file of the same size at the same place on the map."""
    points, system = dataset.gcps
    place = (
        {"gcps": points, "crs": system} if points else {"crs": dataset.crs, "transform": dataset.transform}
    )
    return {"height": dataset.height, "width": dataset.width, "rpcs": dataset.rpcs, **place}


def new_raster(path: Path, place: dict[str, Any], like: NDArray[Any]) -> AbstractContextManager[Any]:
    """A tiled, compressed TIFF with the channels and type of this H×W×C array."""
    layout: dict[str, Any] = {"tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"}
    return open_raster(path, "w", count=like.shape[2], dtype=like.dtype, **layout, **place)


def write_window(dataset: Any, window: Window, values: NDArray[Any]) -> None:
    from rasterio.errors import RasterioError

    try:
        dataset.write(np.moveaxis(values, 2, 0), window=tuple((part.start, part.stop) for part in window))
    except RasterioError as error:
        raise OSError(errno.EIO, first_line(error.__cause__ or error), dataset.name) from None


def check_whole(path: Path) -> None:
    """GDAL writes its last blocks as the file is closed, and a disk that is full by then raises nothing."""
    with suppress(InputError), open_raster(path) as dataset:
        length = path.stat().st_size
        spans = (
            [
                int(dataset.get_tag_item(f"BLOCK_{what}_{x}_{y}", "TIFF", 1) or 0)
                for what in ("OFFSET", "SIZE")
            ]
            for (y, x), _ in dataset.block_windows(1)
        )
        if all(size and offset + size <= length for offset, size in spans):
            return
    raise OSError(errno.EIO, "It was cut short, as on a full disk", str(path))


@contextmanager
def _reading(path: object) -> Iterator[None]:
    from rasterio.errors import RasterioError

    try:
        yield
    except RasterioError as error:
        raise InputError(
            f"{path} cannot be read ({first_line(error.__cause__ or error)}). Replace or remove it."
        ) from None


def _check_sizes(path: Path, dataset: Any) -> None:
    if max(dataset.shape) > MAX_SIDE or dataset.count > MAX_CHANNELS or "complex" in dataset.dtypes[0]:
        raise InputError(
            f"{path} is {dataset.width}x{dataset.height}, with {dataset.count} bands of {dataset.dtypes[0]}. "
            f"urma takes sides of up to {MAX_SIDE:,} pixels, and up to {MAX_CHANNELS} bands of real numbers."
        )
    rows, columns = dataset.block_shapes[0]
    if rows * columns * dataset.count * np.dtype(dataset.dtypes[0]).itemsize > _MAX_BLOCK_BYTES:
        raise InputError(
            f"{path} is stored in blocks of {columns}x{rows}, so it cannot be read in windows. "
            "Save it in tiles, as gdal_translate -co TILED=YES does."
        )
