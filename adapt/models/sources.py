"""What MODEL names: a model file, a run, a published checkpoint, or a library's saved model."""

from contextlib import suppress
from pathlib import Path

from urma.adapt.models import hub, huggingface, ultralytics_checkpoints
from urma.adapt.models.checkpoints import program_kind
from urma.adapt.models.families import FAMILIES, family_named
from urma.adapt.models.model_file import ModelFile, from_table, is_onnx, read_model_file
from urma.data import cityscapes
from urma.errors import InputError, listing
from urma.runs.folder import RUNS
from urma.system.files import StrPath, existing_file, read_toml
from urma.system.text import command_line

_CHECKPOINTS = ".pth", ".pt", ".ckpt", ".safetensors", ".bin", ".tar", ".pkl"
_OTHERS = ".onnx", ".engine", ".pt2", ".torchscript", ".py", ".json"


def is_run(path: Path) -> bool:
    """A folder that is nothing else counts, so that it gets the error of a missing run."""
    return path.is_dir() and ((path / "run.json").exists() or not (path / huggingface.CONFIG).exists())


def is_hub_name(path: Path) -> bool:
    """A mistyped path must not become a download."""
    local = path.parent.is_dir() or path.parent == RUNS
    a_file = path.suffix.lower() in (".toml", *_CHECKPOINTS, *_OTHERS)
    return hub.is_repository(path.as_posix()) and not local and not a_file


def only_teaches(path: Path) -> bool:
    """Whether this model file or run holds a network that cannot learn. Nothing is built to tell."""
    with suppress(InputError):  # loading it will say what is wrong
        file = path / "model" / "model.toml" if path.is_dir() else path
        table = read_toml(file, "model file")
        build, weights = (str(table.get(key, "")).strip() for key in ("build", "weights"))
        draft = ModelFile(file, build, [])
        if build:  # a module's class is built again from its graph
            return draft.is_program and "traced_from" not in table
        return is_onnx(weights) or bool(program_kind(draft.locate(weights)))
    return False


def named_classes(classes: StrPath) -> str:
    """As a model file anywhere would name them."""
    built_in = str(classes).lower() in cityscapes.CLASS_SETS
    return str(classes if built_in else Path(classes).expanduser().absolute())


def origin(model: StrPath) -> str:
    """MODEL as a run records it."""
    return Path(model).as_posix() if is_hub_name(Path(model)) else str(Path(model).resolve())


def model_file_of(path: Path, family: str | None, classes: StrPath | None) -> ModelFile:
    """`family` and `classes` serve what has no model file, and are passed over for what has one."""
    named = {} if classes is None else {"classes": named_classes(classes)}
    if family is not None:
        family_named(family)
    if path.is_dir() or is_hub_name(path):
        where = path.absolute() if path.is_dir() else path.as_posix()
        return from_table({"build": f"{huggingface.PREFIX}{where}", **named}, path)
    if is_onnx(path) or program_kind(path):
        raise InputError(
            f"{path} is not a model file. Write one that names it, with: "
            f"urma init {command_line(path)} --images DIR --out model.toml"
        )
    if family is not None and path.suffix.lower() != ".toml":
        weights = existing_file(path, "checkpoint").absolute()
        return from_table({"family": family, "weights": str(weights), **named}, path)
    if (
        path.is_file()
        and path.suffix.lower() == ".pt"
        and (table := ultralytics_checkpoints.model_table(path))
    ):
        return from_table(table | named, path)
    if path.is_file() and path.suffix.lower() in (*_CHECKPOINTS, *_OTHERS):
        raise InputError(
            f"{path} is not a model file. Give a run, a Hugging Face model's folder, or a .toml file that "
            f"names it. For a published DeepLabv2 checkpoint, pass --family, one of {listing(FAMILIES)}."
        )
    return read_model_file(path)
