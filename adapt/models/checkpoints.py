"""Weights on disk: read without running code, and loaded whole or not at all."""

import hashlib
import pickle
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from urma.adapt.models.pickles import is_module, load_without_objects, state_dict_of
from urma.adapt.models.weight_names import AVERAGE, renamed
from urma.adapt.models.weight_names import Weights as Weights
from urma.errors import InputError, listing
from urma.system.files import existing_file, write_bytes
from urma.system.shortages import lacking_memory
from urma.system.signatures import GZIP, HDF5, sniff
from urma.system.text import command_line

FORMAT = "1"
MAX_BYTES = 16 * 10**9
TORCHSCRIPT, EXPORTED = "TorchScript", "torch.export"
_TINY = 1e-15
_DEEPEST = 6  # of the containers around a state dict
_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "net")
_PICKLES = (b"PK", b"\x80")  # how torch.save's two formats begin
_WAYS_OUT = {GZIP: "Unpack it.", HDF5: "urma takes PyTorch's."}


def read_weights(path: Path) -> Weights:
    """The state dict in a checkpoint, and any moving average of it under a prefix that says so."""
    content = read_checkpoint(path)
    if not (weights := _state_dict(content, _DEEPEST)):
        raise InputError(f"{path} holds no state dict. Save the network's state_dict(), and use that.")
    return weights


def read_checkpoint(path: Path) -> object:
    """All that a safetensors or torch.save file holds, but with a stand-in for each pickled object."""
    if existing_file(path, "weights file").stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**9} GB. Save the network's state_dict() alone.")
    with path.open("rb") as file:
        start = file.read(64)
    is_safetensors = start[4:9] == b"\0\0\0\0{"  # the header's length, and then the header
    if not is_safetensors and (kind := sniff(start)):
        raise InputError(f"{path} is {kind}, not weights. {_WAYS_OUT.get(kind, 'Download the real file.')}")
    if kind := program_kind(path):
        raise InputError(
            f"{path} is a {kind} program, and urma runs no code from a checkpoint. Save the network's "
            f"state_dict(), or let it teach a new network: urma init {command_line(path)} --images DIR"
        )
    try:
        return safetensors.torch.load_file(path) if is_safetensors else _unpickled(path, start)
    except Exception as error:
        if isinstance(error, InputError) or lacking_memory(error):
            raise
        if "file in archive" in str(error) or (zipfile.is_zipfile(path) and "version" in str(error)):
            raise InputError(f"{path} is a zip archive, not weights. Unpack it.") from error
        raise InputError(f"{path} is damaged or holds no weights. Replace it.") from error


def program_kind(path: Path) -> str | None:
    """TORCHSCRIPT or EXPORTED, where the file holds a whole network with its forward pass."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except (OSError, zipfile.BadZipFile):
        return None
    if "constants.pkl" in names:
        return TORCHSCRIPT
    return EXPORTED if names & {"archive_format", "serialized_exported_program.json"} else None


def _unpickled(path: Path, start: bytes) -> object:
    with path.open("rb") as file, warnings.catch_warnings():  # given a path, torch goes by its suffix
        warnings.simplefilter("ignore")
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:  # it names an object. TorchScript and tar files fail otherwise
            if not start.startswith(_PICKLES):
                raise
            return load_without_objects(path)


def _state_dict(content: object, depth: int) -> Weights:
    """The tensors under a usual key, or else at the top, or else under keys that hold nothing else."""
    if not isinstance(content, dict) or not depth:
        return {}
    parts = {
        key: state_dict_of(part) if is_module(part) else part
        for key, part in (state_dict_of(content) if is_module(content) else content).items()
        if isinstance(key, str)
    }
    _undo_mmengines_swap(parts)
    averages: Weights = {}
    for key in filter(AVERAGE.search, parts):
        found = _flattened(parts[key], key, depth)
        if key not in found and any(value.ndim > 1 for value in found.values()):  # and no average loss
            averages |= found
    for key in _WRAPPERS:
        if found := _state_dict(parts.get(key), depth - 1):
            return found | averages
    top = {key: value for key, value in parts.items() if isinstance(value, Tensor)}
    inner: Weights = {}  # load_weights takes the one whose keys fit
    for key, part in parts.items():
        if isinstance(part, dict) and all(isinstance(value, Tensor) for value in part.values()):
            inner |= _flattened(part, key, depth)
    return (top if len(top) > len(inner) else inner) | averages


def _flattened(value: object, name: str, depth: int) -> Weights:
    if isinstance(value, Tensor):
        return {name: value}
    if not isinstance(value, dict | list) or not depth:
        return {}
    members = dict(enumerate(value)) if isinstance(value, list) else value
    found: Weights = {}
    for key, member in (state_dict_of(value) if is_module(value) else members).items():
        found |= _flattened(member, f"{name}.{key}", depth - 1)
    return found


def _undo_mmengines_swap(parts: dict[str, object]) -> None:
    """Its EMAHook saves the average as state_dict, and the last weights as ema_state_dict."""
    last = parts.get("ema_state_dict")
    if parts.keys() >= {"meta", "state_dict"} and isinstance(last, dict) and "steps" in last:
        parts["ema_state_dict"] = parts["state_dict"]
        parts["state_dict"] = {key: value for key, value in last.items() if key != "steps"}


def write_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    plain = {key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in weights.items()}
    write_bytes(path, safetensors.torch.save(plain, {"urma_format": FORMAT}))


def under(prefix: str, weights: Mapping[str, Tensor]) -> Weights:
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}


def load_weights(network: nn.Module, weights: Weights, path: Path, ema: bool | None = None) -> None:
    wanted = network.state_dict()
    weights = renamed(weights, wanted, path, ema)
    for key in wanted:  # a step counter, which old checkpoints lack and inference never reads
        if key.endswith("num_batches_tracked"):
            weights.setdefault(key, wanted[key])
    tied = {value.data_ptr(): weights[key] for key, value in wanted.items() if key in weights}
    for key, value in wanted.items():  # safetensors stores a shared tensor under one of its names
        if key not in weights and value.numel() and value.data_ptr() in tied:
            weights[key] = tied[value.data_ptr()]
    differences = {
        "It lacks": [key for key in wanted if key not in weights],
        "The network has no": [key for key in weights if key not in wanted],
        "Shapes differ for": [
            f"{key} ({list(weights[key].shape)} in the file, {list(value.shape)} in the network)"
            for key, value in wanted.items()
            if key in weights and weights[key].shape != value.shape
        ],
    }
    found = " ".join(f"{what} {listing(keys, 3)}." for what, keys in differences.items() if keys)
    if found:
        raise InputError(
            f"{path} does not fit the network. {found} "
            "Check that the network, its arguments and its classes are those that it was saved with."
        )
    broken = [key for key, value in weights.items() if value.isnan().any()]
    if broken:
        raise InputError(f"{path} has NaN in {listing(broken, 3)}. Use an earlier checkpoint.")
    network.load_state_dict(weights)


def weights_hash(weights: Mapping[str, Tensor]) -> str:
    """Of the values' bytes in order, with no names. Stored runs hold it, so it must not change."""
    digest = hashlib.sha256()
    for value in weights.values():
        digest.update(value.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


@torch.no_grad()
def flush_tiny_weights(network: nn.Module) -> str | None:
    """Zero what weight decay has all but erased, and return the hash from before if there was any.

    Such weights add nothing to a sum, but they and their products are subnormal numbers, with which Intel's
    processors are many times slower. Half of a published CGNet's weights are among them.
    """
    statistics = (values for name, values in network.named_buffers() if "running_" in name)
    tensors = [values for values in (*network.parameters(), *statistics) if values.is_floating_point()]
    if not any(((values.abs() < _TINY) & (values != 0)).any() for values in tensors):
        return None
    before = weights_hash(network.state_dict())
    for values in tensors:
        values.masked_fill_(values.abs() < _TINY, 0)
    return before
