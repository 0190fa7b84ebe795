"""Finished work, kept piece by piece, so that a resumed run reads it and does only the rest.

A piece that is damaged is made again. So only the training's state must reach the disk before a power cut.
"""

import io
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from urma.adapt.compute import distributed
from urma.errors import InputError
from urma.system.files import check_format, replacing, write_bytes
from urma.system.progress import log, track
from urma.system.shortages import lacking_memory

T = TypeVar("T")
Batch = Sequence[int]  # frames' numbers

FORMAT = 1
_ABSENT: Any = object()


@dataclass(frozen=True)
class Cache:
    """Values are tensors, numbers, text, and containers of those. With no folder, none is kept."""

    folder: Path | None

    def __truediv__(self, name: str) -> "Cache":
        return Cache(self.folder and self.folder / name)

    def has(self, name: str) -> bool:
        return distributed.from_leader(lambda: self._read(name) is not _ABSENT)

    def once(self, name: str, work: Callable[[], T]) -> T:
        """What `work` returns, which must lie on the host. The leader calls it, unless it is cached."""
        return distributed.from_leader(
            lambda: self._write(name, work()) if (value := self._read(name)) is _ABSENT else value
        )

    def each(
        self, batches: Sequence[Batch], work: Callable[[Batch], T], title: str
    ) -> Iterator[tuple[Batch, T]]:
        """Each batch with its tensors, which have a row for each frame. The processes share the work.

        A batch is always computed whole, because its size can change the last digits.
        """
        if self.folder and distributed.size() > 1:
            for batch in _tracked(distributed.share(batches), title):
                self._batch(batch, work)
            distributed.barrier()
            return ((batch, self._batch(batch, work)) for batch in batches)
        return ((batch, self._batch(batch, work)) for batch in _tracked(batches, title))

    def discard(self) -> None:
        if folder := self.folder:
            distributed.from_leader(lambda: shutil.rmtree(folder, ignore_errors=True))

    def _batch(self, batch: Batch, work: Callable[[Batch], T]) -> T:
        rows = [self._read(number) for number in batch]
        if all(row is not _ABSENT for row in rows):
            return tree_map(lambda *parts: torch.stack(parts), *rows)
        result = work(batch)
        if self.folder:
            copies = tree_map(Tensor.cpu, result)
            for at, number in enumerate(batch):
                self._write(number, tree_map(lambda values, at=at: values[at].clone(), copies))
        return result

    def _read(self, name: object) -> Any:
        if not self.folder or not (path := self.folder / f"{name}.pt").exists():
            return _ABSENT
        with suppress(DamagedError):
            return read_saved(path)
        log.warning(f"{path} is damaged, so it is made again.")
        return _ABSENT

    def _write(self, name: object, value: T) -> T:
        if self.folder:
            with replacing(self.folder / f"{name}.pt") as draft:
                draft.write_bytes(_serialised(value))
        return value


def on_host(module: nn.Module) -> dict[str, Tensor]:
    """Its state, as a cache takes it."""
    return {key: values.cpu() for key, values in module.state_dict().items()}


def _tracked(batches: Sequence[Batch], title: str) -> Iterator[Batch]:
    """Under a bar that counts frames."""
    frames = [(batch, at) for batch in batches for at in range(len(batch))]
    return (batch for batch, at in track(frames, title) if not at)


class DamagedError(InputError):
    pass


def write_saved(path: Path, value: object) -> None:
    write_bytes(path, _serialised(value))


def _serialised(value: object) -> bytes:
    content = io.BytesIO()  # torch would report a full disk as a RuntimeError that does not say so
    torch.save({"format": FORMAT, "value": value}, content)
    return content.getvalue()


def read_saved(path: Path) -> Any:
    """It runs no code, and checks the file's checksums, which torch does not."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
        content = torch.load(path, map_location="cpu", weights_only=True)
        found, value = content["format"], content.get("value")
    except Exception as error:  # zipfile and pickle have a dozen kinds for damage
        if lacking_memory(error) or (isinstance(error, OSError) and error.filename):
            raise
        raise DamagedError(
            f"{path} is damaged, or urma did not write it. "
            "Restore it from a copy, or delete it and --resume will do that work again."
        ) from error
    check_format(found, FORMAT, path)
    return value
