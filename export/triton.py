"""A model repository for NVIDIA's Triton Inference Server. It needs neither torch nor onnx."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from urma.errors import InputError, listing
from urma.runtime.backends.tensorrt.engine_record import read_record
from urma.runtime.backends.tensorrt.library import RTX
from urma.runtime.info import CONFIDENCE, INPUT, LABELS, PROBABILITIES, ModelInfo
from urma.runtime.onnx_metadata import read_info
from urma.system.files import StrPath, existing_file, replacing, write_bytes
from urma.system.progress import log

CONFIG = "config.pbtxt"
MARK = "# Written by urma export, which replaces it.\n"
BACKENDS = {".onnx": ("onnxruntime", "model.onnx"), ".engine": ("tensorrt", "model.plan")}
# ONNX Runtime would round fp32 products, an fp16 graph's too, to TF32. An instance on a CPU passes over this.
NO_TF32 = """optimization { execution_accelerators { gpu_execution_accelerator [
  { name: "cuda" parameters { key: "use_tf32" value: "0" } }
] } }"""


def write_triton(files: Iterable[StrPath], repository: StrPath) -> list[Path]:
    """Give each exported .onnx or .engine file a model in `repository`, and return the models' folders.

    model.fp16.engine becomes the model model_fp16_engine. An engine from tensorrt_rtx is left out, because
    Triton cannot load it, and so is the INT8 graph that is only an engine's source. Other models in the
    repository stay, and one of the same name that urma did not write is refused before anything is written.
    """
    paths = [existing_file(Path(file), "model") for file in files]
    models = {path: info for path in paths if (info := _servable(path))}
    if not models:
        raise InputError(f"Triton can serve none of {listing(paths) or 'no files'}. Give it an .onnx file.")
    folders = [Path(repository) / re.sub(r"[^A-Za-z0-9-]", "_", path.name) for path in models]
    if len(set(folders)) < len(folders):
        raise InputError(f"Two of {listing(models)} would be one Triton model. Rename one.")
    for folder in folders:
        _check_ours(folder)
    for folder, (path, info) in zip(folders, models.items(), strict=True):
        backend, name = BACKENDS[path.suffix]
        write_bytes(folder / CONFIG, _config(folder.name, backend, info).encode())
        with replacing(folder / "1" / name) as draft:
            shutil.copyfile(path, draft)
    return folders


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


def _check_ours(folder: Path) -> None:
    config = folder / CONFIG
    if folder.parent.is_file():
        raise InputError(f"{folder.parent} is a file. Give a folder for the Triton repository.")
    if folder.exists() and not (config.is_file() and config.read_bytes().startswith(MARK.encode())):
        raise InputError(f"{folder} is there, and urma did not write it. Move it, or choose another folder.")


def _config(name: str, backend: str, info: ModelInfo) -> str:
    """The batch is fixed in the graph, so Triton's own batching is off and the shapes hold it."""
    sides = (-1, -1) if info.dynamic else (info.size.height, info.size.width)
    tensors = {
        INPUT: ("TYPE_UINT8", [info.batch, *sides, 3]),
        LABELS: ("TYPE_UINT8", [info.batch, *sides]),
        CONFIDENCE: ("TYPE_FP32", [info.batch, *sides]),
        PROBABILITIES: ("TYPE_FP32", [info.batch, len(info.names) or -1, *sides]),
    }
    lines = [f'name: "{name}"', f'backend: "{backend}"', "max_batch_size: 0"]
    for tensor in (INPUT, *info.outputs):
        kind, (dtype, dims) = "input" if tensor == INPUT else "output", tensors[tensor]
        lines.append(f'{kind} [{{ name: "{tensor}" data_type: {dtype} dims: {dims} }}]')
    if backend == "onnxruntime" and info.precision == "int8":
        lines.append("instance_group [{ kind: KIND_CPU }]")
    elif backend == "onnxruntime":
        lines.append(NO_TF32)
    for key, value in info.to_metadata().items():
        lines.append(f'parameters {{ key: "{key}" value {{ string_value: "{_escaped(value)}" }} }}')
    return MARK + "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    """The inside of a string in protobuf's text format."""
    special = {byte: f"\\{byte:03o}" for byte in (*range(32), *range(127, 256))}
    return text.encode().decode("latin-1").translate(special | {ord('"'): '\\"', ord("\\"): "\\\\"})
