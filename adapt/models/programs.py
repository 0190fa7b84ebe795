"""A torch.export or TorchScript file in the place of a network. It labels frames, and cannot learn."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_map, tree_map_only, tree_unflatten
from typing_extensions import Self

from urma.adapt.models.checkpoints import EXPORTED, MAX_BYTES, TORCHSCRIPT, program_kind
from urma.data.images import Frame, Size, resize_frame
from urma.errors import InputError, first_line
from urma.system.files import existing_file, sha256
from urma.system.shortages import lacking_memory

# The parts of a .pt2 archive that hold the graph and plain tensors. The others are pickles or machine code.
_PLAIN = re.compile(
    r"[^/]+/(archive_\w+|byteorder|\.data/\w+|models/model\.json"
    r"|data/(weights|constants)/(\w+_config\.json|(weight|tensor)_\d+))"
)


class Program(nn.Module):
    size: Size | None = None  # the only one that it takes
    metadata: dict[str, str]

    def bare(self, frame: Frame, size: Size) -> Callable[[], object]:
        """A run of the program alone, for timing."""
        fed = torch.tensor(resize_frame(frame, size)).permute(2, 0, 1)[None].contiguous() / 255
        return torch.no_grad()(lambda: self(fed))


def open_program(path: Path, stretches: bool = True) -> Program:
    """If it `stretches`, a program for one size takes frames of any."""
    if existing_file(path, "program").stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**9} GB, which urma does not load.")
    if (kind := program_kind(path)) is None:
        raise InputError(
            f"{path} is neither a {EXPORTED} nor a {TORCHSCRIPT} program. If it is a checkpoint, name it as "
            "'weights', and the network's code as 'build'. If it is damaged, copy it again."
        )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return Exported(path, stretches) if kind == EXPORTED else Scripted(path)
    except Exception as error:
        if isinstance(error, InputError) or lacking_memory(error):
            raise
        raise InputError(
            f"torch {torch.__version__} cannot load the {kind} program {path}. {first_line(error)}. "
            "Save it again with this version of torch, on the CPU, or export it to ONNX."
        ) from error


def without_pickles(archive: Path | io.BytesIO, name: object) -> io.BytesIO:
    """A .pt2 archive with its graph and its plain tensors alone."""
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(plain := io.BytesIO(), "w") as target:
        members = [member for member in source.infolist() if _PLAIN.fullmatch(member.filename)]
        if sum(member.file_size for member in members) > MAX_BYTES:
            raise InputError(f"{name} unpacks to over {MAX_BYTES // 10**9} GB, which urma does not load.")
        tables = [json.loads(source.read(each)) for each in members if each.filename.endswith("_config.json")]
        if not tables or any(entry["use_pickle"] for table in tables for entry in table["config"].values()):
            raise InputError(
                f"{name} holds its weights as pickles or as compiled code, which urma does not run. "
                "Save a network of plain tensors with torch.export.save() of torch 2.10 or later."
            )
        for member in members:
            target.writestr(member.filename, source.read(member))
    return plain


class _Shared:
    """Keeps a module out of its owner's state, and out of its copies."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Scripted(Program):
    """It runs a frame at a time, since a trace may hold the number of frames as a constant.

    Its state is the file's digest, since a frozen or quantised program has no plain weights.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        extras = {"config.txt": b""}  # where Ultralytics keeps its metadata
        self.path, self._on = path, _Shared({torch.device("cpu"): _scripted(path, "cpu", extras)})
        self.register_buffer("digest", torch.tensor([*bytes.fromhex(sha256(path))]).byte())
        stated = json.loads(extras["config.txt"]) if extras["config.txt"].startswith(b"{") else {}
        self.metadata = {key: str(value) for key, value in stated.items()}

    def forward(self, fed: Tensor) -> object:
        if fed.device not in self._on.value:
            self._on.value[fed.device] = _scripted(self.path, fed.device, {})
        plainly = torch.jit.optimized_execution(False)  # type: ignore[attr-defined]
        with torch.autocast(fed.device.type, enabled=False), plainly:
            return _in_batches(self._on.value[fed.device], fed.float().contiguous(), 1)


def _scripted(path: Path, device: torch.device | str, extras: dict[str, bytes]) -> nn.Module:
    with path.open("rb") as file:
        return torch.jit.load(file, device, extras).float().eval()


class Exported(Program):
    """Its tensors lie under `module`, by the names that they had in the network."""

    def __init__(self, path: Path, stretches: bool) -> None:
        super().__init__()
        with zipfile.ZipFile(plain := without_pickles(path, path), "a") as archive:
            archive.writestr(f"{archive.namelist()[0].partition('/')[0]}/data/sample_inputs/model.pt", b"")
        program = torch.export.load(io.BytesIO(plain.getvalue()))
        _check_in_eval_mode(program.graph, path)
        self._program, self._stretches, self.metadata = _Shared(program), stretches, {}
        self._sides = _Shared(_input_sides(program, path))
        batch, _, height, width = (side if isinstance(side, int) else None for side in self._sides.value)
        self.batch, self.size = batch, Size(width, height) if height and width else None
        self.module = _tree(program.state_dict, program.constants)

    def forward(self, fed: Tensor) -> object:
        if self.size and self._stretches and fed.shape[2:] != self.size[::-1]:
            fed = F.interpolate(fed, self.size[::-1], mode="bilinear", antialias=True)
        self._check_size(fed.shape[2:])
        return _in_batches(self._run, fed, self.batch) if self.batch else self._run(fed)

    def _check_size(self, shape: Sequence[int]) -> None:
        """Outside what it was traced for, the graph may run and yet differ from the network."""
        ranges, bound = self._program.value.range_constraints, dict[object, int]()
        for side, given in zip(self._sides.value[2:], shape, strict=True):
            fits = given == side if isinstance(side, int) else bound.setdefault(side, given) == given
            if limits := ranges.get(side):
                fits = (
                    fits
                    and given >= int(limits.lower)
                    and (limits.upper > 2**31 or given <= int(limits.upper))
                )
            if not fits:
                raise ValueError("its graph was traced for frames of another size")

    def _run(self, fed: Tensor) -> object:
        program = self._program.value
        tensors: dict[str, Tensor] = dict(self.module.named_parameters(remove_duplicate=False))
        tensors |= dict(self.module.named_buffers(remove_duplicate=False))
        inputs = [
            tensors[spec.target] if spec.target else fed for spec in program.graph_signature.input_specs
        ]
        results = _Interpreter(program.graph_module, self.module, fed.device).run(*inputs)
        specs = zip(results, program.graph_signature.output_specs, strict=True)
        returned = [result for result, spec in specs if spec.kind.name == "USER_OUTPUT"]
        return tree_unflatten(returned, program.call_spec.out_spec)


class _Interpreter(fx.Interpreter):
    """It frees a graph of the device and the types that it was traced with.

    BatchNorm runs as a layer, so that hooks can read the preprocessing from it.
    """

    def __init__(self, graph: fx.GraphModule, tensors: nn.Module, device: torch.device) -> None:
        super().__init__(graph)
        self.device, self.extra_traceback = device, False
        self.norms = {
            id(each.running_mean): each for each in tensors.modules() if isinstance(each, nn.BatchNorm2d)
        }

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is torch.ops.aten._assert_tensor_metadata.default:
            return None
        if target is torch.ops.aten.batch_norm.default and args[0].ndim == 4:
            norm = self.norms.get(id(args[3]))
            if norm and norm.weight is args[1] and norm.bias is args[2]:
                norm.eps = args[7]
                return norm.eval()(args[0])
        args, kwargs = tree_map_only(torch.device, lambda _: self.device, (args, kwargs))
        return target(*args, **kwargs)


def _input_sides(program: torch.export.ExportedProgram, path: Path) -> list[Any]:
    """Each a number, or the symbol of a free side."""
    names = program.graph_signature.user_inputs
    taken = [node.meta.get("val") for node in program.graph.nodes if node.name in names]
    if (
        len(names) != 1
        or not isinstance(fed := taken[0], Tensor)
        or fed.ndim != 4
        or not fed.is_floating_point()
    ):
        raise InputError(f"{path} must take one float N×C×H×W tensor, and nothing else. Export it so.")
    return [side.node.expr if isinstance(side, torch.SymInt) else side for side in list[Any](fed.shape)]


def _check_in_eval_mode(graph: fx.Graph, path: Path) -> None:
    for node in graph.nodes:
        if node.target is torch.ops.aten.batch_norm.default and node.args[5] and node.args[3] is not None:
            raise InputError(f"{path} was exported in training mode. Call eval(), and export it again.")


def _tree(state: dict[str, Any], constants: dict[str, Any]) -> nn.Module:
    root = nn.Module()
    for name, tensor in (*state.items(), *constants.items()):
        *path, last = name.split(".")
        owner = root
        for depth, part in enumerate(path, 1):
            if part not in dict(owner.named_children()):
                variance = state.get(".".join([*path[:depth], "running_var"]))
                owner.add_module(
                    part, nn.Module() if variance is None else nn.BatchNorm2d(len(variance), affine=False)
                )
            owner = owner.get_submodule(part)
        if name in state and (isinstance(tensor, nn.Parameter) or getattr(owner, last, 0) is None):
            owner.register_parameter(last, nn.Parameter(tensor.detach().clone(), requires_grad=False))
        else:
            owner.register_buffer(last, tensor.detach().clone(), name in state)
    return root


def _in_batches(run: Callable[[Tensor], object], fed: Tensor, batch: int) -> object:
    """The last batch is filled up with copies."""
    if fed.shape[0] == batch:
        return run(fed)
    outputs = [run(torch.cat([part] * batch)[:batch]) for part in fed.split(batch)]

    def joined(*parts: Any) -> object:
        has_frames = isinstance(parts[0], Tensor) and parts[0].shape[:1] == (batch,)
        return torch.cat(parts)[: len(fed)] if has_frames else parts[0]

    return tree_map(joined, *outputs)
