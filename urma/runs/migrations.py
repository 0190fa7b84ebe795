"""What earlier releases stored, in today's form. Each function leaves today's form as it is."""

import csv
import io
import re
import shutil
from pathlib import Path
from typing import Any

from urma.data.classes import load_classes
from urma.errors import InputError
from urma.system.files import MAX_SETTINGS_BYTES, read_text, write_bytes

Record = dict[str, Any]

RESUME_FORMAT = 2  # of RUN/resume
_CONSTANT_NOW = (
    "decoder_rate", "max_share", "model_floor", "model_weight", "momentum", "probe_rounds", "share_growth",
)  # fmt: skip
_STILL_READ = "state.pt", "files.pt", "start.pt", "statistics.pt", "reused.pt", "after-state"


def upgraded_record(record: Record) -> Record:
    """run.json. A setting that it lacks is off, so new settings need nothing here."""
    if not isinstance(settings := record.get("settings"), dict):
        return record
    renamed = {"crop": "crop_size"} if record.get("command") == "train" else {}
    kept = {renamed.get(name, name): value for name, value in settings.items() if name not in _CONSTANT_NOW}
    retired = {name: settings[name] for name in _CONSTANT_NOW if name in settings}
    added: Record = {"retired_settings": retired} if retired else {}
    if record.get("resume_format") == 1 and record.get("labels") and not record.get("finished"):
        added["labels_from_copy"] = True  # its hash is of their pixels, and undrawn ones read otherwise now
    if record.get("resume_format") == 1 and record.get("command") == "train" and not record.get("finished"):
        added["holds_out"] = False  # it began with every frame of a set that has no splits
    return record | {"settings": kept} | added


def upgrade_class_files(folder: Path) -> None:
    """A run's copies of a class file, in place. Earlier releases let a quote stay open to its line's end."""
    for path in (*folder.glob("model/classes.csv"), *folder.glob("*/model/classes.csv")):
        if b'"' not in (content := path.read_bytes()) or _loads(path):
            continue
        lines = read_text(path, "class file", MAX_SETTINGS_BYTES).splitlines()
        write_bytes(path.with_suffix(".csv.original"), content)
        for delimiter in ",;\t|":
            rows = (
                next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in lines
            )
            csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
            write_bytes(path, text.getvalue().encode())
            if _loads(path):
                break
        else:
            write_bytes(path, content)


def _loads(path: Path) -> bool:
    try:
        load_classes(path)
    except InputError:
        return False
    return True


def recorded_weights_hash(record: Record, today: str, unflushed: str | None) -> str:
    """The hash to hold against the run's. The first release hashed subnormal weights, which load as zero."""
    return unflushed if unflushed and record["hashes"].get("model weights") == unflushed else today


def is_old_draft(name: str) -> bool:
    """Whether the first release could have given this name to a file that it was still writing."""
    return bool(re.fullmatch(r"\.[0-9a-f]{12}(\.\w+)?", name))


def upgrade_resume_folder(folder: Path, record: Record) -> None:
    """RUN/resume, in place. Format 1's labels and masks are made again. After a kill it can be repeated."""
    if record["resume_format"] > 1:
        return
    adapts = record["command"] == "adapt" and "product" not in record  # so a teacher is the moving average
    for teacher in folder.glob("round-[1-9]*/teacher.pt") if adapts else ():
        (home := folder / "after-state" / teacher.parent.name).mkdir(parents=True, exist_ok=True)
        teacher.replace(home / "average.pt")
    for path in folder.glob("*"):
        if path.name not in _STILL_READ:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def upgraded_save(saved: Record) -> Record:
    """RUN/resume/state.pt. Format 1 also saved step 0, whose line of metrics is written again."""
    logged = saved["logged_bytes"] if saved["step"] else 0
    return saved | {"state": _upgraded_state(saved["state"]), "logged_bytes": logged}


def _upgraded_state(state: Record) -> Record:
    """Format 1's checks have other signs, so the guard rates again from that step."""
    if "average" in state:
        return state
    if "student" in state:
        student, average = state["student"], state["teacher"]
    else:  # of urma train
        average = state["network"]
        student = state | {"network": {f"model.{key}": value for key, value in average.items()}}
    return student | {"average": average, "guard": None, "losses": state.get("losses", {})}
