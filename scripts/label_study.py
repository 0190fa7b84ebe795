"""What a few labelled frames gain, picked or drawn by chance, beside plain fine-tuning and a ceiling.

python -m scripts.label_study RUN --home DIR --work DIR --out FILE.json

RUN is StreetNet adapted to karlsruhe, and DIR holds models/, data/ and answers/. The frames are those that
pick_study chose. Several processes on one file share the work, and without RUN it only writes the table.
"""

import argparse
import json
import shutil
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from scripts.blocks import refresh
from scripts.evidence.targets import NETWORKS, Target, TargetFiles, mean_of
from urma.adapt import adapt, train
from urma.adapt.models.model import load_model
from urma.benchmarks.markdown import markdown
from urma.benchmarks.studies.trials import Result, read_results, run_once
from urma.runs.folder import Run, open_run
from urma.system.files import write_bytes

PAGE = Path(__file__).parents[1] / "docs/labels.md"
TARGET, COUNTS = Target("karlsruhe"), (5, 20)
FINE_TUNING_STEPS = 400  # its crops are twice as large, so it sees as many pixels as adapt does
PICKED, CHANCE, FRESH, TUNED, CEILING = "picked", "chance", "from source", "fine-tuned", "ceiling"
_ROWS = {
    PICKED: "`adapt --model RUN --labels`, on picked frames",
    CHANCE: "The same on random frames",
    FRESH: "`adapt --labels` from the source model, on the picked frames",
    TUNED: "Plain fine-tuning of the source model on the picked frames",
}


class Trial(NamedTuple):
    way: str
    frames: Sequence[str]
    draw: int = 0

    @property
    def key(self) -> str:
        return f"{self.way}-{len(self.frames)}-{self.draw}".replace(" ", "-")


def trials(every: Sequence[str]) -> Iterator[Trial]:
    """Those that matter most come first."""
    rows = json.loads((PAGE.parent / "results/picking.json").read_text("utf-8"))["rows"]
    picks, draws = (
        [[row["frames"] for row in rows if (row["picker"], len(row["frames"])) == (name, n)] for n in COUNTS]
        for name in ("`pick`", "Chance")
    )
    yield from (Trial(way, each[0]) for way in (PICKED, TUNED) for each in reversed(picks))
    yield Trial(CEILING, every)
    yield from (
        Trial(CHANCE, frames, at) for at, draw in enumerate(zip(*draws, strict=True)) for frames in draw
    )
    yield from (Trial(FRESH, each[0]) for each in reversed(picks))


def learn(trial: Trial, adapted: Run, home: Path, work: Path, steps: int | None) -> Run:
    """Only the answers for the trial's own frames are within its reach."""
    city, source, size = work / "city", home / "models" / NETWORKS["StreetNet"], TARGET.working_size
    for name in trial.frames:
        for path, kind in (
            (home / "data" / TARGET.city / "images/train" / name, "images"),
            ((home / "answers" / TARGET.city / name).with_suffix(".png"), "labels"),
        ):
            write_bytes(city / kind / "train" / path.name, path.read_bytes())
    if trial.way == TUNED:
        steps = steps or FINE_TUNING_STEPS
        return train(model=source, data=work, city=city.name, size=size, steps=steps, out=work / "run")
    return adapt(
        source if trial.way == FRESH else adapted, data=home / "data", city=TARGET.city, size=size,
        labels=city / "labels/train", steps=steps, out=work / "run",
    )  # fmt: skip


def run_trial(trial: Trial, adapted: Run, files: TargetFiles, steps: int | None) -> Result:
    shutil.rmtree(work := files.work / trial.key, ignore_errors=True)
    start = time.process_time()
    run = learn(trial, adapted, files.data.parent, work, steps)
    minutes = (time.process_time() - start) / 60
    device = run.record["compute"]["device"]
    iou = files.score(load_model(run).to(device))
    first = None if trial.way in (FRESH, TUNED) else mean_of(files.score(load_model(adapted).to(device)))
    shutil.rmtree(work, ignore_errors=True)
    verdict = run.record["verdict"] or {}
    return {
        "miou": mean_of(iou),
        "run_miou": first,
        "iou": iou,
        "processor_minutes": minutes,
        **{name: run.record[name] for name in ("steps", "compute")},
        **{name: verdict.get(name) for name in ("outcome", "measured")},
    }


def table(results: dict[str, Result]) -> str:
    def cell(way: str, count: int) -> str:
        found = [one for one in scored if (one["way"], one["count"]) == (way, count)]
        scores, starts = [one["miou"] for one in found], [one["run_miou"] for one in found if one["run_miou"]]
        spread = f" ({min(scores):.1f} to {max(scores):.1f} in {len(scores)})" if len(scores) > 1 else ""
        start = f", from {fmean(starts):.1f}" if starts else ""
        return f"{fmean(scores):.1f}{spread}{start}" if scores else "–"

    scored = [one for one in results.values() if "miou" in one]
    ways = {one["way"] for one in scored}
    rows = [[words, *(cell(way, count) for count in COUNTS)] for way, words in _ROWS.items() if way in ways]
    rows += [
        ["Ceiling: every training frame labelled", *[cell(CEILING, one["count"])] * len(COUNTS)]
        for one in scored
        if one["way"] == CEILING
    ]
    return markdown(["Test mIoU", *(f"{count} frames" for count in COUNTS)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?")
    for name in "home", "work", "out":
        parser.add_argument(f"--{name}", type=Path, required=name == "out")
    parser.add_argument("--only", nargs="+", help="The keys of the trials to run, such as picked-20-0.")
    parser.add_argument("--steps", type=int, help="For a rehearsal.")
    given = parser.parse_args()
    if given.run is None:
        filled = table(read_results(given.out))
        write_bytes(PAGE, refresh(PAGE.read_text("utf-8"), ["labels"], lambda _: filled).encode())
        return
    files, adapted = TargetFiles(TARGET, given.home / "data", given.work), open_run(given.run)
    every = sorted(path.name for path in (files.data / TARGET.city / "images/train").iterdir())
    for trial in (each for each in trials(every) if each.key in (given.only or [each.key])):
        about = {
            "way": trial.way,
            "count": len(trial.frames),
            "frames": [] if trial.way == CEILING else trial.frames,
        }
        if result := run_once(
            given.out, trial.key, about, partial(run_trial, trial, adapted, files, given.steps)
        ):
            print(trial.key, result.get("miou"), flush=True)


if __name__ == "__main__":
    main()
