"""The model file: how to find, build and feed a network."""

import math
import textwrap
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import tomli_w

from urma.adapt.models import families, huggingface
from urma.adapt.models.checkpoints import program_kind
from urma.adapt.models.outputs import ACTIVATIONS
from urma.data import cityscapes
from urma.data.classes import IGNORED_NAMES, MAX_CLASSES, Classes, default_colour, load_classes
from urma.data.images import RESIZES, Size, parse_size
from urma.data.pixels import MAX_BITS, MAX_CHANNELS
from urma.errors import InputError, UsageError, listing, suggestion
from urma.system.files import StrPath, check_format, check_keys, read_toml, write_bytes

FORMAT = 1
ARGUMENT_FORMS = "keywords", "namespace", "dict"
_NONE = {"none": True}  # TOML has no such value
_SIZES = "size", "tile", "frame_size"
_CHANNELS: dict[str, str | int] = {"rgb": "rgb", "bgr": "bgr", "3": "rgb", "grey": 1, "gray": 1}
_DEEP = 1000  # a scale that no 8-bit pixel has
_NOT_FOR_ONNX = "build", "family", "head", "arguments", "arguments_as", "ema"
_KINDS: dict[str, tuple[type | tuple[type, ...], str]] = {
    "format": (int, "1"),
    "build": (str, '"network.py:Network"'),
    "family": (str, '"maxsquare"'),
    "weights": (str, '"network.safetensors"'),
    "ema": (bool, "false"),
    "revision": (str, '"main"'),
    "classes": ((str, list), '"classes.csv"'),
    "ignore_index": (int, "19"),
    "head": (str, '"head"'),
    "output": ((str, int), '"out"'),
    "activation": (str, '"softmax"'),
    "thresholds": ((int, float, list, dict), "0.5"),
    "background": (str, '"background"'),
    "size": (str, '"1024x512"'),
    "tile": (str, '"512x512"'),
    "frame_size": (str, '"2048x1024"'),
    "arguments": (dict, "{ classes = 19 }"),
    "arguments_as": (str, '"namespace"'),
    "traced_from": (str, '"network:Network"'),
    "traced_output": ((str, int), '"out"'),
    "input": (dict, "{ scale = 255 }"),
}


@dataclass(frozen=True)
class Input:
    """The network sees (pixel / scale - mean) / std, with mean and std in its own channel order.

    A pixel runs from 0 to 255, or with `bits` from 0 to 2**bits - 1.
    """

    channels: str | int = "rgb"  # or bgr, or else how many
    scale: float = 255
    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (1, 1, 1)
    resize: str = "bilinear"
    bits: int | None = None

    @property
    def count(self) -> int:
        return len(self.mean)

    @property
    def divisor(self) -> float:
        """What `scale` comes to for pixels from 0 to 255."""
        return self.scale * 255 / (2**self.bits - 1) if self.bits else self.scale

    def with_count(self, count: int) -> "Input":
        """Channels beyond the first three, and a grey one, get the mean of their numbers."""
        if count == self.count:
            return self
        mean, std = (
            (*values[: 3 * (count > 3)], *[sum(values) / len(values)] * count)[:count]
            for values in (self.mean, self.std)
        )
        return replace(self, channels=count, mean=mean, std=std)

    def rescaled(self) -> "Input":
        """The same sum, with the other of the two usual scales."""
        scale = 255 if self.scale <= 1 else 1
        mean, std = (tuple(value * self.scale / scale for value in each) for each in (self.mean, self.std))
        return replace(self, scale=scale, mean=mean, std=std, bits=8 if max(mean) > 255 else self.bits)

    def describe(self) -> str:
        """As a model file spells it."""
        mean, std = (", ".join(f"{value:g}" for value in values) for values in (self.mean, self.std))
        return f'channels = "{self.channels}", scale = {self.scale:g}, mean = [{mean}], std = [{std}]'


IMAGENET = Input(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


@dataclass(frozen=True)
class ModelFile:
    """`build`, `weights` and `classes` are as written, so relative to the folder of `path`.

    An ONNX file's `build` is empty.
    """

    path: Path
    build: str
    classes: str | list[str]
    head: str | None = None
    weights: str | None = None
    output: str | int | None = None
    size: Size | None = None
    tile: Size | None = None
    frame_size: Size | None = None  # that frames have before they are tiled
    arguments: dict[str, Any] = field(default_factory=dict)
    input: Input = Input()
    family: str | None = None
    activation: str | None = None
    ignore_index: int | None = None
    arguments_as: str | None = None
    ema: bool | None = None
    revision: str | None = None
    thresholds: float | list[float] | dict[str, float] | None = None
    background: str | None = None
    traced_from: str | None = None  # the class of a network in memory, whose graph `build` is
    traced_output: str | int | None = None

    @property
    def is_onnx(self) -> bool:
        return not self.build

    @property
    def is_program(self) -> bool:
        """Whether `build` is a file of torch.export or TorchScript, and no name of a class or a model."""
        path = PureWindowsPath(self.build)  # which knows both kinds of slash
        is_name = ":" in path.name or self.build.startswith(huggingface.PREFIX)
        return not is_name and path.suffix not in ("", ".py")

    @property
    def can_learn(self) -> bool:
        """False for ONNX, torch.export and TorchScript files, which can only teach another network."""
        return not (self.is_onnx or self.is_program)

    @property
    def is_kept(self) -> bool:
        """Whether this is a run's copy."""
        return self.path.parent.name == "model" and any(
            (folder / "run.json").is_file() for folder in self.path.absolute().parents[1:3]
        )

    def locate(self, name: str) -> Path:
        return _locate(self.path, name)

    def load_classes(self) -> Classes:
        if isinstance(self.classes, list):
            ids = tuple(range(len(self.classes)))
            return Classes(tuple(self.classes), tuple(map(default_colour, ids)), ids)
        return load_classes(self.classes if self.has_built_in_classes else self.locate(self.classes))

    @property
    def has_built_in_classes(self) -> bool:
        return str(self.classes).lower() in cityscapes.CLASS_SETS

    def doubts(self) -> list[str]:
        """Preprocessing that mixes up pixels from 0 to 1 with pixels from 0 to 255."""
        scale, mean = self.input.scale, max(self.input.mean)
        if self.input.bits:
            return []
        if are_deep(scale, mean):
            return [
                f"{self.path} has scale = {scale:g} and a mean of {mean:g}, which suit pixels of more than "
                "8 bits. Say how many under [input], as in bits = 16, or bits = 8 if they have no more."
            ]
        if (min(mean, scale) > 1 and mean * scale > 255) or (0 < mean < 1 and scale <= 1) or scale < 0.01:
            return [
                f"{self.path} has scale = {scale:g} and a mean of {mean:g}, and the network sees "
                "(pixel / scale - mean) / std. A mean near 0.5 needs scale = 255, and one near 120 needs 1. "
                "If it really was trained so, write the same sum with the other scale."
            ]
        return []


def are_deep(scale: float, mean: float) -> bool:
    """Whether these numbers are too large for pixels from 0 to 255."""
    return scale >= _DEEP or (scale <= 1 and mean > 255)


def is_onnx(name: StrPath) -> bool:
    return Path(name).suffix.lower() == ".onnx"


def read_model_file(path: Path) -> ModelFile:
    table = read_toml(path, "model file")
    for key, value in table.items():
        if isinstance(value, str):
            if any(sign in value.strip(" ") for sign in "\b\t\n\f\r"):
                raise InputError(f"{path} has {key} = {value!r}. Write paths with forward slashes.")
            table[key] = value.strip()
    return from_table(table, path)


def from_table(table: dict[str, Any], path: Path) -> ModelFile:
    """With what a family, or a Hugging Face model's own files, say of the keys that the table leaves out."""
    _check_table(table, path)
    if is_onnx(table.get("weights", "")):
        if needless := [key for key in _NOT_FOR_ONNX if key in table]:
            raise InputError(
                f"{path} names an ONNX file, which needs no {listing(needless)}. Leave that out."
            )
        table = table | {"build": ""}
    elif table.get("build") == "":
        del table["build"]
    elif not table.keys() & {"build", "family"} and program_kind(_locate(path, table.get("weights", ""))):
        table["build"] = table.pop("weights")
    elif "family" in table:
        if "weights" not in table or table.keys() & {"build", "arguments"}:
            raise InputError(f"{path} has a family, which takes 'weights' and no 'build' or [arguments].")
        table = families.model_table(table["family"]) | table
        if "classes" not in table:
            table["classes"] = families.inferred_classes(table["family"], _locate(path, table["weights"]))
    elif (build := table.get("build", "")).startswith(huggingface.PREFIX):
        found = huggingface.model_table(build.removeprefix(huggingface.PREFIX), path.parent, table)
        table = found | table | {key: found[key] for key in ("build", "revision") if key in found}
        table["arguments"] = found.get("arguments", {}) | table.get("arguments", {})
    for key in "build", "classes", "input":
        if key not in table:
            raise InputError(f"{path} has no '{key}'. Add a line such as: {key} = {_KINDS[key][1]}")
    if isinstance(table["classes"], list):
        _check_names(table["classes"], path)
    values = {key: value for key, value in table.items() if key != "format"}
    values["arguments"] = _swapped(table.get("arguments", {}), _NONE, None)
    values["input"] = _read_input(table["input"], path)
    for key in table.keys() & _SIZES:
        try:
            values[key] = parse_size(table[key])
        except UsageError as error:
            raise InputError(f"{path}: {error}") from None
    return ModelFile(path, **values)


def write_model_file(file: ModelFile, notes: Iterable[str] = ()) -> None:
    """`notes` become comments at the top."""
    table = {"format": FORMAT, **asdict(file), "path": None}
    table |= {key: (size := getattr(file, key)) and str(size) for key in _SIZES}
    table["input"] = {key: value for key, value in asdict(file.input).items() if value is not None}
    table["arguments"] = storable(file.arguments)
    written = {key: value for key, value in table.items() if value not in (None, {}, "")}
    printable = ("".join(sign if sign.isprintable() else " " for sign in note) for note in notes)
    comments = "".join(f"# {line}\n" for note in printable for line in textwrap.wrap(note, 108))
    write_bytes(file.path, (comments + tomli_w.dumps(written)).encode())


def storable(arguments: Any) -> Any:
    return _swapped(arguments, None, _NONE)


def _swapped(value: Any, old: object, new: object) -> Any:
    if type(value) is type(old) and value == old:
        return new
    if isinstance(value, dict):
        return {key: _swapped(member, old, new) for key, member in value.items()}
    return [_swapped(member, old, new) for member in value] if isinstance(value, list | tuple) else value


def _locate(path: Path, name: str) -> Path:
    return path.parent / Path(name.replace("\\", "/")).expanduser()


def _check_table(table: dict[str, Any], path: Path) -> None:
    check_format(table.get("format", 1), FORMAT, path)
    for key in table.keys() & {known.name for known in fields(Input)}:
        raise InputError(f"{path} has '{key}' at the top. Move it below a line that reads [input].")
    check_keys(table, _KINDS, path)
    for key, (kind, example) in _KINDS.items():
        if key in table and (
            not isinstance(table[key], kind) or isinstance(table[key], bool) != (kind is bool)
        ):
            raise InputError(f"{path} has {key} = {table[key]!r}. Write it like this: {key} = {example}")
    for key in table.get("input", {}).keys() & _KINDS.keys():
        raise InputError(f"{path} has '{key}' under [input]. Move it above that line.")
    named = {"activation": ACTIVATIONS, "family": tuple(families.FAMILIES), "arguments_as": ARGUMENT_FORMS}
    for key, choices in named.items():
        if key in table:
            table[key] = table[key].lower()
            if table[key] not in choices:
                raise InputError(
                    f"{path} has the unknown {key} '{table[key]}'. {suggestion(table[key], choices)}"
                )


def _check_names(names: list[Any], path: Path) -> None:
    if not 2 <= len(names) <= MAX_CLASSES:
        raise InputError(f"{path} has {len(names)} classes. urma takes from 2 to {MAX_CLASSES}.")
    for name in names:
        plain = isinstance(name, str) and name.isprintable() and name == name.strip() and name
        if not plain or name.lower() in IGNORED_NAMES or names.count(name) > 1:
            raise InputError(
                f"{path} has the class {name!r}. Give each output a name of its own, in quotes, "
                f"that is none of {listing(IGNORED_NAMES)}."
            )


def _read_input(table: dict[str, Any], path: Path) -> Input:
    check_keys(table, (known.name for known in fields(Input)), path)

    def refuse(key: str, wanted: str) -> InputError:
        return InputError(f"{path} has {key} = {table[key]!r} under [input]. Write {wanted}.")

    def is_number(value: object, least: float) -> bool:
        return isinstance(value, int | float) and not isinstance(value, bool) and least < value < math.inf

    values = dict(table)
    lists = [len(table[key]) for key in ("mean", "std") if isinstance(table.get(key), list) and table[key]]
    channels = table.get("channels", lists[0] if lists else "rgb")
    if channels == "rgb" and lists and set(lists) != {3} and len(set(lists)) == 1:  # the default, spelt out
        channels = lists[0]
    channels = _CHANNELS.get(str(channels).strip().lower(), channels)
    if channels not in ("rgb", "bgr") and not (type(channels) is int and 1 <= channels <= MAX_CHANNELS):
        raise refuse("channels" if "channels" in table else "mean", "one of rgb, bgr and grey, or how many")
    values["channels"], count = channels, channels if isinstance(channels, int) else 3
    values["resize"] = str(table.get("resize", "bilinear")).strip().lower()
    if values["resize"] not in RESIZES:
        raise refuse("resize", f"one of {listing(RESIZES)}")
    if not is_number(scale := table.get("scale", 1), 0):
        raise refuse("scale", "a number above 0, with no quotes")
    bits = values.setdefault("bits", next((n for n in range(10, 17) if scale in (2**n - 1, 2**n)), None))
    if bits is not None and not (type(bits) is int and 1 <= bits <= MAX_BITS):
        raise refuse("bits", f"a whole number from 1 to {MAX_BITS}")
    if bits and "scale" not in table:
        values["scale"] = 2**bits - 1
    numbers = {1: "one number", 3: "three numbers"}.get(count, f"{count} numbers")
    for key, usual, least, wanted in ("mean", 0, -math.inf, numbers), ("std", 1, 0, f"{numbers} above 0"):
        given = table.get(key, usual)
        values[key] = tuple(given) if isinstance(given, list) else (given,) * count
        if len(values[key]) != count or not all(is_number(value, least) for value in values[key]):
            raise refuse(key, wanted)
    return Input(**values)
