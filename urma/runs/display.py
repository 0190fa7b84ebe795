"""How a run and its verdict show themselves, at a prompt and in a notebook."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from urma.system.notebook import paragraph, table
from urma.system.text import printable

_SHOWN = "method", "model", "student", "frames", "size", "tile", "steps", "seed", "seconds"


class RecordedVerdict(dict[str, Any]):
    """run.json's `verdict`."""

    def __repr__(self) -> str:
        return printable(f"{self.get('outcome')}: {self.get('text')}")

    def _repr_html_(self) -> str:
        return paragraph(self.get("text"), f"Verdict: {self.get('outcome')}.")


def run_line(folder: Path, record: Mapping[str, Any]) -> str:
    facts = [f"{record[key]} {key}" for key in ("frames", "steps") if key in record]
    outcome = (record.get("verdict") or {}).get("outcome")
    facts += [f"verdict: {outcome}"] if outcome else ["unfinished"] * (record.get("finished") is False)
    return printable(f"<Run {', '.join([str(folder), *facts])}>")


def run_html(folder: Path, record: Mapping[str, Any]) -> str:
    shown = paragraph(f"{folder}{', unfinished' * (record.get('finished') is False)}", "Run")
    shown += table((key, record[key]) for key in _SHOWN if record.get(key) is not None)
    return shown + (RecordedVerdict(record["verdict"])._repr_html_() if record.get("verdict") else "")
