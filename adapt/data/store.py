"""A tensor for each frame: on the device while they fit its budget, and the rest in a memory-mapped file."""

import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from urma.adapt.compute.devices import Compute

_BLOCK, _ALIGNMENT = 16 << 20, 16  # bytes


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class TensorStore(Mapping[int, Tensor]):
    """By the frame's number. The file lies in `folder` with no name, so not even a kill leaves it behind."""

    def __init__(self, compute: Compute, folder: Path | None = None) -> None:
        self.compute, self.folder, self._room = compute, folder, compute.store_bytes
        self._rows: dict[int, Tensor | _Place] = {}
        self._free = torch.empty(0, dtype=torch.uint8, device=compute.device)

    def add(self, number: int, tensor: Tensor) -> None:
        self._room -= tensor.nbytes
        if self._room >= 0:
            self._rows[number] = self._allotted(tensor).copy_(tensor)
            return
        array = tensor.cpu().contiguous().numpy()
        self._rows[number] = _Place(self._file.seek(0, 2), array.shape, array.dtype)
        self._file.write(array.data)
        self._file.flush()

    def __getitem__(self, number: int) -> Tensor:
        """Where it lies, or else on the host. A mapping is dropped at once, which keeps memory flat."""
        if isinstance(row := self._rows[number], Tensor):
            return row
        mapped = np.memmap(self._file, row.dtype, "r", row.offset, row.shape)
        return self.compute.pinned(torch.from_numpy(np.array(mapped)))

    def discard(self, number: int) -> None:
        self._rows.pop(number, None)

    def __iter__(self) -> Iterator[int]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def batch(self, numbers: Sequence[int]) -> Tensor:
        return stacked([self[number] for number in numbers], self.compute)

    def like(self) -> "TensorStore":
        return TensorStore(self.compute, self.folder)

    def _allotted(self, like: Tensor) -> Tensor:
        """Rows share large blocks. One by one, among a batch's passing tensors, they fragment the heap."""
        if len(self._free) < like.nbytes:
            self._free = self._free.new_empty(max(1, _BLOCK // like.nbytes) * (like.nbytes + _ALIGNMENT))
        row = self._free[: like.nbytes].view(like.dtype).view(like.shape)
        self._free = self._free[-(-like.nbytes // _ALIGNMENT) * _ALIGNMENT :]
        return row

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


def stacked(rows: Sequence[Tensor], compute: Compute) -> Tensor:
    return torch.stack([compute.send(row) for row in rows])
