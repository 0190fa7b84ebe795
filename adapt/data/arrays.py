"""Frames in memory take the same way into a `FrameStore` as files do."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from urma.adapt.data.decoding import Decoder
from urma.adapt.data.files import FrameFiles
from urma.data.arrays import Arrays
from urma.data.images import Frame
from urma.data.pixels import RGB8, PixelFormat

T = TypeVar("T")


def decoder_of(files: FrameFiles, video_rate: float, pixels: PixelFormat = RGB8) -> Decoder:
    return _ArrayDecoder(files.arrays, pixels) if files.arrays else Decoder(files.paths, video_rate, pixels)


class _ArrayDecoder(Decoder):
    """Its paths are only the frames' names."""

    def __init__(self, arrays: Arrays, pixels: PixelFormat) -> None:
        super().__init__([Path(arrays.name(number)) for number in range(len(arrays))], pixels=pixels)
        self._arrays = arrays

    def _read(self, path: Path) -> Frame:
        return self._arrays.read(int(path.stem), self.pixels)

    def _hash(self, path: Path) -> str:
        return self._arrays.digests[int(path.stem)]

    def _each(self, load: Callable[[Path], T], paths: Sequence[Path]) -> Iterator[T]:
        """In the caller's thread, since a Dataset need not be safe in several."""
        return map(load, paths)
