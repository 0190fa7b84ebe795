"""A module beside what a run has kept of it: describing it alike, and holding it against the graph."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from urma.adapt.models.model import Model
from urma.adapt.models.model_file import ModelFile, are_deep, read_model_file
from urma.adapt.models.modules import model_of, rebuilt
from urma.errors import InputError, UsageError, listing

_FEED = "mean", "std", "scale", "channels", "bits"


def described(
    network: nn.Module, keys: Mapping[str, Any], kept: ModelFile | None = None, bits: int | None = None
) -> Model:
    """`keys` are as `model_of` takes them. Those that are left out are as a run has `kept` them.

    `bits` is the frames' depth, in whose units a mean or a scale that is too large for bytes is taken.
    """
    if kept:
        own = {key: getattr(kept, key) for key in ("activation", "thresholds", "background", "ignore_index")}
        keys = {**_input_of(kept, keys), **own, "size": kept.size, "output": kept.traced_output, **keys}
    if missing := [key for key in ("classes", "mean", "std") if key not in keys]:
        raise UsageError(
            f"A {type(network).__name__} does not say how it was trained, so pass {listing(missing)}. "
            "`classes` names its outputs, in order. It is fed (pixel / 255 - mean) / std, so for pixels "
            "from 0 to 1, pass mean=0 and std=1."
        )
    if not keys.get("bits") and are_deep(keys.get("scale") or 1, np.max(keys["mean"])):
        if bits is None:
            raise UsageError("This mean or scale suits more than 8 bits. Pass the frames' depth, as bits=12.")
        keys = {**keys, "bits": bits}
    return model_of(network, **keys)


def student_of(network: nn.Module, teacher: Model, keys: Mapping[str, Any]) -> Model:
    """It has its teacher's classes, and is fed as that is unless `keys` say otherwise."""
    student = described(network, {**_input_of(teacher.file, keys), **keys})
    if student.classes.names != teacher.classes.names:
        raise UsageError("A student has its teacher's classes. Leave out `classes`.")
    return student


def _input_of(file: ModelFile, keys: Mapping[str, Any]) -> dict[str, Any]:
    """A new mean or std does not take over the old one's scale or channel order."""
    feed = {key: each for key, each in vars(file.input).items() if key not in _FEED or not _feeds(keys)}
    is_name = isinstance(file.classes, list) or file.has_built_in_classes
    return feed | {"classes": file.classes if is_name else file.locate(str(file.classes))}


def _feeds(keys: Mapping[str, Any]) -> bool:
    return "mean" in keys or "std" in keys


def able_to_learn(model: Model, keys: Mapping[str, Any]) -> Model:
    """A run's graph cannot learn, so its class is built again."""
    if not model.file.traced_from:
        return model
    if (network := rebuilt(model)) is None:
        raise InputError(
            f"{model.file.path.parents[1]} was made from a {model.name} in memory, which urma cannot build "
            "again here. To adapt it further, fill one in Python, and pass that: "
            "adapt(load(run, network), images=…, classes=…, mean=…, std=…). urma distil needs no class."
        )
    return described(network, keys, model.file)


@torch.no_grad()
def check_kept(model: Model, model_file: Path) -> None:
    """Refuse a module unless the run's graph, with its weights, gives its scores. Export has only that."""
    own, graph = model.clone().cpu().eval(), Model(read_model_file(model_file))
    graph.load(dict(own.network.state_dict()), model_file)
    assert graph.size
    expected = own(pixels := graph.trial(graph.size))
    if not graph(pixels).allclose(expected, 1e-3, 1e-3 * float(expected.abs().max())):
        raise InputError(
            f"This {model.name} gives other scores than the graph that the run keeps of it. If its code or "
            "arguments have changed since the run began, start a new run. Otherwise forward() depends on "
            "something besides the frames and its state_dict(), such as a counter: take that out."
        )
