"""Resizing on the GPU, to the bytes that the host's resize gives."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from urma.data import resample
from urma.data.images import Size, resize_frame
from urma.runtime.cuda.arrays import GpuArray
from urma.runtime.cuda.driver import Driver

PTX = Path(__file__).with_name("resize.ptx")  # the driver compiles it, so no CUDA toolkit is needed
NEAREST = "nearest"
BLOCK = 256  # threads


class Plan(NamedTuple):
    """The axes in the order of their passes, and a table for each."""

    axes: tuple[int, int]
    tables: tuple[NDArray[np.int32], NDArray[np.int32]]


def takes(size: Size) -> bool:
    return max(size) <= resample.MAX_SIDE


@lru_cache(maxsize=64)
def plan(source: Size, target: Size, kind: str) -> Plan:
    """`kind` is nearest, bilinear or bicubic."""
    columns, rows = (
        resample.picks(old, new) if kind == NEAREST or old == new else resample.weights(old, new, kind)
        for old, new in zip(source, target, strict=True)
    )
    if kind == NEAREST or _width_goes_first(source, target, kind):
        return Plan((1, 0), (columns, rows))
    return Plan((0, 1), (rows, columns))


def _width_goes_first(source: Size, target: Size, kind: str) -> bool:
    """Where the order of Pillow's passes depends on its release, Pillow is asked."""
    shape = source.height, source.width, 3
    if source.height <= target.height or resample.suits(np.broadcast_to(np.uint8(0), shape), *target):
        return True
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    in_steps = resize_frame(resize_frame(noise, Size(target.width, source.height), kind), target, kind)
    return np.array_equal(resize_frame(noise, target, kind), in_steps)


class Resizer:
    def __init__(self, driver: Driver) -> None:
        self._launch = driver.load_kernel(PTX.read_bytes(), "resize")

    def __call__(self, source: GpuArray, target: GpuArray, axes: Sequence[int], *tables: GpuArray) -> None:
        """Queue the resize of H×W×C bytes, or of an H×W plane of any type, by a plan's uploaded tables."""
        source, target = (one if one.ndim == 3 else one.as_bytes() for one in (source, target))
        job = [source.address, target.address, target.shape[2], source.strides[2], target.strides[2]]
        for axis, table in zip(axes, tables, strict=True):
            count, columns = table.shape
            job += [table.address, count, columns - 1, source.strides[axis], target.strides[axis]]
        self._launch(-(-target.size // BLOCK), BLOCK, np.array(job, np.int64))
