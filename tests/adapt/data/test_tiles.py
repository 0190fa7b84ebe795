from pathlib import Path

import numpy as np
import pytest

from urma.adapt.data.tiles import Cutter
from urma.data.ignore_mask import IgnoreMask
from urma.data.images import Size
from urma.data.tiles import Tiling

TILE = Size(32, 16)
NUMBERED = np.arange(2, 2 + 70 * 110, dtype=np.float32).reshape(70, 110, 1)


def tiles(frame=NUMBERED, number=0, **more):
    return np.array(list(Cutter(Tiling(TILE), TILE, "bilinear", **more).tiles(frame, number)))


def test_no_pixel_is_in_two_tiles_and_frames_differ_in_what_is_left_over():
    found = [tiles(number=number) for number in range(12)]
    assert all(len(each) == 12 and len(np.unique(each)) == each.size for each in found)
    assert len(np.unique(found)) > 0.95 * NUMBERED.size


@pytest.mark.parametrize("scale", [1, 2])
def test_tiles_move_aside_from_what_is_ignored(scale):
    ignored = np.zeros((70, 110), bool)
    ignored[:6], ignored[30:34, 40:44] = True, True
    found = tiles(mask=IgnoreMask(Path("mask.png"), ignored[::scale, ::scale]))
    assert len(found) >= 9
    assert len(np.unique(found)) == found.size
    assert not np.isin(found, NUMBERED[ignored]).any()


def test_a_maps_empty_margin_is_not_learnt():
    frame = NUMBERED[:32, :64].copy()
    frame[:16] = 0
    assert len(tiles(frame)) == 2
    assert len(tiles(most=5)) == 5
