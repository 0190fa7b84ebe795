"""The folder that `pick` hands over. It only gains files. Drafts lie in zips, so none passes for a label."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from urma.adapt.picks import cvat
from urma.adapt.picks.candidates import Candidate
from urma.data.classes import Classes
from urma.data.images import Frame, Labels, Size, resize_frame, resize_labels, write_image
from urma.data.sheets import grid, overlay
from urma.errors import InputError
from urma.runs.folder import Run
from urma.system.files import check_format, read_json, write_bytes, write_json

FORMAT = 1
RECORD = "picks.json"
_TILE = 400  # pixels, on the longer side


@dataclass(frozen=True)
class Picked:
    """What one call added to the folder."""

    images: list[Path]
    drafts: Path
    sheet: Path


def read_rounds(folder: Path) -> list[dict[str, Any]]:
    """What earlier calls recorded. A folder that holds other things and no record is refused."""
    if not (path := folder / RECORD).is_file():
        if folder.is_file() or any(not each.name.startswith(".") for each in folder.glob("*")):
            raise InputError(f"{folder} is not empty, and urma pick did not write it. Choose another --out.")
        return []
    record = read_json(path, "record of picks")
    check_format(record.get("format"), FORMAT, path)
    try:
        _names(record["rounds"])
    except (KeyError, TypeError):
        raise InputError(f"{path} is damaged. Restore it from a copy, or choose another --out.") from None
    return record["rounds"]


def picked_images(folder: Path) -> list[Path]:
    """Where earlier calls put their frames, whether or not those are still there."""
    return [folder / "images" / name for name in _names(read_rounds(folder))]


def _names(rounds: list[dict[str, Any]]) -> list[str]:
    return [Path(frame["name"]).name for each in rounds for frame in each["frames"]]


def add_round(
    folder: Path, run: Run, classes: Classes, drafts: Iterable[tuple[Candidate, Frame, Labels]]
) -> Picked:
    """The record gains the round last, so a call that was cut short is simply made again."""
    rounds = read_rounds(folder)
    write_json(folder / RECORD, {"format": FORMAT, "rounds": rounds})
    number, frames, tiles = len(rounds) + 1, list[dict[str, object]](), []
    picked = Picked([], folder / f"drafts-{number}.zip", folder / f"sheet-{number}.jpg")
    with cvat.writing_drafts(picked.drafts, classes) as add_draft:
        for candidate, frame, labels in drafts:
            picked.images.append(image := folder / "images" / candidate.name)
            if candidate.milliseconds is None:
                write_bytes(image, candidate.path.read_bytes())
            else:
                write_image(image, frame)
            add_draft(image, labels)
            tiles.append((candidate.name, _tile(frame, labels, classes)))
            source = str(candidate.path.absolute())
            frames.append({"name": candidate.name, "source": source, "milliseconds": candidate.milliseconds})
    write_image(picked.sheet, grid(tiles, classes))
    rounds.append({"run": str(run.folder.resolve()), "frames": frames})
    write_json(folder / RECORD, {"format": FORMAT, "rounds": rounds})
    return picked


def _tile(frame: Frame, labels: Labels, classes: Classes) -> list[Frame]:
    size = Size(*(max(1, side * _TILE // max(frame.shape[:2])) for side in Size.of(frame)))
    small = resize_frame(frame, size)
    return [small, overlay(small, resize_labels(labels, size), classes)]
