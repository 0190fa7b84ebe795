"""Telling that two files show one picture, though one was resized or saved again."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from urma.data.images import Frame, Size, resize_frame

Thumbnail = NDArray[np.int16]

_SIZE = Size(32, 18)
_NOISE = 6  # of 255: more than compression or a sensor changes a thumbnail's pixel, less than a passer-by


def thumbnail(frame: Frame, ignore: NDArray[np.bool_] | None = None) -> Thumbnail:
    if ignore is not None:  # a timestamp makes no frame new
        frame = frame * ~ignore[..., None]
    return resize_frame(frame, _SIZE, "bilinear").astype(np.int16)


def first_copy(one: Thumbnail, others: Sequence[Thumbnail]) -> int | None:
    """Its place among the others."""
    return next((at for at, other in enumerate(others) if abs(one - other).max() <= _NOISE), None)


def is_copy(one: Thumbnail, others: Sequence[Thumbnail]) -> bool:
    return first_copy(one, others) is not None
