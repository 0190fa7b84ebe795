"""Reading a checkpoint that holds objects beside its tensors, without importing or running any of them."""

import pickle
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, TypeGuard

import torch
from torch import Tensor

from urma.errors import InputError

# These would not run either. But no training script stores them, so the file is not what it claims to be.
_SYSTEM_MODULES = "os", "posix", "nt", "sys", "subprocess", "shutil", "socket", "runpy", "importlib", "pty"
_SYSTEM_CALLS = "eval", "exec", "execfile", "open", "__import__"
_PLAIN_VALUES = "PathLike", "terminal_size", "stat_result", "_Environ", "version_info"


def _tensor(storage: Any, offset: int, shape: Any, strides: Any, *_: object) -> Tensor:
    return torch._utils._rebuild_tensor(storage, offset, shape, strides)


_MAKERS: dict[str, Callable[..., object]] = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda make, _kind, arguments, _state: make(*arguments),
}


class StandIn(dict[Any, Any]):
    """In the place of a pickled object. Its items are the object's items and attributes."""

    name: ClassVar[str] = ""  # of the class or function that the file asked for
    dtype: ClassVar[torch.dtype] = torch.uint8  # torch asks a storage's class for this
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any, **_: Any) -> Any:
        if cls.name in _MAKERS:
            return _MAKERS[cls.name](*arguments)
        self = super().__new__(cls)
        self.arguments = arguments
        return self

    def __init__(self, *_: Any, **__: Any) -> None: ...

    def __setstate__(self, state: object) -> None:
        self.update(state if isinstance(state, dict) else {})

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)  # an enum member may be a key

    def __call__(self, *_: Any) -> "StandIn":
        return StandIn()

    def append(self, _: object) -> None: ...

    extend = add = append


def load_without_objects(path: Path) -> object:
    """The file's tensors, containers and plain values, with a `StandIn` for everything else."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> type[StandIn]:
            if name in _SYSTEM_CALLS or (module in _SYSTEM_MODULES and name not in _PLAIN_VALUES):
                raise InputError(
                    f"{path} would call {module}.{name}, and urma runs no code from a checkpoint. "
                    "Do not load it with any other tool either, unless you trust where it came from."
                )
            return type("StandIn", (StandIn,), {"name": f"{module}.{name}"})

    reader = SimpleNamespace(
        __name__=__name__, Unpickler=Unpickler, load=lambda file, **more: Unpickler(file, **more).load()
    )
    with path.open("rb") as file:
        return torch.load(file, "cpu", reader, weights_only=False, encoding="latin1")


def is_module(value: object) -> TypeGuard[StandIn]:
    return isinstance(value, StandIn) and isinstance(value.get("_modules"), dict)


def state_dict_of(module: StandIn) -> dict[str, Tensor]:
    """What state_dict() would give, of a network that was pickled whole."""
    unsaved = module.get("_non_persistent_buffers_set", ())
    unsaved = next(iter(unsaved.arguments), ()) if isinstance(unsaved, StandIn) else unsaved
    own = module.get("_parameters", {}) | module.get("_buffers", {})
    found = {name: value for name, value in own.items() if isinstance(value, Tensor) and name not in unsaved}
    for name, child in module["_modules"].items():
        if is_module(child):
            found |= {f"{name}.{key}": value for key, value in state_dict_of(child).items()}
    return found
