"""An Ultralytics checkpoint as a model file would say it. Its pickled objects are read, and never run."""

import importlib
import importlib.util
import re
from pathlib import Path
from typing import Any

from torch import nn

from urma.adapt.models.checkpoints import read_checkpoint
from urma.adapt.models.class_names import usable_names
from urma.adapt.models.detectors import WAY_OUT
from urma.adapt.models.pickles import is_module
from urma.errors import InputError, UnavailableError

_HOME, _CLASS = "ultralytics.nn.tasks", "SemanticSegmentationModel"
_ACTIVATION = re.compile(r"(torch\.)?nn\.[A-Z]\w*\([\d., ]*\)")  # which the library passes to eval()


def model_table(path: Path) -> dict[str, Any] | None:
    """None for any other checkpoint."""
    content = read_checkpoint(path)
    network = (content.get("ema") or content.get("model")) if isinstance(content, dict) else None
    if not is_module(network) or not network.name.startswith("ultralytics."):
        return None
    if network.name != f"{_HOME}.{_CLASS}":
        raise InputError(
            f"{path} holds Ultralytics' {network.name.rpartition('.')[2]}, which detects objects or "
            f"instances, or does another task. {WAY_OUT} Ultralytics names those -sem."
        )
    if importlib.util.find_spec("ultralytics") is None:
        raise UnavailableError(f"{path} is a model of Ultralytics. Run: pip install ultralytics")
    layout = {key: value for key, value in network["yaml"].items() if key != "yaml_file"}
    _check_layers(layout, path)
    names = network["names"]
    return {
        "build": f"{_HOME}:{_CLASS}",
        "weights": str(path.absolute()),
        "arguments": {"cfg": layout, "ch": layout.get("channels", 3), "verbose": False},
        "classes": usable_names(names[place] for place in range(len(names))),
        "input": {"scale": 255},
    }


def _check_layers(layout: dict[str, Any], path: Path) -> None:
    """The library calls whatever the layout names."""
    layers = importlib.import_module("ultralytics.nn.modules")
    for _, _, name, _ in layout["backbone"] + layout["head"]:
        kind = getattr(nn if name.startswith("nn.") else layers, name.removeprefix("nn."), None)
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise _refusal(path, name)
    if (activation := layout.get("activation")) and not _ACTIVATION.fullmatch(str(activation)):
        raise _refusal(path, activation)


def _refusal(path: Path, name: object) -> InputError:
    return InputError(
        f"{path} names {name!r}, which is no layer of Ultralytics or torch, and urma runs no code from a "
        "checkpoint. Upgrade ultralytics, or write a model file that builds the network."
    )
