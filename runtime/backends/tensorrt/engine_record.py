"""The JSON file beside an engine. The engine itself stays plain, so that trtexec and Triton load it."""

import sysconfig
from dataclasses import asdict, dataclass
from pathlib import Path

from urma.errors import InputError, first_line
from urma.runtime.backends.tensorrt.library import LIBRARIES
from urma.runtime.cuda.driver import Gpu
from urma.runtime.info import ModelInfo
from urma.system.files import check_format, read_json, sha256, write_json

FORMAT = 1
PLATFORM = sysconfig.get_platform()  # as in linux-aarch64


@dataclass(frozen=True, kw_only=True)
class EngineRecord:
    builder: str  # the module that built the engine: tensorrt or tensorrt_rtx
    version: str  # that module's __version__
    gpu: Gpu | None  # None where the engine was built for no one GPU, as tensorrt_rtx can
    info: ModelInfo
    platform: str | None = PLATFORM


def record_path(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.json")


def write_record(engine: Path, record: EngineRecord) -> None:
    """Describe an engine that is already on the disk. Its hash ties the two files together."""
    content = {
        "format": FORMAT,
        "builder": record.builder,
        "version": record.version,
        "gpu": asdict(record.gpu) if record.gpu else None,
        "platform": record.platform,
        "sha256": sha256(engine),
        "metadata": record.info.to_metadata(),
    }
    write_json(record_path(engine), content)


def read_record(engine: Path) -> EngineRecord:
    """The record of this engine, once its hash shows that the two belong together."""
    path = record_path(engine)
    content = read_json(path, "engine record")
    check_format(content.get("format"), FORMAT, path)
    try:
        record = EngineRecord(
            builder=content["builder"],
            version=content["version"],
            gpu=Gpu(**content["gpu"]) if content["gpu"] else None,
            info=ModelInfo.from_metadata(dict(content["metadata"]), path),
            platform=content.get("platform"),
        )
        digest = content["sha256"]
        if record.builder not in LIBRARIES:
            raise ValueError(f"{record.builder!r} is not a builder")
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The engine record {path} is damaged ({first_line(error)}). Export the model again."
        ) from None
    if digest != sha256(engine):
        raise InputError(
            f"{engine} is not the engine that {path.name} describes: it is damaged, or one of the two was "
            "replaced. Copy both files again, or export the model again."
        )
    return record
