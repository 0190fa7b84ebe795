"""What a caller passes in place of paths: modules, frames and labels in memory."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from torch import nn

from urma.adapt.models.modules import Numbers
from urma.adapt.settings import SettingChanges
from urma.data.arrays import Arrays
from urma.errors import UsageError, listing
from urma.runs.folder import Run, resume_command


class ModuleKeys(TypedDict, total=False):
    """What a model file would say of a module, besides its classes, mean and std."""

    scale: float | None
    channels: str | None
    resize: str | None
    head: str | None
    output: str | int | None
    activation: str | None
    thresholds: Numbers | dict[str, float] | None
    background: str | None
    ignore_index: int | None


class Keywords(SettingChanges, ModuleKeys, total=False):
    pass


@dataclass(frozen=True)
class InMemory:
    """Each is under the name of the argument that it came as."""

    model: nn.Module | None = None
    student: nn.Module | None = None
    images: Arrays | None = None
    labels: Any = None  # pairs of a frame and its class indices
    keys: Mapping[str, Any] = field(default_factory=dict)  # that describe the module

    @property
    def names(self) -> list[str]:
        return [name for name, value in vars(self).items() if name != "keys" and value is not None]


def set_apart(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A command's arguments, with all that is no path moved to `in_memory`."""
    rest, settings = dict(arguments), dict(arguments.get("settings", {}))
    held = {
        name: rest.pop(name)
        for name in ("model", "student", "images", "labels", "classes")
        if not _is_paths(rest.get(name), several=name in ("images", "labels"))
    }
    keys = {name: rest.get(name) for name in ("mean", "std")}
    keys |= {name: settings.pop(name, None) for name in ModuleKeys.__annotations__}
    keys["classes"] = held.pop("classes", rest.pop("classes", None) if "model" in held else None)
    if "images" in held:
        if rest.get("data") or rest.get("city"):
            raise UsageError("Give either images, or data and city.")
        held["images"] = Arrays(held["images"])
    keys = {name: value for name, value in keys.items() if value is not None}
    return rest | {"settings": settings, "in_memory": InMemory(**held, keys=keys)}


def _is_paths(value: object, several: bool) -> bool:
    if several and isinstance(value, Sequence) and not isinstance(value, str):
        return all(isinstance(each, str | os.PathLike) for each in value)
    return isinstance(value, str | os.PathLike | None)


def check_passed_again(run: Run, given: frozenset[str]) -> None:
    """A run holds only a graph of a module, which cannot learn, and only a sample of the frames."""
    if missing := [name for name in run.in_memory if name not in given]:
        words = {"model": "module", "student": "student", "images": "frames"}
        raise UsageError(
            f"{run.folder} was started from Python, with its {listing(words[name] for name in missing)} in "
            f"memory. To resume it, pass the same again, in Python: {resume_command(run)}"
        )
