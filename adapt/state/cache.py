"""Finished work, kept piece by piece in RUN/resume, so that a resumed run reads it and does only the rest."""

import io
import shutil
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from urma.adapt.engine import distributed
from urma.errors import InputError
from urma.system.files import check_format, write_bytes
from urma.system.shortages import lacking_memory

T = TypeVar("T")

FORMAT = 1


@dataclass(frozen=True)
class Cache:
    """Values are tensors, numbers, text, and lists, tuples and dicts of those."""

    folder: Path

    def __truediv__(self, name: str) -> "Cache":
        return Cache(self.folder / name)

    def path(self, name: object) -> Path:
        return self.folder / f"{name}.pt"

    def has(self, name: str) -> bool:
        return distributed.from_leader(self.path(name).exists)

    def once(self, name: str, work: Callable[[], T]) -> T:
        """What `work` returns. The leader calls it, unless it is cached."""
        path = self.path(name)
        return distributed.from_leader(
            lambda: read_saved(path) if path.exists() else write_saved(path, work())
        )

    def each(self, numbers: Sequence[int], work: Callable[[list[int]], Iterable[T]]) -> dict[int, T]:
        """A value for every number. `work` gets this process's share of those that have none yet."""
        mine = distributed.share(numbers)
        found = {number: read_saved(self.path(number)) for number in mine if self.path(number).exists()}
        left = [number for number in mine if number not in found]
        for number, value in zip(left, work(left), strict=True):
            found[number] = write_saved(self.path(number), value)
        found = distributed.merged(found)
        return {number: found[number] for number in numbers}

    def discard(self) -> None:
        distributed.from_leader(lambda: shutil.rmtree(self.folder, ignore_errors=True))


def write_saved(path: Path, value: T) -> T:
    content = io.BytesIO()  # torch would report a full disk as a RuntimeError that does not say so
    torch.save({"format": FORMAT, "value": value}, content)
    write_bytes(path, content.getvalue())
    return value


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
        raise InputError(
            f"{path} is damaged, or urma did not write it. "
            "Restore it from a copy, or delete it and --resume will do that work again."
        ) from error
    check_format(found, FORMAT, path)
    return value
