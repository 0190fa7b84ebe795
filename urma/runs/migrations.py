"""What earlier releases stored, in today's form. Each function leaves today's form as it is."""

import re
from typing import Any

Record = dict[str, Any]

RESUME_FORMAT = 2  # of RUN/resume
_CONSTANT_NOW = (
    "decoder_rate", "max_share", "model_floor", "model_weight", "momentum", "probe_rounds", "share_growth",
)  # fmt: skip


def upgraded_record(record: Record) -> Record:
    """run.json. A setting that it lacks is off, so new settings need nothing here."""
    if not isinstance(settings := record.get("settings"), dict):
        return record
    renamed = {"crop": "crop_size"} if record.get("command") == "train" else {}
    kept = {renamed.get(name, name): value for name, value in settings.items() if name not in _CONSTANT_NOW}
    return record | {"settings": kept}


def is_old_draft(name: str) -> bool:
    """Whether the first release could have given this name to a file that it was still writing."""
    return bool(re.fullmatch(r"\.[0-9a-f]{12}(\.\w+)?", name))


def upgraded_state(state: Record) -> Record:
    """RUN/resume/state.pt. Format 1's checks have other signs, so the guard rates again from that step."""
    if "average" in state:
        return state
    if "student" in state:
        student, average = state["student"], state["teacher"]
    else:  # of urma train
        average = state["network"]
        student = state | {"network": {f"model.{key}": value for key, value in average.items()}}
    return student | {"average": average, "guard": None, "losses": state.get("losses", {})}
