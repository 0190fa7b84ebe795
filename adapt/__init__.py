"""Train a source model, adapt one to unlabelled frames, and distil a smaller one."""

import importlib
from typing import TYPE_CHECKING

from urma.errors import require

if TYPE_CHECKING:
    from urma.adapt.commands.adapt import adapt
    from urma.adapt.commands.distil import distil
    from urma.adapt.commands.init import init
    from urma.adapt.commands.load import load
    from urma.adapt.commands.pick import pick
    from urma.adapt.commands.train import train

__all__ = ["adapt", "distil", "init", "load", "pick", "train"]


def __getattr__(name: str) -> object:
    """Import on first use, so that reading the settings for --help loads no torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require("adapt", f"urma {name}", "torch", "safetensors", "tomli_w")
    return getattr(importlib.import_module(f"{__name__}.commands.{name}"), name)
