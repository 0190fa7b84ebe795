"""The channels and depth of a run's frames."""

from collections.abc import Sequence
from pathlib import Path

from urma.data.arrays import Arrays
from urma.data.deep_images import is_deep
from urma.data.folders import is_video, spread
from urma.data.images import is_large, open_image, read_values
from urma.data.pixels import FLOATS, PixelFormat, ReadingError, depth_of
from urma.data.rasters import raster_frame
from urma.data.tiff import read_tiff
from urma.errors import InputError

_GLANCES = 64  # files whose headers are read


def format_of(frames: Sequence[Path] | Arrays, channels: int, bits: int | None) -> PixelFormat:
    """Floats where the files hold more than bytes, with the depth that is given, or else with theirs."""
    given = PixelFormat(channels, bits=bits)
    if isinstance(frames, Arrays):
        return frames.format_for(given)
    for path in spread([path for path in frames if not is_video(path)], _GLANCES):
        try:
            if _is_deep(path):
                found = _depth(path, given)
                return PixelFormat(channels, FLOATS, bits or (found if found > 1 else None))
        except ReadingError:
            raise
        except InputError:  # which decoding reports
            continue
    return given


def _is_deep(path: Path) -> bool:
    if tiff := read_tiff(path):
        return tiff.bits > 8
    with open_image(path) as image:
        return is_deep(image)


def _depth(path: Path, given: PixelFormat) -> int:
    if is_large(read_tiff(path)):
        with raster_frame(path, given) as raster:
            return raster.bits
    values, stated = read_values(path, given.channels)
    return depth_of(values, stated or given.bits, path)
