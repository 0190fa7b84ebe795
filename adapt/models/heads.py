"""Finding a network's logits and its head, from the graph that autograd records of one pass."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.nn.modules.batchnorm import _BatchNorm

from urma.adapt.models.model import Model
from urma.adapt.models.outputs import USUAL, Key, class_scores, is_map, main_output
from urma.data.images import Size
from urma.errors import InputError, listing


class Call(NamedTuple):
    """One call of a submodule that has weights."""

    name: str
    module: nn.Module
    nodes: set[Node | None]  # of all that it returned
    scores: bool  # whether that could be class scores
    first: bool  # whether no weights ran before it, so that it reads the frame and no features


class Trace(NamedTuple):
    output: object
    calls: list[Call]  # a module comes after those that it calls


def trace(model: Model, size: Size) -> Trace:
    """No activation is stored, so this needs no more memory than inference."""
    if not model.can_learn:
        with torch.no_grad():
            return Trace(model.outputs(model.trial(size)), [])
    calls: list[Call] = []
    entered: dict[nn.Module, bool] = {}
    names = {
        module: name
        for name, module in model.network.named_modules()
        if name and not isinstance(module, torch.jit.ScriptModule) and _weights(module)
    }

    def enter(module: nn.Module, _inputs: Any) -> None:
        entered[module] = not calls

    def leave(module: nn.Module, _inputs: Any, output: object) -> None:
        linear = any(isinstance(layer, nn.Linear) for layer in module.modules())
        found = [
            scores
            for width in model.widths
            for scores in class_scores(output, width).values()
            if linear or is_map(scores, width)  # or else it is a map that happens to be so wide
        ]
        tensors = found or ([output] if isinstance(output, Tensor) else [])
        nodes = {tensor.grad_fn for tensor in tensors}
        calls.append(Call(names[module], module, nodes - {None}, bool(found), entered[module]))

    with ExitStack() as stack:
        for module in names:
            stack.enter_context(module.register_forward_pre_hook(enter))
            stack.enter_context(module.register_forward_hook(leave))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: Tensor()))
        return Trace(model.outputs(model.trial(size).requires_grad_()), calls)


def find_output(model: Model, seen: Trace) -> Key | None:
    """Where the logits are. Their order says nothing: some networks put the final scores last."""
    if model.file.output is not None:
        return model.file.output
    found = possible_outputs(model, seen)
    if len(found) > 1:
        raise InputError(
            f"The network of {model.file.path} returns class scores as {listing(found)}, and urma cannot "
            f"tell which are the final ones. Set 'output' there. The likeliest is: output = {found[0]!r}"
        )
    return found[0] if found else None


def possible_outputs(model: Model, seen: Trace) -> list[Key | None]:
    """The maps of scores that neither their names nor the head rule out, with the likeliest first.

    An auxiliary head branches off early, so more weights lie behind the final scores.
    """
    maps = {
        key: scores
        for width in model.widths
        for key, scores in class_scores(seen.output, width).items()
        if is_map(scores, width)
    }
    if maps.keys() & USUAL or len(maps) < 2:
        return list(maps)[:1]
    behind = {key: _calls_behind(scores, seen) for key, scores in maps.items()}
    found = [key for key in maps if any(call.name == model.file.head for call in behind[key])]
    found = found or [key for key in maps if behind[key]] or list(maps)
    found = [key for key in found if "aux" not in str(key).lower()] or found

    def depth(key: Key | None) -> tuple[int, int]:
        weights = {weight for call in behind[key] for weight in call.module.parameters(recurse=False)}
        return sum(map(Tensor.numel, weights)), -sum("aux" in call.name.lower() for call in behind[key])

    return sorted(found, key=depth, reverse=True)


def _calls_behind(scores: Tensor, seen: Trace) -> list[Call]:
    nodes = set(_upstream(scores))
    return [call for call in seen.calls if call.nodes & nodes]


def feeds(name: str | None, scores: Tensor, seen: Trace) -> bool:
    nodes = {node for call in seen.calls if call.name == name for node in call.nodes}
    return not nodes.isdisjoint(_upstream(scores))


def features_learn(head: str, scores: Tensor, seen: Trace) -> bool:
    """False where forward() runs all that comes before the head under no_grad()."""
    nodes = set(_upstream(scores))
    apart = (call for call in seen.calls if not f"{head}.".startswith(f"{call.name}."))
    return any(call.nodes & nodes for call in apart if not call.name.startswith(f"{head}."))


def find_head(model: Model, seen: Trace) -> str:
    """The largest submodule that gives the scores with no weights after it.

    Most of the network is no head, unless its name says so or nothing smaller will do.
    """
    scores, half = main_output(seen.output, model.file.output), _weights(model.network) / 2
    usable = [call for call in seen.calls if not call.first and not _only_refines(call.module)]
    small = [call for call in usable if _weights(call.module) <= half or _looks_like_head(call)]
    for calls in small, usable:
        outermost = {node: call for call in calls for node in call.nodes}
        last = {
            outermost[node].name: outermost[node]
            for node in _upstream(scores, outermost)
            if node in outermost
        }
        if len(last) == 1 and (call := last.popitem()[1]).scores:
            return call.name
    raise InputError(
        f"{model.file.path} has no 'head', and urma cannot tell which layer it is. {candidates(scores, seen)}"
    )


def possible_heads(scores: Tensor, seen: Trace) -> list[str]:
    nodes = set(_upstream(scores))
    found = [call.name for call in seen.calls if call.scores and not call.first and call.nodes & nodes]
    return sorted(dict.fromkeys(reversed(found)), key=lambda name: name.count("."))


def candidates(scores: Tensor, seen: Trace) -> str:
    """A sentence with the submodules that could be the head."""
    if not (names := possible_heads(scores, seen)):
        return "Put the layers that turn features into class scores in one submodule, and call that."
    return f'The candidates are {listing(names, 12)}. Write one in the model file: head = "{names[0]}"'


def _upstream(scores: Tensor, ends: Collection[Node | None] = ()) -> Iterator[Node]:
    waiting, met = [scores.grad_fn], set[Node | None]([None])
    while waiting:
        if (node := waiting.pop()) and node not in met:
            met.add(node)
            yield node
            if node not in ends:
                waiting += [earlier for earlier, _ in node.next_functions]


def _looks_like_head(call: Call) -> bool:
    named = any(word in call.name.rpartition(".")[2].lower() for word in ("head", "classifier"))
    return named or not any(call.module.children())


def _only_refines(module: nn.Module) -> bool:
    """Learned upsampling or normalising of the scores, which comes after the head."""
    if isinstance(module, nn.ConvTranspose2d):
        return module.in_channels == module.out_channels
    return isinstance(module, _BatchNorm)


def _weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
