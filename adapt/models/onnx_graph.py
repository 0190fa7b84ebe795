"""Somebody's ONNX file on ONNX Runtime's CPU provider. No Python and no operator library is loaded for it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from typing_extensions import Self

from urma.data.images import MAX_SIDE, Size
from urma.errors import InputError, first_line, listing, require
from urma.system.files import existing_file

if TYPE_CHECKING:
    import onnx

MAX_BATCH = 256
_MAX_BYTES = 2**31  # protobuf's own limit
_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(uint8)": "uint8"}


class Graph:
    """It takes any number of frames at any size, whatever the file fixes.

    `taps` names inner tensors to give as outputs too. Without `threads`, it takes turns with torch.
    """

    def __init__(self, path: Path, taps: Sequence[str] = (), threads: int | None = None) -> None:
        require("adapt", "A model in ONNX", "onnx")
        require("cpu", "A model in ONNX", "onnxruntime")
        self.path, proto = path, read_proto(path)
        self.data_files = _data_files(proto, path)
        self.metadata = {entry.key: entry.value for entry in proto.metadata_props}
        known = {output.name for output in proto.graph.output}
        for name in dict.fromkeys(name for name in taps if name not in known):
            proto.graph.output.add(name=name)
        self._session = _session(path, proto.SerializeToString() if taps else None, threads)
        self.outputs = [each.name for each in self._session.get_outputs() if each.type.startswith("tensor")]
        self._input, self.dtype, shape = _only_input(self._session, path)
        self.channels_last = shape[1] != 3 and (shape[3] == 3 or (shape[1] or 0) > 3)
        self.batch: int = shape[0] or 1
        self.sides = shape[1:3] if self.channels_last else shape[2:]  # height and width, or None for any
        channels = shape[3 if self.channels_last else 1]
        if channels not in (3, None) or self.batch > MAX_BATCH or max(s or 0 for s in self.sides) > MAX_SIDE:
            raise InputError(
                f"{path} takes {_spelt(shape)}. urma needs a model of colour frames, N×3×H×W or N×H×W×3, "
                f"with up to {MAX_BATCH} frames and {MAX_SIDE} pixels a side."
            )

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def size(self) -> Size | None:
        height, width = self.sides
        return Size(width, height) if height and width else None

    def describe(self) -> str:
        return f"{self.dtype} {_spelt(_shape(self._session.get_inputs()[0]))}"

    def size_for(self, size: Size) -> Size:
        return Size(self.sides[1] or size.width, self.sides[0] or size.height)

    def run(self, fed: Tensor, names: Sequence[str]) -> list[Tensor]:
        """From preprocessed N×3×H×W floats to these outputs, each with the frames on its first axis."""
        shape = self.size_for(Size(fed.shape[3], fed.shape[2]))[::-1]
        fed = fed.detach().float().cpu()
        if fed.shape[2:] != shape:
            fed = F.interpolate(fed, shape, mode="bilinear", antialias=True)
        if self.dtype == "uint8":
            fed = fed.round().clamp(0, 255)
        frames = (fed.permute(0, 2, 3, 1) if self.channels_last else fed).numpy().astype(self.dtype)
        batches = [self._run(frames[at : at + self.batch], names) for at in range(0, len(frames), self.batch)]
        return [torch.from_numpy(np.concatenate(parts)) for parts in zip(*batches, strict=True)]

    def _run(self, frames: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
        full = frames[np.arange(self.batch) % len(frames)]
        found = self._session.run(list(names), {self._input: np.ascontiguousarray(full)})
        numbers = (each if each.dtype.kind in "biuf" else np.zeros(self.batch) for each in found)
        return [(each if each.shape[:1] == (self.batch,) else each[None])[: len(frames)] for each in numbers]


def read_proto(path: Path) -> "onnx.ModelProto":
    import onnx

    if existing_file(path, "ONNX file").stat().st_size >= _MAX_BYTES:
        raise InputError(f"{path} is over 2 GB, which no ONNX file is. Export it with external data.")
    content = _not_a_pointer(path).read_bytes()
    try:
        proto = onnx.load_model_from_string(content)
    except Exception:  # protobuf's DecodeError, or UnicodeDecodeError
        proto = onnx.ModelProto()
    if not proto.graph.output:
        raise InputError(f"{path} is not a whole ONNX file. If it is damaged, copy or export it again.")
    return proto


def _not_a_pointer(path: Path) -> Path:
    with path.open("rb") as file:
        if file.read(24).startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer, and not the file itself. Run git lfs pull.")
    return path


def _data_files(proto: "onnx.ModelProto", path: Path) -> list[str]:
    """Its external data, by their names from its folder. A run copies them, so none may lie elsewhere."""
    names = sorted({str(PurePosixPath(name)) for name in _locations(proto)})
    homes = path.parent.resolve(), path.resolve().parent  # a download cache links each file to a store
    for name in names:
        data, spelt = path.parent / name, PureWindowsPath(name)
        if spelt.anchor or ".." in spelt.parts or not any(map(data.resolve().is_relative_to, homes)):
            raise InputError(
                f"{path} keeps weights outside its folder, in {name!r}. Export it again with them beside it."
            )
        if not os.path.isfile(data):  # noqa: PTH113, since Path's raises on a name that is too long
            raise InputError(f"{path} keeps its weights in {name!r}, which is missing. Copy that beside it.")
        _not_a_pointer(data)
    return names


def _locations(message: Any) -> Iterator[str]:
    """Tensors lie in initialisers, attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL:
            yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for member in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(member)


def _session(path: Path, changed: bytes | None, threads: int | None) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads or torch.get_num_threads()
    if threads is None:
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if changed:
        folder = str(path.parent.absolute())
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    try:
        return onnxruntime.InferenceSession(
            changed or str(path), options, ["CPUExecutionProvider"], read_config_from_model=False
        )
    except Exception as error:  # its errors share no narrower base
        raise InputError(
            f"ONNX Runtime {onnxruntime.__version__} cannot load {path} ({first_line(error)}). urma loads no "
            "custom operators. If the file is damaged, copy it again. If it is new, upgrade ONNX Runtime."
        ) from None


def _only_input(session: Any, path: Path) -> tuple[str, str, list[int | None]]:
    inputs = session.get_inputs()
    if len(inputs) != 1:
        raise InputError(
            f"{path} takes {len(inputs)} inputs ({listing(each.name for each in inputs) or 'none'}), and "
            "urma has only frames to give. Export it with the others as constants."
        )
    name, kind, shape = inputs[0].name, inputs[0].type, _shape(inputs[0])
    if kind not in _TYPES or len(shape) != 4:
        raise InputError(
            f"{path} takes {kind} of {_spelt(shape)}. urma needs a model of colour frames, N×3×H×W or "
            f"N×H×W×3, in one of {listing(_TYPES.values())}."
        )
    return name, _TYPES[kind], shape


def _shape(node: Any) -> list[int | None]:
    return [side if isinstance(side, int) and side > 0 else None for side in node.shape or [None] * 4]


def _spelt(shape: Sequence[int | None]) -> str:
    return "×".join(str(side or "any") for side in shape)
