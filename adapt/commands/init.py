"""`init`: from a network's code and weights, or a saved network, and some frames to a model file."""

import os
import statistics
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomli_w
import torch

from urma.adapt.compute.devices import Compute
from urma.adapt.data.decoding import Decoder
from urma.adapt.data.formats import format_of
from urma.adapt.data.frames import working_size
from urma.adapt.data.store import TensorStore
from urma.adapt.models import huggingface, smp, ultralytics_checkpoints
from urma.adapt.models.channels import as_rgb
from urma.adapt.models.checkpoints import program_kind
from urma.adapt.models.class_names import write_class_file
from urma.adapt.models.drafts import Draft
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model_file import ModelFile, from_table, is_onnx, storable, write_model_file
from urma.adapt.models.sources import is_hub_name
from urma.adapt.preprocessing.candidates import SOLVED
from urma.adapt.preprocessing.ranking import Ranked, Trial, preprocessed, rank
from urma.adapt.preprocessing.sheet import contact_sheet
from urma.data.folders import find_footage, is_video, spread
from urma.data.images import Size, SizeLike, is_large, parse_size, write_image
from urma.data.orientation import upright_size
from urma.data.pieces import frame_pieces
from urma.data.pixels import PixelFormat
from urma.data.tiff import read_tiff
from urma.data.tiles import window_at
from urma.data.video import describe_video
from urma.errors import InputError, UsageError, listing
from urma.system.files import StrPath, existing_file
from urma.system.progress import log
from urma.system.scratch import scratch_folder

_FRAMES, _AREA = 6, 288 * 192
_ANY_SIZE = Size(512, 512)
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
    bits: int | None = None,
) -> Initialised:
    """Write the model file `out`, and beside it a contact sheet of the preprocessings that were tried.

    `code` is FILE.py, FILE.py:NAME or PACKAGE:NAME, which is run. Or it is a whole network, which needs no
    `weights`: an ONNX, .pt2, TorchScript or Ultralytics file, or a saved model's folder or Hub name.
    `arguments` are those of the constructor's that the weights do not settle.
    `size` is the size that the network was trained at.
    `ema` chooses between a checkpoint's moving average, which is the default, and its last weights.
    `bits` is the depth of frames that do not fill their 16 bits.
    """
    out, asked = Path(out), None if size is None else parse_size(size)
    sheet = _sheet_beside(out)
    draft, footage = _draft(code, weights, arguments, out, asked), find_footage(Path(images))
    draft.classes, draft.file = classes, replace(draft.file, ema=ema if draft.file.can_learn else None)
    footage = spread(footage, 2 if is_video(footage[0]) else 4 * _FRAMES)
    with torch.random.fork_rng(devices=[]), scratch_folder() as scratch:
        model, working = draft.settled(lambda trained: working_size(asked, trained, _usual_size(footage)))
        pixels = format_of(footage, model.channels, bits)
        decoder = Decoder([_ordinary(path, pixels, working, scratch) for path in footage], pixels=pixels)
        frames = decoder.decode(TensorStore(Compute(model.device)), fit(model, working), model.resize).frames
        trial, ranks = (
            Trial.of(model, frames, _FRAMES, _AREA),
            not draft.input_is_stated and model.channels == 3,
        )
        ranking = rank(trial) if ranks else [_as_stated(trial)]
    doubts = draft.doubts + (_preprocessing_doubts(trial, ranking, sheet) if ranks else [])
    if not (ranks or draft.input_is_stated):
        doubts.append(
            f"urma cannot tell the preprocessing of {model.channels} channel{'s' * (model.channels > 1)}, "
            "and wrote pixels from 0 to 1. Give [input] the mean and std of the training code."
        )
    file = replace(model.file, input=ranking[0].input)
    if file.doubts():  # it reads like a slip, which adapt would refuse
        file = replace(file, input=file.input.rescaled())
    if draft.has_colours:  # which a list of names would lose
        _refuse_overwriting(path := out.with_suffix(".classes.csv").absolute())
        write_class_file(path, model.classes)
        file = replace(file, classes=str(path))
    write_image(sheet, contact_sheet(as_rgb(trial.pixels), ranking, model.classes))
    write_model_file(_relative(file, Path(code)), doubts)
    for doubt in doubts:
        log.warning(doubt)
    described = tuple(f"{each.name}: {each.input.describe()}" for each in ranking)
    return Initialised(out, sheet, described, tuple(doubts))


def _usual_size(footage: list[Path]) -> Size:
    """From the files' headers, since how to read their pixels depends on the network."""
    sizes = []
    for path in footage:
        with suppress(InputError):  # decoding reports it
            sizes.append(describe_video(path).size if is_video(path) else upright_size(path))
    return Size(*map(statistics.median_low, zip(*sizes or [_ANY_SIZE], strict=True)))


def _ordinary(path: Path, pixels: PixelFormat, size: Size, scratch: Path) -> Path:
    """The file, or the middle of one that is too large to read whole."""
    if not is_large(read_tiff(path)):
        return path
    left, top = (max(0, (whole - side) // 2) for whole, side in zip(upright_size(path), size, strict=True))
    [middle] = frame_pieces(path, [window_at(left, top, size)], pixels, scratch)
    return middle


def _draft(
    code: StrPath, weights: StrPath | None, arguments: Mapping[str, Any] | None, out: Path, size: Size | None
) -> Draft:
    """What the arguments alone say."""
    file, path = ModelFile(out, "", ["a", "b"], size=size), Path(code)
    if ".py" in path.suffixes[-1:] or (":" in path.name and not path.exists()):
        where, name = _split(code)
        if weights is None:
            raise UsageError(f"Pass --weights with the checkpoint for {Path(where).name}.")
        file = replace(file, build=where, weights=str(Path(weights).absolute()))
        return Draft(replace(file, arguments=_storable(arguments or {})), is_code=True, maker=name)
    if is_onnx(path):
        draft = Draft(replace(file, weights=str(path.absolute())))
    elif program_kind(path):
        draft = Draft(replace(file, build=str(path.absolute())))
    else:
        draft = _saved_by_a_library(path, file)
    if weights is not None or arguments:
        raise UsageError(f"{code} holds the whole network, so leave out --weights and --argument.")
    return draft


def _saved_by_a_library(path: Path, blank: ModelFile) -> Draft:
    table: dict[str, Any] | None = None
    if path.is_dir() or is_hub_name(path):
        table = huggingface.model_table(path.as_posix(), Path(), {}, needs_input=False)
    elif existing_file(path, "model").suffix.lower() == ".pt":
        table = ultralytics_checkpoints.model_table(path)
    if table is None:
        raise UsageError(
            f"{path} is no whole network. Give a Python file or a package with --weights, as in network.py "
            "or torchvision.models.segmentation:fcn_resnet50, or an ONNX, .pt2 or TorchScript file."
        )
    file = from_table({"input": {}} | table, blank.path)
    names = None if table["build"].startswith(smp.PACKAGE) else list(file.load_classes().names)
    return Draft(replace(file, size=blank.size or file.size), names=names, input_is_stated="input" in table)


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


def _split(code: StrPath) -> tuple[str, str | None]:
    """The file or the installed module, and the name in it. One in the current folder counts as a file."""
    text = os.fspath(code)
    where, _, name = (text, "", "") if text.endswith(".py") else text.rpartition(":")
    if not where.endswith(".py"):
        if not all(part.isidentifier() for part in (*where.split("."), name)):
            raise UsageError(f"{text} is no network's code. Write FILE.py, FILE.py:NAME or PACKAGE:NAME.")
        if not (local := Path(*where.split(".")).with_suffix(".py")).is_file():
            return where, name
        where = str(local)
    return str(existing_file(Path(where), "network's code").absolute()), name or None


def _storable(arguments: Mapping[str, Any]) -> dict[str, Any]:
    try:
        tomli_w.dumps(storable(dict(arguments)))
    except TypeError as error:
        raise UsageError(
            f"A model file holds only numbers, text, switches, None, lists and tables. {error}."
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


def _relative(file: ModelFile, code: Path) -> ModelFile:
    """With paths from the model file's folder, so that they can move together."""

    def near(path: object) -> str:
        whole = Path(str(path))
        return Path(
            os.path.relpath(whole.parent.resolve() / whole.name, file.path.parent.resolve())
        ).as_posix()

    if not isinstance(file.classes, list) and not file.has_built_in_classes:
        file = replace(file, classes=near(file.classes))
    if file.revision or code.is_dir():  # whose own files give the rest
        where = code.as_posix() if file.revision else near(code)
        return replace(file, build=f"{huggingface.PREFIX}{where}", weights=None, arguments={})
    where, _, name = file.build.rpartition(":")
    build = (
        near(file.build) if file.is_program else f"{near(where)}:{name}" if where.endswith(".py") else None
    )
    return replace(file, build=build or file.build, weights=file.weights and near(file.weights))
