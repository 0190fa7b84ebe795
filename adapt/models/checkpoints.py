"""Weights on disk: read without running code, and loaded whole or not at all."""

import argparse
import hashlib
import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from urma.errors import InputError, listing
from urma.system.files import existing_file, write_bytes
from urma.system.shortages import lacking_memory
from urma.system.signatures import GZIP, HDF5, sniff

Weights = dict[str, Tensor]

FORMAT = "1"
MAX_BYTES = 16 * 10**9
_TINY = 1e-15
_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "net")
_DECORATIONS = ("module", "_orig_mod")
_PICKLES = (b"PK", b"\x80")  # how torch.save's two formats begin
_WAYS_OUT = {GZIP: "Unpack it.", HDF5: "urma takes PyTorch's."}
# Plain values that training scripts store beside the weights, under each name that they have had.
_HARMLESS: list[Any] = [
    *(
        (maker, f"numpy.{core}.multiarray.{maker.__name__}")
        for maker in (np.float64().__reduce__()[0], np.empty(0).__reduce__()[0])
        for core in ("core", "_core")
        if callable(maker)
    ),
    np.dtype,
    np.ndarray,
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
    argparse.Namespace,
    *((PurePosixPath, f"{home}.PosixPath") for home in ("pathlib", "pathlib._local")),
    *((PureWindowsPath, f"{home}.WindowsPath") for home in ("pathlib", "pathlib._local")),
    *(
        (OrderedDict, f"{home}.AttributeDict")
        for home in (
            "lightning.fabric.utilities.data",
            "lightning_fabric.utilities.data",
            "lightning.pytorch.utilities.parsing",
            "pytorch_lightning.utilities.parsing",
        )
    ),
]


def read_weights(path: Path) -> Weights:
    if existing_file(path, "weights file").stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**9} GB. Save the network's state_dict() alone.")
    with path.open("rb") as file:
        start = file.read(64)
    is_safetensors = start[4:9] == b"\0\0\0\0{"  # the header's length, and then the header
    if not is_safetensors and (kind := sniff(start)):
        raise InputError(f"{path} is {kind}, not weights. {_WAYS_OUT.get(kind, 'Download the real file.')}")
    try:
        if is_safetensors:
            return safetensors.torch.load_file(path)
        with (
            path.open("rb") as file,  # given a path, torch goes by its suffix
            torch.serialization.safe_globals(_HARMLESS),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        if lacking_memory(error):
            raise
        raise InputError(f"{path} {_why_unread(path, start, error)}") from error
    return _state_dict(content, path)


def _why_unread(path: Path, start: bytes, error: Exception) -> str:
    way_out = "Save the network's state_dict() alone, and use that."
    if isinstance(error, pickle.UnpicklingError) and start.startswith(_PICKLES):
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        example = f", such as {named[1]}" if named else ""
        return f"holds more than tensors{example}, and urma runs no code from a checkpoint. {way_out}"
    if "TorchScript" in str(error):
        return f"is a TorchScript program, which cannot be adapted. {way_out}"
    if "file in archive" in str(error) or (zipfile.is_zipfile(path) and "version" in str(error)):
        return "is a zip archive, not weights. Unpack it."
    return "is damaged or holds no weights. Replace it."


def _state_dict(content: object, path: Path) -> Weights:
    """The tensors under a usual key, or else at the top, or else under keys that hold nothing else."""

    def tensors(table: object) -> Weights:
        pairs = table.items() if isinstance(table, dict) else ()
        return {key: value for key, value in pairs if isinstance(key, str) and isinstance(value, Tensor)}

    while isinstance(content, dict):
        if usual := next((key for key in _WRAPPERS if isinstance(content.get(key), dict)), None):
            content = content.pop(usual)  # pop, so that a dict which holds itself ends the loop
            continue
        inner = {
            key: found
            for key, part in content.items()
            if (found := tensors(part)) and len(found) == len(part)
        }
        if len(tensors(content)) > sum(map(len, inner.values())):
            return tensors(content)
        if inner:  # load_weights takes the one whose keys fit
            return {f"{key}.{name}": value for key, found in inner.items() for name, value in found.items()}
        break
    raise InputError(f"{path} holds no state dict. Save the network's state_dict(), and use that.")


def write_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    plain = {key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in weights.items()}
    write_bytes(path, safetensors.torch.save(plain, {"urma_format": FORMAT}))


def under(prefix: str, weights: Mapping[str, Tensor]) -> Weights:
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}


def load_weights(network: nn.Module, weights: Weights, path: Path) -> None:
    wanted = network.state_dict()
    weights = renamed(weights, wanted, path)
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


def renamed(weights: Weights, wanted: Weights, path: Path) -> Weights:
    """Without what DataParallel, torch.compile and training frameworks add to the keys."""

    def bare(key: str) -> str:
        return ".".join(part for part in key.split(".") if part not in _DECORATIONS)

    if weights.keys() == wanted.keys():
        return dict(weights)
    names = {bare(key): key for key in wanted}
    found = {bare(key): value for key, value in weights.items()}
    prefixes = sorted({"", *(key[: end + 1] for key in found for end, sign in enumerate(key) if sign == ".")})
    fits = {prefix: sum(prefix + name in found for name in names) for prefix in prefixes}
    prefix = max(prefixes, key=fits.__getitem__)
    rivals = [other.rstrip(".") for other in prefixes if fits[other] == fits[prefix] > len(names) / 2]
    if prefix and len(rivals) > 1:
        raise InputError(
            f"{path} holds several networks that fit: {listing(rivals)}. Save the state_dict() of one alone."
        )
    return {names.get(key, key): value for key, value in under(prefix, found).items()}
