"""What `urma pick` recorded: the frames that it handed out, and the drafts that went with them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from urma.data.annotations.exports import PICKS
from urma.data.folders import is_image
from urma.errors import InputError
from urma.system.files import check_format, read_json

FORMAT = 1


@dataclass(frozen=True)
class Pick:
    """One frame. Records of earlier releases lack the last three fields."""

    image: Path  # where it was put, whether or not it is still there
    source: Path  # the image or video that it came from. Only a run's copy of the record has the whole path
    milliseconds: int | None
    drafts: Path  # the zip with its draft
    frame_hash: str | None
    draft_hash: str | None
    certain: bool  # whether the model was in no doubt about any pixel

    @property
    def picture(self) -> Path | None:
        paths = self.image, *([self.source] if self.source.is_absolute() else [])
        return next((path for path in paths if is_image(path) and path.is_file()), None)


def drafts_name(number: int) -> str:
    return f"drafts-{number}.zip"


def read_record(folder: Path) -> dict[str, Any]:
    record = read_json(folder / PICKS, "record of picks")
    check_format(record.get("format"), FORMAT, folder / PICKS)
    return record


def read_picks(folder: Path) -> list[Pick]:
    """From a folder that `pick` wrote, or from a run's copy of its record."""
    record = read_record(folder)
    try:
        return [
            Pick(
                Path(record.get("folder", folder), "images", Path(frame["name"]).name),
                Path(frame["source"]),
                frame["milliseconds"],
                folder / drafts_name(number),
                frame.get("frame_hash"),
                frame.get("draft_hash"),
                bool(frame.get("certain")),
            )
            for number, each in enumerate(record["rounds"], 1)
            for frame in each["frames"]
        ]
    except (KeyError, TypeError):
        raise InputError(f"{folder / PICKS} is damaged. Restore it from a copy.") from None


def find_picks(labels: Path, kept: Iterable[Path] = ()) -> list[Pick]:
    """Those that `labels` may answer: of a folder around or beside them, and of the runs' folders `kept`."""
    labels = labels.resolve()
    records = [folder / PICKS for folder in (labels, *labels.parents)]
    for folder in labels.parent, *kept:
        with suppress(OSError):
            records += sorted(folder.glob(f"*/{PICKS}"))
    picks = []
    for record in dict.fromkeys(records):
        with suppress(InputError, OSError):  # another program's file of that name, or none
            picks += read_picks(record.parent)
    return picks
