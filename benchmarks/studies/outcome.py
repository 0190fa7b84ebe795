"""What a study leaves behind: a figure, its numbers, and a summary of them."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from urma.errors import InputError
from urma.system.files import read_json, set_aside, write_bytes, write_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 1

Numbers = dict[str, Any]


@dataclass(frozen=True)
class Study:
    figure: Path
    file: Path
    numbers: Numbers  # what `file` holds
    summary: str  # Markdown


def publish(name: str, out: Path, numbers: Numbers, figure: "Figure", summary: str) -> Study:
    text = json.dumps({"format": FORMAT, "study": name} | numbers)
    rounded = json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}"))
    outcome = Study(out / f"{name}.png", out / f"{name}.json", rounded, summary)
    if not _is_study(outcome.file, name):
        set_aside("is not from urma study", outcome.file, outcome.figure)
    write_json(outcome.file, rounded)
    write_bytes(outcome.figure, _png(figure))
    return outcome


def _is_study(path: Path, name: str) -> bool:
    try:
        return bool(read_json(path, "study").get("study") == name)
    except InputError:
        return False


def _png(figure: "Figure") -> bytes:
    """With a palette, which takes a third of the bytes."""
    drawn, packed = io.BytesIO(), io.BytesIO()
    figure.savefig(drawn, format="png", dpi=140)
    with Image.open(drawn) as picture:
        picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(packed, "png", optimize=True)
    return packed.getvalue()
