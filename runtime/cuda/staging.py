"""Page-locked memory with its twin on the GPU, through which several arrays travel in one copy."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.runtime.cuda.arrays import GpuArray
from urma.runtime.cuda.driver import Buffer, Driver

ALIGNMENT = 256
Layout = tuple[tuple[int, ...], np.dtype[Any]]


def capacity_for(nbytes: int) -> int:
    """A power of two. Freeing would stall the whole GPU, so memory is kept, and this bounds the waste."""
    return 1 << (nbytes - 1).bit_length()


class Staging:
    """Each use overwrites the last, so the stream must have been waited for in between."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._buffer = self._used = Buffer(np.empty(0, np.uint8), 0)

    def lay_out(self, layouts: Sequence[Layout]) -> list[tuple[NDArray[Any], GpuArray]]:
        """An array on the host and one on the GPU for each shape and type."""
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in layouts]
        *starts, end = accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
        if end > self._buffer.host.size:
            self._buffer = self._driver.allocate((capacity_for(end),), np.dtype(np.uint8))
        self._used = used = self._buffer.shaped((end,))
        return [
            (np.ndarray(*layout, used.host, start), GpuArray.packed(used.address + start, *layout))
            for start, layout in zip(starts, layouts, strict=True)
        ]

    def send(self, arrays: Sequence[NDArray[Any] | GpuArray]) -> list[GpuArray]:
        """Queue the upload of those that are on the host, and give the places of all on the GPU."""
        on_host = {id(array): array for array in arrays if isinstance(array, np.ndarray)}
        laid_out = self.lay_out([(array.shape, array.dtype) for array in on_host.values()])
        places = {key: place for key, (_, place) in zip(on_host, laid_out, strict=True)}
        for array, (host, _) in zip(on_host.values(), laid_out, strict=True):
            np.copyto(host, array)
        self._driver.upload(self._used)
        return [array if isinstance(array, GpuArray) else places[id(array)] for array in arrays]

    def download(self) -> None:
        """Queue the copy to the host of what was last laid out."""
        self._driver.download(self._used)

    def read(self, array: GpuArray) -> NDArray[Any]:
        """A copy on the host, now."""
        start, nbytes = array.span
        [(host, _)] = self.lay_out([((nbytes,), np.dtype(np.uint8))])
        self._driver.download(Buffer(host, start))
        self._driver.synchronize()
        return np.ndarray(array.shape, array.dtype, host, array.address - start, array.strides).copy()

    def write(self, array: GpuArray, values: NDArray[Any]) -> None:
        """Fill an array that has no gaps, now."""
        [(host, _)] = self.lay_out([(array.shape, array.dtype)])
        np.copyto(host, values)
        self._driver.upload(Buffer(host, array.address))
        self._driver.synchronize()
