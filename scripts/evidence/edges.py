"""What edge refinement adds to the pseudo-labels. No step of training comes between, so no seed does.

python -m scripts.evidence.edges --home DIR --work DIR --out FILE.json
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import click

from scripts.evidence.plan import ROWS
from scripts.evidence.sharing import sharing
from scripts.evidence.targets import KINDS, NETWORKS, TargetFiles
from urma.adapt import adapt
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.model import resized
from urma.adapt.teachers.cleaning import Cleaner
from urma.benchmarks.studies.trials import Result, run_once
from urma.data.images import write_image

FRAMES = 16


def label_scores(source: Path, files: TargetFiles) -> Result:
    """The test frames are adapted to, without their labels, and the run's labels for them are scored."""
    scores, make = {}, Cleaner.teacher

    def scoring(cleaner: Cleaner, model: Predictor, *more: Any) -> Any:
        frames = cleaner.frames
        for name, passes in ("without", 0), ("with", cleaner.settings.edge_passes):
            teacher = make(
                replace(cleaner, settings=replace(cleaner.settings, edge_passes=passes)), model, *more
            )
            found = (
                resized(teacher([each], frames.pixels([each])), frames.size[::-1]) for each in frames.numbers
            )
            iou = files.score_labels((each[0].argmax(0).byte().cpu().numpy() for each in found), model.model)
            scores[name] = fmean(score for score in iou.values() if score is not None)
        return make(cleaner, model, *more)

    with TemporaryDirectory() as folder, mock.patch.object(Cleaner, "teacher", scoring):
        for number, (frame, _) in enumerate(files.test):
            write_image(Path(folder, f"frames/{number:03}.png"), frame)
        size = files.target.working_size
        adapt(
            source,
            images=Path(folder, "frames"),
            size=size,
            steps=1,
            checks=1,
            preset="fast",
            out=Path(folder, "run"),
        )
    return scores


@click.command()
@click.option("--home", type=click.Path(path_type=Path), required=True, help="Holds models/ and data/.")
@click.option("--work", type=click.Path(path_type=Path), required=True)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, metavar="FILE.json")
def main(home: Path, work: Path, out: Path) -> None:
    """Score the rows that FILE.json lacks."""
    for network, target in (row for row in ROWS if row[1].city not in KINDS):
        files = TargetFiles(replace(target, scored=FRAMES), home / "data", work)
        score = partial(label_scores, home / "models" / NETWORKS[network], files)
        with sharing(work):
            about = {"network": network, "target": str(target), "frames": FRAMES}
            click.echo(run_once(out, f"{network}-{target}".lower(), about, score))


if __name__ == "__main__":
    main()
