"""Pillow's antialiased resize of frames and nearest resize of labels, byte for byte and faster.

Pillow's own would take over a tenth of a fast INT8 model's time. The loops are in _resample.c, which an
install builds where it finds a C compiler.
"""

import importlib
import importlib.util
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

BITS = 22
MAX_SIDE = 2**14  # a longer side's table would be large, so Pillow takes it
SUPPORTS = {"bilinear": 1, "bicubic": 2}
_loops = (
    importlib.import_module("urma.data._resample")
    if importlib.util.find_spec("urma.data._resample")
    else None
)


def is_built() -> bool:
    return _loops is not None


def suits(image: NDArray[np.uint8], width: int, height: int) -> bool:
    """Whether the loops take these labels or this frame."""
    if not (is_built() and image.dtype == np.uint8 and image.ndim >= 2 and image.shape[2:] in ((), (3,))):
        return False
    rows, columns = image.shape[:2]
    # For a frame that mostly loses height, the order of Pillow's passes depends on its release.
    if image.ndim == 3 and (rows - height > max(0, 2 * (columns - width)) or rows > 100 * columns):
        return False
    return all(0 < side <= MAX_SIDE for side in (rows, columns, width, height))


def resample(frame: NDArray[np.uint8], width: int, height: int, kind: str) -> NDArray[np.uint8]:
    assert _loops is not None
    out = np.empty((height, width, 3), np.uint8)
    columns, rows = weights(frame.shape[1], width, kind), weights(frame.shape[0], height, kind)
    _loops.resample(np.ascontiguousarray(frame), out, columns, rows)
    return out


def nearest(labels: NDArray[np.uint8], width: int, height: int) -> NDArray[np.uint8]:
    assert _loops is not None
    out = np.empty((height, width), np.uint8)
    columns, rows = picks(labels.shape[1], width), picks(labels.shape[0], height)
    _loops.resample(np.ascontiguousarray(labels), out, columns, rows)
    return out


@lru_cache(maxsize=16)
def picks(source: int, target: int) -> NDArray[np.int32]:
    """A table of one tap, from Pillow's own resize of the indices."""
    indices = Image.fromarray(np.arange(source, dtype=np.int32)[np.newaxis])
    picked = np.asarray(indices.resize((target, 1), Image.Resampling.NEAREST))[0]
    return np.column_stack([picked, np.full(target, 2**BITS)]).astype(np.int32)


@lru_cache(maxsize=16)
def weights(source: int, target: int, kind: str) -> NDArray[np.int32]:
    """For each target pixel, the first source pixel and then the fixed-point weights from there on.

    The steps round in the order that Pillow's do, so none of them may be simplified.
    """
    scale = float(np.float32(source)) / target
    stretch = max(scale, 1.0)
    centres = (np.arange(target)[:, np.newaxis] + 0.5) * scale
    starts = np.maximum(centres - SUPPORTS[kind] * stretch + 0.5, 0).astype(np.int64)
    ends = np.minimum(centres + SUPPORTS[kind] * stretch + 0.5, source).astype(np.int64)
    taps = int((ends - starts).max())
    firsts = np.minimum(starts, source - taps)
    places = firsts + np.arange(taps)
    shares = _kernel(np.abs((places - centres + 0.5) * (1.0 / stretch)), kind)
    shares *= (starts <= places) & (places < ends)
    shares /= shares.cumsum(1)[:, -1:]  # summed in order, which sum() does not promise
    return np.hstack([firsts, shares * 2**BITS + np.copysign(0.5, shares)]).astype(np.int32)


def _kernel(x: NDArray[np.float64], kind: str) -> NDArray[np.float64]:
    if kind == "bilinear":
        return np.maximum(1.0 - x, 0.0)
    near, far = (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5  # Keys' cubic, a = -0.5
    return np.where(x < 1, near, np.where(x < 2, far, 0.0))
