"""False alarms and misses of urma drift, over every pair of places, for docs/drift.md.

Each RUN is an exported run of one place. Its own test frames count as no drift, and those of every other
place as drift. So do its own after a camera fault. A quick run will do:

    urma adapt --model MODEL --data DATA --city PLACE --method bn --judge none --no-guard
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image, ImageFilter

from urma.data.datasets import find_frames
from urma.data.images import Frame, read_frame
from urma.runs.folder import open_run
from urma.runtime import Segmenter
from urma.runtime.drift_check import SHARE, SPREADS, baseline_of, compare, measure_frames
from urma.system.files import write_json

FEW = 8
FAULTS: dict[str, Callable[[Frame], Frame]] = {
    "half as bright": lambda frame: frame // 2,
    "out of focus": lambda frame: np.array(
        Image.fromarray(frame).filter(ImageFilter.GaussianBlur(frame.shape[1] / 200))
    ),
    "red and blue swapped": lambda frame: frame[..., ::-1].copy(),
    "upside down": lambda frame: frame[::-1, ::-1].copy(),
}


def frames_of(data: Path, place: str, most: int | None = None) -> list[Frame]:
    paths = find_frames(data / place / "images" / "test")
    count = min(most or len(paths), len(paths))
    return [read_frame(paths[len(paths) * index // count]) for index in range(count)]


def trials(data: Path, own: str, places: list[str], most: int) -> Iterator[tuple[str, str, list[Frame]]]:
    for place in places:
        yield (
            "same" if place == own else "other",
            place,
            frames_of(data, place, None if place == own else most),
        )
    frames = frames_of(data, own, FEW)
    for name, fault in FAULTS.items():
        yield "fault", name, list(map(fault, frames))


def rows_of(run: Path, data: Path, places: list[str], most: int) -> Iterator[dict[str, Any]]:
    own = open_run(run).cities[0]
    with Segmenter(run, device="cpu", threads=1) as segmenter:
        baseline, names = baseline_of(segmenter), segmenter.info.names
        for kind, name, frames in trials(data, own, places, most):
            measured = measure_frames(segmenter, baseline, frames)
            found = compare(baseline, measured, names)
            # Neighbouring frames, as a short look at a camera gives.
            stretches = [measured[at : at + FEW] for at in range(0, max(1, len(measured) - FEW + 1), FEW)]
            yield {
                "adapted_to": own,
                "kind": kind,
                "input": name,
                "frames": found.frames,
                "drifted": found.drifted,
                "changes": [change.text for change in found.changes[:4]],
                "stretches": len(stretches),
                "stretches_drifted": sum(compare(baseline, few, names).drifted for few in stretches),
                "single_frames_drifted": sum(compare(baseline, [one], names).drifted for one in measured),
            }


def totals(rows: list[dict[str, Any]]) -> dict[str, list[int]]:
    """The alarms, and the trials."""
    counts = {"whole": ("drifted", ""), "stretch": ("stretches_drifted", "stretches")}
    counts["single"] = "single_frames_drifted", "frames"
    return {
        name: [sum(row[alarms] for row in rows), sum(row.get(tried, 1) for row in rows)]
        for name, (alarms, tried) in counts.items()
    }


@click.command(help=__doc__)
@click.argument("runs", nargs=-1, required=True, type=Path)
@click.option("--data", required=True, type=Path, help="The folder of the places.")
@click.option("--frames", default=16, show_default=True, help="The most test frames of another place.")
@click.option("--out", default="docs/results/drift.json", show_default=True, type=Path)
def main(runs: tuple[Path, ...], data: Path, frames: int, out: Path) -> None:
    places = [open_run(run).cities[0] for run in runs]
    rows = [row for run in runs for row in rows_of(run, data, places, frames)]
    alarms = {
        kind: totals([row for row in rows if row["kind"] == kind]) for kind in ("same", "other", "fault")
    }
    write_json(out, {"spreads": SPREADS, "share": SHARE, "alarms": alarms, "rows": rows})
    for kind, counts in alarms.items():
        click.echo(
            f"{kind}: " + ", ".join(f"{name} {hit} of {tried}" for name, (hit, tried) in counts.items())
        )


if __name__ == "__main__":
    main()
