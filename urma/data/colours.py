"""Finding a label's colours among the known ones, and telling a blurred edge from an unlisted class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from urma.data.classes import Colour
from urma.data.label_files import packed, tally, unpacked
from urma.errors import InputError, listing

BLACK = 0, 0, 0
MAX_STRAY_SHARE = 0.02  # of one colour label's pixels; more than this is no blurred edge
_ROUNDING = 3  # levels by which a colour profile or a hand-typed value moves a channel
_SOLID = 4  # pixels across and down
_DELIBERATE = 32  # pixels of one colour


def match_colours(
    rgb: NDArray[np.integer], known: Sequence[Colour], path: Path, advice: str
) -> NDArray[np.int32]:
    """Each pixel's place among the `known` colours, or -1 on a blurred edge. Any other colour is refused."""
    palette, colours = np.array(known, np.int16), packed(rgb)
    table = np.zeros(2**24, np.int32)  # each place plus 1. Only the pages that are used take memory
    table[packed(palette)] = np.arange(len(known)) + 1
    if (places := table[colours]).all():
        return places - 1
    for colour in _commonest(colours[places == 0]):
        (near,) = (np.abs(palette - unpacked(colour)).max(1) <= _ROUNDING).nonzero()
        table[colour] = near[0] + 1 if len(near) == 1 else 0
    stray = (places := table[colours] - 1) < 0
    if unknown := _unlisted(colours, stray, palette[np.bincount(places[~stray]).nonzero()]):
        raise InputError(
            f"{stray.mean():.1%} of {path} is in colours that no class has: "
            f"{listing(map(unpacked, unknown), 4)}. {advice}"
        )
    return places


def solid_parts(marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The top left corners of the small squares that are marked all over. A blurred edge has none."""
    solid = np.pad(marked, (0, _SOLID - 1))
    for _ in range(_SOLID - 1):
        solid = solid[:-1, :-1] & solid[1:, :-1] & solid[:-1, 1:] & solid[1:, 1:]
    return solid


def _commonest(colours: NDArray[np.int32]) -> dict[int, int]:
    return dict(sorted(tally(colours).items(), key=lambda item: -item[1])[:256])


def _unlisted(colours: NDArray[np.int32], stray: NDArray[np.bool_], present: NDArray[np.int16]) -> list[int]:
    """The stray colours that are many, or fill a patch, or are often used and no blend of two classes'."""
    counts = _commonest(colours[stray])
    if stray.mean() > MAX_STRAY_SHARE:
        return list(counts)
    if (solid := solid_parts(stray)).any():
        return list(_commonest(colours[solid]))
    low, high = np.minimum(present[:, None], present), np.maximum(present[:, None], present)
    return [
        colour
        for colour, count in counts.items()
        if count >= _DELIBERATE and not ((low <= unpacked(colour)) & (unpacked(colour) <= high)).all(2).any()
    ]
