"""From whatever a network or its head returns to class logits."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.autograd.graph import Node

from urma.errors import suggestion

Key = str | int

USUAL = "out", "logits"
ACTIVATIONS = "none", "softmax", "sigmoid"
_RESHAPES = (
    "Upsample",
    "View",
    "Clone",
    "Slice",
    "Permute",
    "ToCopy",
    "Squeeze",
    "Unsqueeze",
    "Select",
    "Alias",
)
_LEAST = 1e-7


def parts(output: object) -> dict[Key, object]:
    """The members of a dict, a tuple, a list or a record, with the likeliest logits first."""
    if isinstance(output, Mapping):
        found = dict(output)
    elif isinstance(output, tuple | list):
        found = dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    else:
        found = vars(output) if is_dataclass(output) or isinstance(output, SimpleNamespace) else {}
    order = sorted(found, key=lambda key: (key != "out", key != "logits", "aux" in str(key).lower()))
    return {key: found[key] for key in order if found[key] is not None}


def main_output(output: object, key: Key | None = None) -> Tensor:
    """The scores among what a network returns: at `key`, or else where they usually are."""
    if isinstance(output, Tensor):
        return output
    if isinstance(output, tuple | list) and str(key).removeprefix("-").isdecimal():
        return main_output(output[int(key or 0)])
    found = parts(output)
    if not found:
        raise TypeError(f"it returned {type(output).__name__} and no tensor")
    if key is not None and key not in found:
        raise LookupError(f"it returned no output '{key}'. {suggestion(str(key), map(str, found))}")
    return main_output(next(iter(found.values())) if key is None else found[key])


def class_scores(output: object, channels: int) -> dict[Key | None, Tensor]:
    """The members that could be scores: N×C×H×W, or N×…×C, as a linear layer gives. Likeliest first."""
    if isinstance(output, Tensor):
        fits = is_map(output, channels) or (output.ndim in (3, 4) and output.shape[-1] == channels)
        return {None: output} if fits and output.is_floating_point() else {}
    members = {key: class_scores(part, channels) for key, part in parts(output).items()}
    return {key: next(iter(found.values())) for key, found in members.items() if found}


def tensors_in(output: object, name: str = "") -> dict[str, Tensor]:
    """Every tensor in it, by a name such as 1.masks."""
    if isinstance(output, Tensor):
        return {name or "0": output}
    members = (tensors_in(part, f"{name}.{key}".lstrip(".")) for key, part in parts(output).items())
    return {key: tensor for member in members for key, tensor in member.items()}


def is_map(scores: Tensor, channels: int) -> bool:
    return scores.ndim == 4 and scores.shape[1] == channels


def activation_of(scores: Tensor) -> str:
    """What last touched these scores, resizing aside. They must carry autograd's graph."""
    return _last_activation(scores.grad_fn)


def _last_activation(node: Node | None) -> str:
    while node and node.name().startswith(_RESHAPES):
        node = node.next_functions[0][0]
    name = node.name().partition("Backward")[0].lower() if node else "none"
    if node and name in ("cat", "stack"):  # a head for each class
        return (
            "sigmoid"
            if {_last_activation(part) for part, _ in node.next_functions} == {"sigmoid"}
            else "none"
        )
    return name if name in ACTIVATIONS else "none"


def activation_in(maps: Tensor) -> str:
    """The same, from the values of N×C×H×W scores alone."""
    if not 0 <= maps.min() <= maps.max() <= 1.001:
        return "none"
    return "softmax" if maps.shape[1] > 1 and (maps.sum(1) - 1).abs().max() < 0.02 else "sigmoid"


def undone(scores: Tensor, activation: str | None) -> Tensor:
    """As they were before a last softmax or sigmoid."""
    if activation == "softmax":
        return (scores.float() + _LEAST).log()
    if activation == "sigmoid":
        return (scores.float() + _LEAST).log() - (1 - scores.float() + _LEAST).log()
    return scores


def as_logits(scores: Tensor, activation: str | None) -> Tensor:
    """Undo a last softmax or sigmoid, and make a single channel the second of two classes."""
    scores = undone(scores, activation)
    return torch.cat([-scores, scores], 1) / 2 if scores.shape[1] == 1 else scores
