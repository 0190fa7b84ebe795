"""A resumed run keeps its options and inputs. What is given again is held against them."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import torch

from urma.adapt.compute import distributed
from urma.adapt.compute.devices import Compute, pick_device
from urma.adapt.models.checkpoints import weights_hash
from urma.adapt.models.model import Model
from urma.adapt.models.model_file import ModelFile
from urma.adapt.settings import check_number, flag
from urma.adapt.state.cache import Cache, read_saved
from urma.data.images import parse_size
from urma.data.tiles import NO_TILES
from urma.errors import InputError, UsageError, listing
from urma.runs.folder import RUNS, Run
from urma.runs.migrations import RESUME_FORMAT, recorded_weights_hash
from urma.system import hardware
from urma.system.files import StrPath, several, sha256
from urma.system.progress import log

_SIZES = "size", "teacher_size", "tile"
_WAY_OUT = "or leave out --resume to start a new run."


def check_options(run: Run, given: Mapping[str, Any]) -> None:
    """Refuse options that differ from the run's. None is an option that was not given."""
    recorded = recorded_options(run)
    spelt = {
        name: str(parse_size(value)) if name in _SIZES and value != NO_TILES else value
        for name, value in _known(given).items()
    }
    differences = [
        f"  {flag(name)}: {'none' if then is None else then} in the run, {value} now"
        for name, value in spelt.items()
        if value != (then := recorded.get(name, NO_TILES if name == "tile" else None))
    ]
    if differences:
        raise UsageError(
            f"{run.folder} was started with other settings:", *differences, f"Leave those out, {_WAY_OUT}"
        )


def is_done(run: Run, given: Mapping[str, StrPath | Sequence[StrPath] | None]) -> bool:
    """Whether the run has finished, and the inputs' names show them to be its own, with none read."""
    return run.record["finished"] and all(
        same_names(several(run.record.get(name)), several(value)) for name, value in _known(given).items()
    )


def same_names(recorded: list[str], given: list[StrPath]) -> bool:
    folded = {os.fspath(one).casefold() for one in given}
    return {one.casefold() for one in recorded} == folded or set(recorded) == set(map(located, given))


def finished(run: Run) -> Run:
    log.info(f"{run.folder} has finished already. Nothing was changed.")
    return run


def device_for(run: Run | None, name: str | None) -> torch.device:
    """The named device, or else the run's, or else the best."""
    if run and name is None:
        name = run.record["compute"]["device"]
        name = name.partition(":")[0] if distributed.size() > 1 or run.record["processes"] > 1 else name
    return pick_device(name)


def threads_for(run: Run | None, count: int | None) -> int:
    """The count given, or else the run's if the cores allow: the last digits of a sum depend on it."""
    if count is not None:
        check_number("threads", count, 1, 1024)
        return count
    if run and run.record["compute"]["threads"] * distributed.size() <= hardware.cores():
        return run.record["compute"]["threads"]
    return torch.get_num_threads()


def nothing_to_resume(out: StrPath | None) -> InputError:
    where = f"under {RUNS}/" if out is None else f"in {out}"
    return InputError(
        f"There is no run to resume {where}. Name its folder with --out, or give the options to start one."
    )


def located(path: StrPath | None) -> str | None:
    """A file or folder as a run records it. What is neither, such as a class set, is a name."""
    return None if path is None else str(Path(path).resolve() if Path(path).exists() else path)


def model_hashes(model: Model, run: Run | None = None) -> dict[str, str]:
    """They are the same wherever the model's files lie. `run` is the one to hold them against."""
    weights = weights_hash(model.network.state_dict() if model.file.weights else {})
    classes = model.classes.names, model.classes.colours, model.classes.ids
    return {
        "model weights": recorded_weights_hash(run.record, weights, model.unflushed_hash) if run else weights,
        "model code": sha256(*(model.code[name] for name in sorted(model.code))),
        "model file": hashlib.sha256(_model_file_text(model.name, model.file).encode()).hexdigest(),
        "classes": hashlib.sha256(repr(classes).encode()).hexdigest(),
    }


def module_hashes(model: Model) -> dict[str, str]:
    """Arguments describe a module, where another model has a file."""
    hashes = model_hashes(model)
    return {"mean, std and head" if name == "model file" else name: hashes[name] for name in hashes}


def _model_file_text(name: str, file: ModelFile) -> str:
    """What is hashed of a model file. Stored runs hold the digest, so this text must never change.

    A new key that changes what the network computes is appended, and only where a file sets it.
    """
    given = file.input
    later: dict[str, object] = {"ignore_index": file.ignore_index, "arguments_as": file.arguments_as}
    later |= {"thresholds": file.thresholds, "background": file.background, "bits": given.bits}
    return (
        f"({name!r}, {file.head!r}, {file.output!r}, {file.arguments!r}, Input(channels={given.channels!r}, "
        f"scale={given.scale!r}, mean={given.mean!r}, std={given.std!r}, resize={given.resize!r}))"
    ) + "".join(f" {key}={value!r}" for key, value in later.items() if value is not None)


def list_files(cache: Cache, paths: Sequence[Path]) -> None:
    """Keep the data's names and sizes, so that a refusal can say which files differ."""
    cache.once("files", lambda: _sizes(paths))


def check_inputs(run: Run, hashes: Mapping[str, str | None], paths: Sequence[Path]) -> None:
    """Refuse inputs whose bytes differ from the run's. They may have moved."""
    then = run.record["hashes"]
    differences = [
        f"  {name}: hash {(then[name] or 'none')[:10]} in the run, {(value or 'none')[:10]} now"
        for name, value in hashes.items()
        if then.get(name, value) != value
    ]
    if distributed.any_process(bool(differences)):
        shown = differences + _changed_files(run, paths) or ["  as another process sees them"]
        raise InputError(
            f"{run.folder} was started with other inputs:", *shown, f"Give the same ones, {_WAY_OUT}"
        )


def note_resuming(run: Run, step: int, compute: Compute, accumulate: int) -> None:
    """Say where the run goes on, and what will keep it from ending exactly as it would have."""
    record, now = run.record, compute.describe()
    log.info(f"Resuming {run.folder} at step {step} of {record['steps']}")
    if record["resume_format"] < RESUME_FORMAT:
        log.warning("An earlier urma began it, so its weights will differ a little from an unbroken run's.")
    changes = {
        "--accumulate": (record["accumulate"], accumulate),
        "processes": (record["processes"], distributed.size()),
        "device": (record["compute"]["name"], now["name"]),
        "threads": (record["compute"]["threads"], now["threads"]),
        "torch": (record["versions"].get("torch", torch.__version__), torch.__version__),
    }
    if found := [f"{name} (from {one} to {other})" for name, (one, other) in changes.items() if one != other]:
        log.warning(f"With other {listing(found)}, the weights will differ a little from an unbroken run's.")


def recorded_options(run: Run) -> dict[str, Any]:
    """With tiles, the size that was given is the frames', and not the one that the network works at."""
    record = run.record["settings"] | run.record
    size = "teacher_size" if "teacher_size" in record else "size"
    return record | {size: record.get("frame_size")} if record.get("tile") else record


def _known(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if value is not None}


def _sizes(paths: Sequence[Path]) -> dict[str, int]:
    return {name: path.stat().st_size for name, path in _named(paths).items()}


def _named(paths: Sequence[Path]) -> dict[str, Path]:
    """By their names below the folder that holds them all."""
    whole = [path.absolute() for path in paths]
    top = os.path.commonpath([path.parent for path in whole] or [Path()])
    return {path.relative_to(top).as_posix(): path for path in whole}


def _changed_files(run: Run, paths: Sequence[Path]) -> list[str]:
    try:
        then = read_saved(run.resume_folder / "files.pt")
    except (InputError, FileNotFoundError):
        return []
    now, created = _sizes(paths), datetime.fromisoformat(run.record["created"])
    found = {
        "added": [name for name in now if name not in then],
        "missing": [name for name in then if name not in now],
        "changed": [name for name in now if then.get(name, now[name]) != now[name]],
    }
    if not any(found.values()):
        named = _named(paths).items()
        found["written since"] = [name for name, path in named if path.stat().st_mtime > created.timestamp()]
    return [f"  {what}: {listing(names)}" for what, names in found.items() if names]
