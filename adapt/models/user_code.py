"""Running the Python that a model file names, and finding the files that a run must keep."""

import argparse
import copy
import importlib
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from urma.adapt.models.deeplab import BUILT_IN
from urma.adapt.models.model_file import ModelFile
from urma.errors import InputError, first_line, listing, suggestion
from urma.system.files import existing_file

_LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
_imported: list[str] = []  # the last model's modules, whose names the next model may use too


class Config(argparse.Namespace, Mapping[str, Any]):
    """Read as `config.MODEL.DEPTH` or as `config["MODEL"]["DEPTH"]`. Code written for yacs does both."""

    def __init__(self, **table: Any) -> None:
        super().__init__(
            **{key: Config(**value) if isinstance(value, dict) else value for key, value in table.items()}
        )

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __contains__(self, key: object) -> bool:
        return key in vars(self)

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))


def construct(maker: Callable[..., object], arguments: dict[str, Any], form: str | None) -> object:
    arguments = copy.deepcopy(arguments)  # a constructor may change them, and the run records them
    if form in (None, "keywords"):
        return maker(**arguments)
    return maker(Config(**arguments) if form == "namespace" else arguments)


def build_network(file: ModelFile) -> tuple[nn.Module, dict[str, Path]]:
    """The network, and the user's code that made it, by path from the folder that it imports from."""
    where, _, name = file.build.rpartition(":")
    if not where or not name:
        raise InputError(
            f"{file.path} has build = '{file.build}'. Write a file and a class, as in network.py:Net, "
            f"or huggingface:NAME, or one of {listing(BUILT_IN)}."
        )
    with imported(file, where) as (module, code):
        network = _call(module, name, file)
    return network, code


@contextmanager
def imported(file: ModelFile, where: str) -> Iterator[tuple[ModuleType, dict[str, Path]]]:
    """The module, whose neighbours can be imported inside the block, and afterwards the code's files."""
    root, module_name = _import_root(file, where)
    local = _importing_from(root, module_name if where.endswith(".py") else None)
    is_written = where.endswith(".py") or file.path.suffix.lower() == ".toml"
    with local if is_written else nullcontext(dict[str, Path]()) as code:  # nothing from beside a download
        try:
            module = importlib.import_module(module_name)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{where}, which {file.path} names, failed to import. {first_line(error)}. "
                "Mend it, or install what it needs."
            ) from error
        yield module, code


def kept_build(file: ModelFile) -> str:
    """`build` as it reads once the code lies beside the model file."""
    where, _, name = file.build.rpartition(":")
    if not where.endswith(".py"):
        return file.build
    return f"{_import_root(file, where)[1].replace('.', '/')}.py:{name}"


def _import_root(file: ModelFile, where: str) -> tuple[Path, str]:
    if not where.endswith(".py"):
        return file.path.parent.resolve(), where
    path = existing_file(file.locate(where), "model's code").resolve()
    if "." in path.stem:
        raise InputError(f"Python cannot import {path}, because its name has a second dot. Rename it.")
    root = path.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    return root, ".".join(path.relative_to(root).with_suffix("").parts)


@contextmanager
def _importing_from(root: Path, own_module: str | None) -> Iterator[dict[str, Path]]:
    """Put `root` first on the path, and afterwards list what was imported from under it."""
    while _imported:
        sys.modules.pop(_imported.pop(), None)
    top = own_module and own_module.partition(".")[0]
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == top}
    before, code = set(sys.modules), dict[str, Path]()
    sys.path.insert(0, str(root))
    importlib.invalidate_caches()
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield code
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        sys.path.remove(str(root))
        for name in set(sys.modules) - before:
            top_file = root / name.partition(".")[0]
            source = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if not (top_file.is_dir() or top_file.with_suffix(".py").is_file()):
                continue
            if source is None or (Path(source).is_relative_to(root) and not _is_library(Path(source))):
                _imported.append(name)
                if source:
                    code[Path(source).relative_to(root).as_posix()] = Path(source)
        sys.modules.update(hidden)
        _imported[:] = [name for name in _imported if name not in hidden]


def _is_library(path: Path) -> bool:
    return any(path.is_relative_to(library) for library in _LIBRARIES)


def maker_in(module: ModuleType, name: str, file: ModelFile) -> Callable[..., object]:
    if not callable(getattr(module, name, None)):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise InputError(f"{file.path} names '{name}', which its code lacks. {suggestion(name, known)}")
    return getattr(module, name)


def _call(module: ModuleType, name: str, file: ModelFile) -> nn.Module:
    maker = maker_in(module, name, file)
    try:
        network = construct(maker, file.arguments, file.arguments_as)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{file.build} failed to build. {first_line(error)}. "
            f"Give what it needs under [arguments] in {file.path}. If it takes them all as one, "
            'add arguments_as = "namespace" or "dict" above.'
        ) from error
    if not isinstance(network, nn.Module):
        raise InputError(f"{file.build} gave no torch.nn.Module. In {file.path}, name something that does.")
    return network
