"""Reading what an ONNX file says about itself, with no back end and no onnx package."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from urma.errors import InputError
from urma.runtime.info import FORMAT_KEY, ModelInfo
from urma.system.files import MAX_TEXT_BYTES

GRAPH, METADATA, KEY, VALUE = 7, 14, 1, 2  # field numbers in onnx.proto
VARINT, BYTES = 0, 2  # the only protobuf wire types that those messages use
MAX_FIELDS = 100_000


def read_info(path: Path) -> ModelInfo | None:
    """The file's ModelInfo, or None if another tool wrote it. The graph is skipped, so this is instant."""
    try:
        with path.open("rb") as file:
            metadata = _metadata(file, path.stat().st_size)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    except ValueError as error:
        raise InputError(
            f"{path} is not a whole ONNX file ({error}). If the file is damaged, copy or export it again."
        ) from None
    return ModelInfo.from_metadata(metadata, path) if FORMAT_KEY in metadata else None


def _metadata(file: BinaryIO, size: int) -> dict[str, str]:
    metadata, has_graph = {}, False
    for number, length in _fields(file, size):
        has_graph |= number == GRAPH
        if number == METADATA and length <= MAX_TEXT_BYTES:
            entry = {part: file.read(count) for part, count in _fields(file, file.tell() + length)}
            key, value = (entry.get(part, b"").decode(errors="replace") for part in (KEY, VALUE))
            metadata[key] = value
    if not has_graph:
        raise ValueError("it holds no graph")
    return metadata


def _fields(file: BinaryIO, end: int) -> Iterator[tuple[int, int]]:
    """The number and length of each field of bytes up to `end`, with the file at that field's start."""
    for _ in range(MAX_FIELDS):
        if file.tell() >= end:
            return
        number, kind = divmod(_varint(file), 8)
        if number == 0 or kind not in (VARINT, BYTES):
            break
        length = _varint(file)
        if kind == BYTES:
            after = file.tell() + length
            if after > end:
                raise ValueError("it ends early")
            yield number, length
            file.seek(after)
    raise ValueError("its content is of another kind")


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            raise ValueError("it ends early")
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("its content is of another kind")
