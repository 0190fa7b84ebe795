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
from scripts.evidence.targets import NETWORKS, Streets
from urma.adapt import adapt
from urma.adapt.methods.labeller import Labeller
from urma.adapt.models.model import Model
from urma.benchmarks.studies.trials import Result, run_once
from urma.data.images import write_image

FRAMES = 16


def label_scores(source: Path, streets: Streets) -> Result:
    """The test frames are adapted to, without their labels, and the run's labels for them are scored."""
    scores, make = {}, Labeller.pseudo_labels

    def scoring(labeller: Labeller, teacher: Model, *when: int) -> Any:
        for name, passes in ("without", 0), ("with", labeller.settings.edge_passes):
            changed = replace(labeller, settings=replace(labeller.settings, edge_passes=passes))
            found = changed.predict(teacher, range(len(streets.test)))
            iou = streets.score_labels((each.argmax(0).byte().cpu().numpy() for _, each in found), teacher)
            scores[name] = fmean(score for score in iou.values() if score is not None)
        return make(labeller, teacher, *when)

    with TemporaryDirectory() as folder, mock.patch.object(Labeller, "pseudo_labels", scoring):
        for number, (frame, _) in enumerate(streets.test):
            write_image(Path(folder, f"frames/{number:03}.png"), frame)
        size = streets.target.working_size
        adapt(source, images=Path(folder, "frames"), size=size, steps=1, checks=1, out=Path(folder, "run"))
    return scores


@click.command()
@click.option("--home", type=click.Path(path_type=Path), required=True, help="Holds models/ and data/.")
@click.option("--work", type=click.Path(path_type=Path), required=True)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, metavar="FILE.json")
def main(home: Path, work: Path, out: Path) -> None:
    """Score the rows that FILE.json lacks."""
    for network, target in ROWS:
        streets = Streets(replace(target, scored=FRAMES), home / "data", work)
        score = partial(label_scores, home / "models" / NETWORKS[network], streets)
        with sharing(work):
            about = {"network": network, "target": str(target), "frames": FRAMES}
            click.echo(run_once(out, f"{network}-{target}".lower(), about, score))


if __name__ == "__main__":
    main()
