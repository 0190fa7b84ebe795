"""The frames of a set with no splits that `train` leaves alone, so that its model can be scored there."""

import hashlib
import re
import unicodedata
from pathlib import Path

ONE_IN = 5
FEWEST = 10  # labelled frames. A smaller set is learnt whole
_COPY = re.compile(r"\.rf\.[0-9a-z]+$")  # Roboflow's augmented copies of a frame differ only in this


def is_held_out(frame: Path) -> bool:
    """By the name alone, so that a frame keeps its side when the set grows, moves or is exported again."""
    name = _COPY.sub("", unicodedata.normalize("NFC", frame.stem).casefold())
    return int(hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8], 16) % ONE_IN == 0
