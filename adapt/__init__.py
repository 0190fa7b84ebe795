"""Train a source model, adapt one to unlabelled frames, and distil a smaller one."""

import importlib
from typing import TYPE_CHECKING

from urma.errors import require

if TYPE_CHECKING:
    from urma.adapt.adaptation import adapt
    from urma.adapt.commands.init import init
    from urma.adapt.distillation import distil
    from urma.adapt.picking import pick
    from urma.adapt.training import train

__all__ = ["adapt", "distil", "init", "pick", "train"]
_HOMES = {
    "adapt": "adaptation",
    "distil": "distillation",
    "init": "commands.init",
    "pick": "picking",
    "train": "training",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that reading the settings for --help loads no torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require("adapt", f"urma {name}", "torch", "safetensors", "tomli_w")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
