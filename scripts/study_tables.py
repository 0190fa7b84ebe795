"""Rewrite the tables of the manual's page from the JSON in the folder of the same name.

python -m scripts.study_tables docs/studies.md
"""

import sys
import textwrap
from pathlib import Path

from scripts.blocks import refresh
from urma.benchmarks.studies import comparisons, entropy, gradients, toy
from urma.benchmarks.studies.outcome import FORMAT
from urma.system.files import check_format, read_json, write_bytes

STUDIES = {"toy": toy, "entropy": entropy, "gradients": gradients, "ablation": comparisons}


def refreshed(text: str, folder: Path) -> str:
    def block(name: str) -> str:
        path = folder / f"{name}.json"
        numbers = read_json(path, "study's numbers")
        check_format(numbers.get("format"), FORMAT, path)
        table, notes = STUDIES[name].summarise(numbers).split("\n\n")
        return f"{table}\n\n{textwrap.fill(notes, 120)}"

    return refresh(text, STUDIES, block)


if __name__ == "__main__":
    page = Path(sys.argv[1])
    write_bytes(page, refreshed(page.read_text(encoding="utf-8"), page.with_suffix("")).encode())
