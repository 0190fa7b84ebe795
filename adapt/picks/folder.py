"""The folder that `pick` hands over, which only gains frames, and the run's copy of its record."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from urma.adapt.picks import cvat
from urma.adapt.picks.candidates import Candidate
from urma.adapt.picks.metadata import write_bare
from urma.data.annotations.drafts import draft_hash, pixel_hash
from urma.data.annotations.exports import PICKS
from urma.data.annotations.picks import FORMAT, Pick, drafts_name, read_picks, read_record
from urma.data.classes import Classes
from urma.data.images import Frame, Labels, Size, resize_frame, resize_labels, write_image
from urma.data.sheets import grid, overlay
from urma.errors import InputError
from urma.runs.folder import Run
from urma.system.files import write_json
from urma.system.progress import log

_TILE = 400  # pixels, on the longer side
_PER_SHEET = 25  # frames

Round = dict[str, Any]


@dataclass(frozen=True)
class Picked:
    """What one call added to the folder."""

    images: list[Path]
    drafts: Path
    sheet: Path  # the first. Each holds 25 frames


class Draft(NamedTuple):
    candidate: Candidate
    frame: Frame
    labels: Labels
    certain: bool  # whether the model was in no doubt about any pixel


def earlier_picks(folder: Path) -> list[Pick]:
    """What earlier calls recorded. A folder that holds other things and no record is refused."""
    if (folder / PICKS).is_file():
        return read_picks(folder)
    if folder.is_file() or any(not each.name.startswith(".") for each in folder.glob("*")):
        raise InputError(f"{folder} is not empty, and urma pick did not write it. Choose another --out.")
    return []


def add_round(folder: Path, run: Run | None, classes: Classes, drafts: Iterable[Draft]) -> Picked:
    """The record gains the round last, so a call that was cut short is simply made again."""
    rounds = read_record(folder)["rounds"] if earlier_picks(folder) else []
    _write_record(folder, rounds)
    number, frames, tiles = len(rounds) + 1, list[dict[str, object]](), list[tuple[str, list[Frame]]]()
    picked = Picked([], folder / drafts_name(number), folder / f"sheet-{number}.jpg")

    def write_sheet() -> None:
        page = -(-len(frames) // _PER_SHEET)
        write_image(folder / f"sheet-{number}-{page}.jpg" if page > 1 else picked.sheet, grid(tiles, classes))
        tiles.clear()

    with cvat.writing_drafts(picked.drafts, classes) as add_draft:
        for draft in drafts:
            picked.images.append(image := _write_frame(folder / "images", draft))
            add_draft(image, draft.labels)
            frames.append(_entry(image, draft, classes))
            tiles.append((image.name, _tile(draft, classes)))
            if len(tiles) == _PER_SHEET:
                write_sheet()
    if tiles:
        write_sheet()
    rounds.append({"run": str(run.folder.resolve()) if run else "", "frames": frames})
    if run:
        _keep_in_run(run, folder, rounds)
    _write_record(folder, rounds)
    return picked


def _write_frame(folder: Path, draft: Draft) -> Path:
    path = folder / draft.candidate.name
    if draft.candidate.milliseconds is None and not draft.candidate.in_memory:
        return write_bare(path, draft.frame, draft.candidate.path)
    write_image(path, draft.frame)
    return path


def _entry(image: Path, draft: Draft, classes: Classes) -> dict[str, object]:
    return {
        "name": image.name,
        "source": str(draft.candidate.path if draft.candidate.in_memory else draft.candidate.path.absolute()),
        "milliseconds": draft.candidate.milliseconds,
        "frame_hash": pixel_hash(draft.frame),
        "draft_hash": draft_hash(draft.labels, classes),
        "certain": draft.certain,
    }


def _write_record(folder: Path, rounds: list[Round]) -> None:
    """With names in place of paths, also in the rounds of earlier releases."""

    def bare(entry: dict[str, Any], key: str) -> dict[str, Any]:
        return entry | {key: PureWindowsPath(entry.get(key, "")).name}  # which knows both kinds of slash

    shown = [
        bare(each, "run") | {"frames": [bare(one, "source") for one in each["frames"]]} for each in rounds
    ]
    write_json(folder / PICKS, {"format": FORMAT, "rounds": shown})


def _keep_in_run(run: Run, folder: Path, rounds: list[Round]) -> None:
    """So that labels find their frames, and drafts are known, wherever they lie and if `folder` has gone."""
    whole, latest = folder.resolve(), rounds[-1]
    name = hashlib.sha256(os.fsencode(f"{whole} {latest}")).hexdigest()[:12]
    try:
        cvat.copy_masks(folder / drafts_name(len(rounds)), run.pick_folder / name / drafts_name(1))
        write_json(
            run.pick_folder / name / PICKS, {"format": FORMAT, "folder": str(whole), "rounds": [latest]}
        )
    except OSError as error:
        log.warning(
            f"{run.folder} cannot keep a record of these picks ({error.strerror}). "
            f"Put their labels in or beside {folder}."
        )


def _tile(draft: Draft, classes: Classes) -> list[Frame]:
    frame = draft.frame
    size = Size(*(max(1, side * _TILE // max(frame.shape[:2])) for side in Size.of(frame)))
    small = resize_frame(frame, size)
    return [small, overlay(small, resize_labels(draft.labels, size), classes)]
