"""`init`: from a network's code and weights, or an ONNX file, and some frames to a model file."""

import csv
import io
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomli_w
import torch

from urma.adapt.data.frames import Frames, Sampling, spread, survey, working_size
from urma.adapt.models import heads
from urma.adapt.models.checkpoints import Weights, flush_tiny_weights, load_weights, read_weights
from urma.adapt.models.discovery import CLASS_COUNT, discover
from urma.adapt.models.dry_run import at_some_size, fit
from urma.adapt.models.model import Model, trial_pixels, trying
from urma.adapt.models.model_file import Input, ModelFile, is_onnx, write_model_file
from urma.adapt.models.onnx_classes import count_before_argmax, own_export
from urma.adapt.models.onnx_graph import Graph
from urma.adapt.models.onnx_network import OnnxNetwork
from urma.adapt.models.onnx_outputs import choose, segmentations
from urma.adapt.models.outputs import main_output, maps_in
from urma.adapt.preprocessing.candidates import SOLVED
from urma.adapt.preprocessing.ranking import Ranked, Trial, rank
from urma.adapt.preprocessing.sheet import contact_sheet
from urma.data import cityscapes
from urma.data.classes import MAX_CLASSES, Classes, load_classes
from urma.data.folders import find_footage, is_video
from urma.data.images import Size, SizeLike, parse_size, write_image
from urma.errors import InputError, UsageError, listing
from urma.system.files import StrPath, existing_file, write_bytes
from urma.system.progress import log

_FRAMES, _AREA = 6, 288 * 192
_CLOSE = 2  # in cost: the likelier is at most e² times as likely
_ALIKE = 0.95  # of the pixels


@dataclass(frozen=True)
class Initialised:
    """It serves as the model file's path."""

    path: Path
    sheet: Path
    ranking: tuple[str, ...]  # the preprocessings on the sheet, from the one that was written down
    doubts: tuple[str, ...]  # what urma guessed or could not tell

    def __fspath__(self) -> str:
        return str(self.path)


def init(
    code: StrPath,
    *,
    weights: StrPath | None = None,
    images: StrPath,
    out: StrPath,
    classes: StrPath | None = None,
    arguments: Mapping[str, Any] | None = None,
    size: SizeLike | None = None,
) -> Initialised:
    """Write the model file `out`, and beside it a contact sheet of the preprocessings that were tried.

    `code` is FILE.py, which is run, or FILE.py:NAME, or else FILE.onnx, which needs no `weights`.
    `arguments` are those of the constructor's that the weights do not settle.
    `size` is the size that the network was trained at.
    """
    out, asked = Path(out), None if size is None else parse_size(size)
    sheet = _sheet_beside(out)
    draft, name = _draft(code, weights, arguments, out, asked)
    footage, doubts = find_footage(Path(images)), list[str]()
    found = survey(spread(footage, 2 if is_video(footage[0]) else 4 * _FRAMES), Sampling(asked=asked))
    wanted = working_size(asked, None, found.size)
    with torch.random.fork_rng(devices=[]):
        if draft.is_onnx:
            model = _from_onnx(draft, classes, doubts)
            working = working_size(asked, model.size, found.size)
        else:
            model, working = _from_code(draft, name, wanted, classes, doubts)
        frames = Frames(found.readable, fit(model, working), model.resize)
        trial = Trial.of(model, frames, _FRAMES, _AREA)
        stated = isinstance(model.network, OnnxNetwork) and own_export(model.network.graph)
        ranking = [_as_stated(trial)] if stated else rank(trial)
    doubts += [] if stated else _preprocessing_doubts(trial, ranking, sheet)
    file = replace(model.file, input=ranking[0].input)
    if stated and classes is None:
        file = replace(file, classes=str(_write_classes(out, stated.classes)))
    write_image(sheet, contact_sheet(trial.pixels, ranking, model.classes))
    write_model_file(_relative(file), doubts)
    for doubt in doubts:
        log.warning(doubt)
    described = tuple(f"{each.name}: {each.input.describe()}" for each in ranking)
    return Initialised(out, sheet, described, tuple(doubts))


def _draft(
    code: StrPath, weights: StrPath | None, arguments: Mapping[str, Any] | None, out: Path, size: Size | None
) -> tuple[ModelFile, str | None]:
    """What the arguments alone say, and the NAME in FILE.py:NAME."""
    if is_onnx(code):
        if weights is not None or arguments:
            raise UsageError(f"{code} holds the whole network, so leave out --weights and --argument.")
        return ModelFile(out, "", ["a", "b"], weights=str(Path(code).absolute()), size=size), None
    where, name = _split(code)
    if weights is None:
        raise UsageError(f"Pass --weights with the checkpoint for {where.name}.")
    draft = ModelFile(out, str(where), ["a", "b"], weights=str(Path(weights).absolute()), size=size)
    return replace(draft, arguments=_storable(arguments or {})), name


def _from_code(
    draft: ModelFile, name: str | None, wanted: Size, classes: StrPath | None, doubts: list[str]
) -> tuple[Model, Size]:
    stored = read_weights(Path(draft.weights or ""))
    file, guesses = discover(draft, name, stored)
    doubts += guesses
    working, count = _count_outputs(_loaded(file, stored), wanted)
    model = _loaded(_with_classes(file, count, classes, doubts), stored)
    _choose_layers(model, working, doubts)
    return model, working


def _from_onnx(draft: ModelFile, classes: StrPath | None, doubts: list[str]) -> Model:
    graph = Graph(Path(draft.weights or ""))
    own = own_export(graph)
    file = replace(draft, size=draft.size or (own.size if own else None))
    file = replace(file, input=Input(scale=1, resize=own.resize if own else "bilinear"))
    found, known = segmentations(graph, file.size), None if classes is None else len(load_classes(classes))
    widths = (known, known + 1, *[1] * (known == 2)) if known else [each.channels or 0 for each in found]
    output = choose(graph, found, None, widths)
    if len(rivals := [each.name for each in found if each.channels == output.channels]) > 1:
        doubts.append(f"The file segments as {listing(rivals)}. urma took {output.name!r}. Check 'output'.")
    count = len(own.classes) if own else output.channels or count_before_argmax(graph, output.size) or known
    if count is None:
        raise UsageError(f"{graph.path} gives labels, and does not say of how many classes. Pass --classes.")
    file = replace(file, output=output.name)
    if not own or classes is not None:
        return Model(_with_classes(file, count, classes, doubts))
    model = Model(replace(file, classes=list(own.classes.names)))
    model.classes = own.classes
    return model


def _as_stated(trial: Trial) -> Ranked:
    return Ranked("inside urma's export", trial.model.file.input, 0, trial.labels(trial.pixels))


def _write_classes(out: Path, classes: Classes) -> Path:
    """A class file, since a list of names would lose the colours."""
    path = out.with_suffix(".classes.csv").absolute()
    _refuse_overwriting(path)
    rows = ((place, name, *classes.colours[place]) for place, name in enumerate(classes.names))
    csv.writer(text := io.StringIO()).writerows([("id", "name", "red", "green", "blue"), *rows])
    write_bytes(path, text.getvalue().encode())
    return path


def _sheet_beside(out: Path) -> Path:
    if out.suffix.lower() != ".toml":
        raise UsageError(f"--out is {out}, but a model file's name ends in .toml, as in model.toml.")
    sheet = out.with_suffix(".preprocessing.png")
    _refuse_overwriting(out, sheet)
    return sheet


def _refuse_overwriting(*paths: Path) -> None:
    if taken := [path for path in paths if os.path.lexists(path)]:
        raise UsageError(f"urma init would overwrite {listing(taken)}. Move that, or choose another --out.")


def _split(code: StrPath) -> tuple[Path, str | None]:
    text = os.fspath(code)
    where, _, name = (text, "", "") if text.endswith(".py") else text.rpartition(":")
    if not where.endswith(".py"):
        raise UsageError(
            f"{text} is not a network's code. Give a Python file, as in network.py or network.py:Net, "
            "or an ONNX file."
        )
    return existing_file(Path(where), "network's code").absolute(), name or None


def _storable(arguments: Mapping[str, Any]) -> dict[str, Any]:
    try:
        tomli_w.dumps(arguments)
    except TypeError as error:
        raise UsageError(
            f"A model file holds only numbers, text, switches, lists and tables. {error}."
        ) from None
    return dict(arguments)


def _loaded(file: ModelFile, weights: Weights) -> Model:
    model = Model(file)
    load_weights(model.network, weights, Path(file.weights or ""))
    flush_tiny_weights(model.network)
    return model


@torch.no_grad()
def _count_outputs(model: Model, wanted: Size) -> tuple[Size, int]:
    """A size that the network takes, and how many channels its scores have. It may return features too."""
    widths = Counter[int]()

    def run(size: Size) -> None:
        with trying(model, size):
            widths.update(scores.shape[1] for scores in maps_in(model.outputs(trial_pixels(size))))

    size = at_some_size(run, wanted, None, exact=model.size is not None)
    named = [value for name, value in model.file.arguments.items() if CLASS_COUNT.search(name)]
    possible = [width for width in widths if width <= MAX_CLASSES + 1]
    if not possible:
        raise InputError(
            f"{model.file.build} returns no N×C×H×W scores of up to {MAX_CLASSES} classes. "
            "Name a segmentation network, whose forward() stops before any argmax."
        )
    return size, min(possible, key=lambda width: (width not in named, width == 1, -widths[width], width))


def _with_classes(file: ModelFile, count: int, classes: StrPath | None, doubts: list[str]) -> ModelFile:
    count = max(count, 2)
    if classes is None:
        sets = {len(names): name for name, names in cityscapes.CLASS_SETS.items()}
        classes = "cityscapes-19" if count == 20 else sets.get(count)
        taken = f"took them for {classes}" if classes else "numbered them"
        doubts.append(f"The weights do not name the {count} outputs, so urma {taken}. Check 'classes'.")
        if classes is None:
            return replace(file, classes=[f"class {place}" for place in range(min(count, MAX_CLASSES))])
    known = load_classes(classes)
    built_in = str(classes).lower() in cityscapes.CLASS_SETS
    file = replace(file, classes=str(classes if built_in else Path(classes).absolute()))
    if count == len(known):
        return file
    if count != len(known) + 1:
        raise InputError(
            f"The network scores {count} classes, but {classes} has {len(known)}. "
            "List one class for each output, or leave out --classes."
        )
    ignored = next((place for place in known.ignored_ids if place < count), count - 1)
    doubts.append(f"One output is no class. urma took that to be number {ignored}: check 'ignore_index'.")
    return replace(file, ignore_index=ignored)


def _choose_layers(model: Model, size: Size, doubts: list[str]) -> None:
    """Where `adapt` would stop and ask for the output or the head, take the likeliest and say so."""
    with trying(model, size):
        seen = heads.trace(model, size)
    outputs = heads.possible_outputs(model, seen)
    model.file = replace(model.file, output=outputs[0] if outputs else None)
    if len(outputs) > 1:
        doubts.append(
            f"The network returns scores as {listing(outputs)}. urma took {outputs[0]!r} for the final "
            "ones, since no others have more weights behind them. Check 'output'."
        )
    try:
        heads.find_head(model, seen)
    except InputError:
        if not (names := heads.possible_heads(main_output(seen.output, model.file.output), seen)):
            raise
        model.file = replace(model.file, head=names[0])
        doubts.append(f"The head may be any of {listing(names)}. urma took the first. Check 'head'.")


def _preprocessing_doubts(trial: Trial, ranking: list[Ranked], sheet: Path) -> list[str]:
    best, way_out = ranking[0], f"Look at {sheet.name}, and check [input] against the training code."
    if not trial.seen:
        return [f"urma cannot tell the preprocessing for sure: no first BatchNorm records it. {way_out}"]
    rivals = [
        f"number {place} ({each.input.describe()})"
        for place, each in enumerate(ranking, 1)
        if each.cost < best.cost + _CLOSE and (each.labels == best.labels).float().mean() < _ALIKE
    ]
    if rivals:
        return [f"urma cannot tell the preprocessing that it wrote from {listing(rivals, 3)}. {way_out}"]
    if best.name == SOLVED:
        return [f"No usual preprocessing fits, so urma cannot tell it, and wrote an estimate. {way_out}"]
    return []


def _relative(file: ModelFile) -> ModelFile:
    """With paths from the model file's folder, so that they can move together."""

    def near(path: object) -> str:
        whole = Path(str(path))
        return Path(
            os.path.relpath(whole.parent.resolve() / whole.name, file.path.parent.resolve())
        ).as_posix()

    where, _, name = file.build.rpartition(":")
    classes = (
        file.classes if isinstance(file.classes, list) or file.has_built_in_classes else near(file.classes)
    )
    return replace(
        file, build=file.build and f"{near(where)}:{name}", weights=near(file.weights), classes=classes
    )
