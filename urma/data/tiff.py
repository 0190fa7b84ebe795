"""What a TIFF's tags say: its size, its depth, whether it lies on a map, and which library can read it."""

import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL import TiffImagePlugin
from PIL.ExifTags import Base

SUFFIXES = ".tif", ".tiff"
_ON_A_MAP = 33550, 33922, 34264, 50844  # pixel scale, tie points, transformation, and a satellite's RPCs
_NO_DATA = 42113
_WORLD_FILES = ".tfw", ".TFW", ".tifw", ".wld"
_BIG, _RGB, _ALPHA = 43, 2, 2
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3


class Tiff(NamedTuple):
    width: int
    height: int
    channels: int
    bits: int  # that each value is stored in
    stated_bits: int | None  # that the values fill, where the file says that those are fewer
    no_data: float
    description: str
    georeferenced: bool
    pillow_channels: tuple[int, ...]  # the networks for which Pillow reads all that is needed


def read_tiff(path: Path) -> Tiff | None:
    """None for another kind of file, and for a broken one, whose fault its reader will name."""
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return None
    with (
        suppress(OSError, SyntaxError, ValueError, LookupError, TypeError, struct.error),
        path.open("rb") as file,
    ):
        header = file.read(16)
        tags = TiffImagePlugin.ImageFileDirectory_v2(header if header[2] == _BIG else header[:8])
        file.seek(tags.next)
        tags.load(file)
        channels, bits = _first(tags, Base.SamplesPerPixel), _first(tags, Base.BitsPerSample)
        return Tiff(
            int(tags[Base.ImageWidth]),
            int(tags[Base.ImageLength]),
            channels,
            bits,
            _stated_bits(bits, _first(tags, Base.MaxSampleValue)),
            float(tags.get(_NO_DATA) or 0),
            str(tags.get(Base.ImageDescription, "")),
            any(tag in tags for tag in _ON_A_MAP) or any(path.with_suffix(s).is_file() for s in _WORLD_FILES),
            _pillow_channels(tags, channels, bits),
        )
    return None


def _first(tags: Any, tag: int) -> int:
    value = tags.get(tag, 1)
    return int(value[0] if isinstance(value, tuple) else value)


def _stated_bits(stored: int, most: int) -> int | None:
    """Some programs write the image's own brightest value as the most, and some always write 65535."""
    if 8 < stored < 16:
        return stored
    return next((bits for bits in range(9, 16) if most == 2**bits - 1), None)


def _pillow_channels(tags: Any, channels: int, bits: int) -> tuple[int, ...]:
    kind, colours = _first(tags, Base.SampleFormat), _first(tags, Base.PhotometricInterpretation)
    is_unsigned = kind == _UNSIGNED
    has_alpha = _first(tags, Base.ExtraSamples) == _ALPHA
    if channels == 1:
        is_wide = tags.prefix == b"II" and (kind, bits) in (
            (_UNSIGNED, 12),
            (_SIGNED, 16),
            (_SIGNED, 32),
            (_FLOAT, 32),
        )
        return (1, 3) if is_wide or (is_unsigned and bits in (1, 2, 4, 8, 16)) else ()
    if is_unsigned and bits == 8 and channels <= 4 and (colours >= _RGB or (channels == 2 and has_alpha)):
        return (1, 3, channels) if has_alpha else (1, 3)
    is_interleaved = _first(tags, Base.PlanarConfiguration) == 1
    return (1, 3) if is_unsigned and (bits, channels, colours) == (16, 3, _RGB) and is_interleaved else ()
