"""How a bench reads its frames: in one format for every entrant, and very large TIFFs in pieces."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from urma.benchmarks.entrants import Entrant
from urma.data.folders import spread
from urma.data.ignore_mask import IgnoreMask
from urma.data.images import is_large
from urma.data.orientation import upright_size
from urma.data.pairs import Pair, with_peers
from urma.data.pieces import frame_pieces, label_pieces, piece_windows
from urma.data.pixels import BYTES, FLOATS, PixelFormat
from urma.data.rasters import Window
from urma.data.tiff import read_tiff
from urma.errors import UsageError, listing
from urma.system.progress import track
from urma.system.scratch import scratch_folder

_SAMPLED_PIECES = 4  # of a large frame that has no labels


@dataclass(frozen=True)
class Reading:
    pixels: PixelFormat
    scratch: Callable[[], Path] | None = (
        None  # for pieces, where every entrant tiles frames at their own scale
    )
    _folders: set[Path] = field(default_factory=set)

    def is_cut(self, path: Path) -> bool:
        return bool(self.scratch) and is_large(read_tiff(path))

    def is_piece(self, path: Path) -> bool:
        return path.parent in self._folders

    def pairs(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Every pixel of a large frame is in one piece."""
        pairs = [replace(pair, pixels=self.pixels) for pair in pairs]
        pieces = [piece for pair in pairs if self.is_cut(pair.image) for piece in self._pieces(pair)]
        return [pair for pair in pairs if not self.is_cut(pair.image)] + with_peers(pieces)

    def frames(
        self, paths: Sequence[Path], mask: IgnoreMask | None
    ) -> tuple[list[Path], dict[Path, IgnoreMask]]:
        """With a few pieces in place of a large frame, and those pieces' parts of the mask."""
        frames, masks = [], dict[Path, IgnoreMask]()
        for path in paths:
            if not self.is_cut(path):
                frames.append(path)
                continue
            windows = spread(piece_windows(path, self.pixels.channels), _SAMPLED_PIECES)
            for window, piece in zip(windows, self._cut(path, windows), strict=True):
                frames.append(piece)
                masks |= {piece: mask.part(window, upright_size(path))} if mask else {}
        return frames, masks

    def _pieces(self, pair: Pair) -> list[Pair]:
        windows, size = piece_windows(pair.image, self.pixels.channels), upright_size(pair.image)
        if pair.mask:
            pair.mask.check_fits([size])
        labels = list(label_pieces(pair, windows, self._new_folder()))
        return [
            replace(pair, image=image, label=label, mask=pair.mask and pair.mask.part(window, size))
            for window, image, label in zip(windows, self._cut(pair.image, windows), labels, strict=True)
        ]

    def _cut(self, path: Path, windows: list[Window]) -> list[Path]:
        pieces = frame_pieces(path, windows, self.pixels, self._new_folder())
        return list(track(pieces, f"Cutting {path.name}", len(windows)))

    def _new_folder(self) -> Path:
        assert self.scratch
        self._folders.add(folder := Path(tempfile.mkdtemp(dir=self.scratch())))
        return folder


def reading_for(entrants: Sequence[Entrant], bits: int | None, stack: ExitStack) -> Reading:
    """With as many channels and as much depth as any entrant takes. `stack` removes the pieces."""
    formats = [entrant.info.pixels for entrant in entrants]
    depths = {bits} if bits else {each.bits for each in formats} - {None}
    if len(depths) > 1:
        raise UsageError(
            f"The models were made for frames of {listing(depths)} bits. Say which, with --bits."
        )
    dtype = FLOATS if any(each.dtype == FLOATS for each in formats) else BYTES
    pixels = PixelFormat(max(each.channels for each in formats), dtype, next(iter(depths), None))
    if all((tiling := entrant.info.tiling) and not tiling.frame_size for entrant in entrants):
        return Reading(pixels, cache(lambda: stack.enter_context(scratch_folder())))
    return Reading(pixels)
