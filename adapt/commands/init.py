"""`init`: from a network's code and weights, or an ONNX file, and some frames to a model file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomli_w
import torch

from urma.adapt.data.frames import Frames, Sampling, spread, survey, working_size
from urma.adapt.models.class_names import write_class_file
from urma.adapt.models.drafts import Draft
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model_file import ModelFile, is_onnx, write_model_file
from urma.adapt.preprocessing.candidates import SOLVED
from urma.adapt.preprocessing.ranking import Ranked, Trial, preprocessed, rank
from urma.adapt.preprocessing.sheet import contact_sheet
from urma.data.folders import find_footage, is_video
from urma.data.images import Size, SizeLike, parse_size, write_image
from urma.errors import UsageError, listing
from urma.system.files import StrPath, existing_file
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
    ema: bool | None = None,
) -> Initialised:
    """Write the model file `out`, and beside it a contact sheet of the preprocessings that were tried.

    `code` is FILE.py, which is run, or FILE.py:NAME, or else FILE.onnx, which needs no `weights`.
    `arguments` are those of the constructor's that the weights do not settle.
    `size` is the size that the network was trained at.
    `ema` chooses between a checkpoint's moving average, which is the default, and its last weights.
    """
    out, asked = Path(out), None if size is None else parse_size(size)
    sheet = _sheet_beside(out)
    file, name = _draft(code, weights, arguments, out, asked)
    footage, draft = find_footage(Path(images)), Draft(replace(file, ema=ema), classes)
    found = survey(spread(footage, 2 if is_video(footage[0]) else 4 * _FRAMES), Sampling(asked=asked))
    with torch.random.fork_rng(devices=[]):
        model, working = draft.settled(name, lambda trained: working_size(asked, trained, found.size))
        frames = Frames(found.readable, fit(model, working), model.resize)
        trial = Trial.of(model, frames, _FRAMES, _AREA)
        ranking = [_as_stated(trial)] if draft.input_is_stated else rank(trial)
    doubts = draft.doubts + ([] if draft.input_is_stated else _preprocessing_doubts(trial, ranking, sheet))
    file = replace(model.file, input=ranking[0].input)
    if draft.has_colours:  # which a list of names would lose
        _refuse_overwriting(path := out.with_suffix(".classes.csv").absolute())
        write_class_file(path, model.classes)
        file = replace(file, classes=str(path))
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


def _as_stated(trial: Trial) -> Ranked:
    given = trial.model.file.input
    return Ranked("as the model states", given, 0, trial.labels(preprocessed(trial.pixels, given)))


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
