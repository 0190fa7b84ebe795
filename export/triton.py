"""A model repository for NVIDIA's Triton Inference Server. It needs neither torch nor onnx.

Left alone, Triton serves a model's highest version, and all versions share one config. So the config names
the version to serve, and a file joins a model only if that config describes it too.
"""

import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from urma.data.pixels import BYTES
from urma.errors import InputError, UsageError, listing
from urma.runtime.backends.tensorrt.engine_record import read_record
from urma.runtime.backends.tensorrt.library import RTX
from urma.runtime.info import CONFIDENCE, INPUT, LABELS, PROBABILITIES, ModelInfo
from urma.runtime.onnx_metadata import read_info
from urma.system.files import StrPath, existing_file, read_text, replacing, sha256, write_bytes
from urma.system.progress import log

CONFIG = "config.pbtxt"
MARK = "# Written by urma export"
BACKENDS = {".onnx": ("onnxruntime", "model.onnx"), ".engine": ("tensorrt", "model.plan")}
# ONNX Runtime would round fp32 products, an fp16 graph's too, to TF32. An instance on a CPU passes over this.
NO_TF32 = """execution_accelerators { gpu_execution_accelerator [
    { name: "cuda" parameters { key: "use_tf32" value: "0" } }
  ] }"""
_OF_ONE_VERSION = "urma.origin", "urma.model", "urma.precision"
# The lines of a config that a client depends on.
_INTERFACE = re.compile(
    r'^(?:backend:|input |output |parameters \{ key: "urma\.(?:classes|bits|tile|\w*size)").*', re.M
)


@dataclass(frozen=True)
class Version:
    """Where a file lies in the repository. `first` says that it is the model's only version."""

    file: str
    model: Path
    number: int
    first: bool


def write_triton(files: Iterable[StrPath], repository: StrPath, name: str | None = None) -> list[Path]:
    """Add exported .onnx or .engine files to `repository`, and return their models' folders.

    model.fp16.engine becomes the model model_fp16_engine. With `name`, the last file that Triton can serve
    becomes the model of that name. An engine from tensorrt_rtx is left out, because Triton cannot load it,
    and so is the INT8 graph that is only an engine's source. A model that is there gets a new version, and
    goes on serving the old one. One with another interface, or that urma did not write, is refused before
    anything is written.
    """
    return [version.model for version in add_to_repository(files, repository, name)]


def add_to_repository(files: Iterable[StrPath], repository: StrPath, name: str | None) -> list[Version]:
    check_name(name, repository)
    paths = [existing_file(Path(file), "model") for file in files]
    models = [(path, info) for path in paths if (info := _servable(path))]
    if not models:
        raise InputError(f"Triton can serve none of {listing(paths) or 'no files'}. Give it an .onnx file.")
    configs: dict[Path, tuple[Path, str]] = {}
    for path, info in models[-1:] if name else models:
        folder = Path(repository) / (name or re.sub(r"[^A-Za-z0-9-]", "_", path.name))
        if folder in configs:
            raise InputError(f"{configs[folder][0]} and {path} would be one Triton model. Rename one.")
        config = _config(folder.name, BACKENDS[path.suffix][0], info)
        configs[folder] = path, _config_to_keep(folder, config, path) or config
    return [_add_version(folder, path, config) for folder, (path, config) in configs.items()]


def check_name(name: str | None, repository: StrPath | None) -> None:
    if name is None:
        return
    if repository is None:
        raise UsageError("--name names a Triton model. Pass --triton DIR with it.")
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
        raise UsageError(
            f"{name!r} cannot name a Triton model. Use up to 100 letters, digits, _, - and dots."
        )


def _servable(path: Path) -> ModelInfo | None:
    if path.suffix == ".engine":
        record = read_record(path)
        if record.builder == RTX:
            log.info(f"{path.name} is left out of the repository: Triton cannot load an engine from {RTX}.")
            return None
        return record.info
    if path.suffix != ".onnx" or (info := read_info(path)) is None:
        raise InputError(f"{path} is not a model that urma exported. Write one with urma export.")
    return None if path.stem.endswith(".int8-trt") else info


def _config_to_keep(folder: Path, new: str, file: Path) -> str | None:
    """The config of the model that is there, with whatever its owner has tuned in it."""
    if folder.parent.is_file():
        raise InputError(f"{folder.parent} is a file. Give a folder for the Triton repository.")
    if not folder.exists():
        return None
    old = read_text(folder / CONFIG, "Triton config") if (folder / CONFIG).is_file() else ""
    if not old.startswith(MARK):
        raise InputError(f"{folder} is there, and urma did not write it. Pass --name with another name.")
    if sorted(_INTERFACE.findall(old)) != sorted(_INTERFACE.findall(new)):
        raise InputError(
            f"{file} is exported, but cannot be a version of the Triton model {folder}, which has another "
            "input, other outputs, other classes or another back end. Pass --name with a new name for it."
        )
    return old


def _add_version(folder: Path, file: Path, config: str) -> Version:
    name = BACKENDS[file.suffix][1]
    numbered = (path for path in folder.glob("[1-9]*") if path.name.isdecimal() and any(path.glob("[!.]*")))
    versions = {int(path.name): path / name for path in numbered}
    digest = sha256(file)
    for number, path in versions.items():
        if path.is_file() and sha256(path) == digest:
            return Version(file.name, folder, number, len(versions) == 1)
    latest = max(versions, default=0)
    if not re.search(r"^[^#\n]*\bversion_policy\b", config, re.M):  # before the version that would take over
        pin = f"version_policy {{ specific {{ versions: [{latest or 1}] }} }}"
        write_bytes(folder / CONFIG, f"{config.rstrip()}\n{pin}\n".encode())
    with replacing(folder / str(latest + 1) / name) as draft:
        shutil.copyfile(file, draft)
    return Version(file.name, folder, latest + 1, not versions)


def _config(name: str, backend: str, info: ModelInfo) -> str:
    lines = [f"{MARK}. Later exports add versions, and keep your changes here.", f'name: "{name}"']
    lines += [f'backend: "{backend}"', f"max_batch_size: {info.batch * info.dynamic_batch}", *_tensors(info)]
    if info.dynamic_batch:
        lines.append("dynamic_batching { }")
    if backend == "onnxruntime" and info.precision == "int8":
        lines.append("instance_group [{ kind: KIND_CPU }]")
    else:
        # Unasked, Triton captures graphs for the smallest and the largest batch alone.
        sizes = range(1, info.batch + 1) if info.dynamic_batch else ()
        graphs = "".join(f" graph_spec {{ batch_size: {size} }}" for size in sizes)
        lines += ["optimization {", f"  cuda {{ graphs: true{graphs} }}"]
        lines += [f"  {NO_TF32}", "}"] if backend == "onnxruntime" else ["}"]
    for key, value in info.to_metadata().items():
        if key not in _OF_ONE_VERSION:
            lines.append(f'parameters {{ key: "{key}" value {{ string_value: "{_escaped(value)}" }} }}')
    return "\n".join(lines)


def _tensors(info: ModelInfo) -> Iterator[str]:
    """Where Triton batches requests, the shapes leave the batch out."""
    batch = [] if info.dynamic_batch else [info.batch]
    sides = (-1, -1) if info.dynamic else (info.size.height, info.size.width)
    tensors = {
        INPUT: (
            "TYPE_UINT8" if info.pixels.dtype == BYTES else "TYPE_FP32",
            [*batch, *sides, info.pixels.channels],
        ),
        LABELS: ("TYPE_UINT8", [*batch, *sides]),
        CONFIDENCE: ("TYPE_FP32", [*batch, *sides]),
        PROBABILITIES: ("TYPE_FP32", [*batch, len(info.names) or -1, *sides]),
    }
    for tensor in (INPUT, *info.outputs):
        kind, (dtype, dims) = "input" if tensor == INPUT else "output", tensors[tensor]
        yield f'{kind} [{{ name: "{tensor}" data_type: {dtype} dims: {dims} }}]'


def _escaped(text: str) -> str:
    """The inside of a string in protobuf's text format."""
    special = {byte: f"\\{byte:03o}" for byte in (*range(32), *range(127, 256))}
    return text.encode().decode("latin-1").translate(special | {ord('"'): '\\"', ord("\\"): "\\\\"})
