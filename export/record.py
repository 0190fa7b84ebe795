"""What an export holds, and its record in export.json."""

import contextlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from urma.data.images import Size
from urma.errors import InputError
from urma.export.agreement import Agreement, Limits
from urma.export.triton import Version
from urma.runs.folder import Run
from urma.runtime.info import ModelInfo
from urma.system import hardware
from urma.system.files import check_format, read_json, sha256, write_json
from urma.system.text import printable

FORMAT = 1
NAME = "export.json"
EARLIER = "earlier"  # the folder for files that are in the way, and that no export could make again


@dataclass(frozen=True)
class ExportedFile:
    """A file and how it was checked. It has either an `agreement` or the reason that it is `unchecked`."""

    name: str
    precision: str
    bytes: int
    sha256: str
    source_sha256: str | None  # of the ONNX file that it was made from
    agreement: Agreement | None = None
    unchecked: str | None = None
    kept_in_fp32: dict[str, str] = field(default_factory=dict)  # node: reason
    kept_in_fp16: dict[str, str] = field(default_factory=dict)  # layers of TensorRT's INT8 graph


@dataclass(frozen=True)
class Exported:
    """What one call of `export` wrote. Earlier files that are still true lie beside these."""

    run: Run
    folder: Path
    size: Size
    weights: int
    files: tuple[ExportedFile, ...]
    no_engine: str | None  # why none was built
    set_aside: tuple[str, ...]  # moved to earlier/: stale engines that were not rebuilt, and edited files
    info: ModelInfo  # model.onnx's: the batch, the range of sizes and the outputs
    asked: tuple[str, ...]  # the files of the precisions that were asked for, the fastest last
    triton: Path | None = None  # the model repository, if one was written
    served: tuple[Version, ...] = ()

    def __repr__(self) -> str:
        return printable(f"<Exported {self.folder}, {', '.join(file.name for file in self.files)}>")


def write_record(folder: Path, exported: Exported, kept: list[ExportedFile]) -> None:
    record = {
        "format": FORMAT,
        "model": exported.info.model,
        "size": str(exported.size),
        "camera": str(exported.info.size) if exported.info.network_size else None,
        "weights": exported.weights,
        "files": [asdict(file) for file in (*exported.files, *kept)],
        "no_engine": exported.no_engine,
        "versions": hardware.versions(),
    }
    write_json(folder / NAME, record)


def intact_files(folder: Path) -> dict[str, ExportedFile]:
    """The recorded files whose bytes are still as recorded. A lost or damaged record vouches for none."""
    try:
        record = read_json(folder / NAME, "export record")
    except InputError:
        return {}
    check_format(record.get("format", FORMAT), FORMAT, folder / NAME)
    intact = {}
    with contextlib.suppress(KeyError, TypeError):
        for file in map(_file, record["files"]):
            if (folder / file.name).is_file() and sha256(folder / file.name) == file.sha256:
                intact[file.name] = file
    return intact


def _file(entry: dict[str, Any]) -> ExportedFile:
    fields = {**entry}
    if found := fields["agreement"]:
        fields["agreement"] = Agreement(**{**found, "limits": Limits(**found["limits"])})
    return ExportedFile(**fields)
