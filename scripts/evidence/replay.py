"""Measure today's signs on every stored trial's masks, and write them into the results file.

python -m scripts.evidence.replay WORK FILE.json
"""

from pathlib import Path

import click

from scripts.evidence.trials import record_path, rounded_signs
from urma.adapt.guard.checks import Basis, measure
from urma.adapt.state.cache import read_saved
from urma.benchmarks.studies.trials import Result, read_results, update_results


def with_signs(result: Result, record: Path) -> Result:
    seen = read_saved(record)
    basis = Basis(**seen["basis"])
    checkpoints = []
    for checkpoint in result["checkpoints"]:
        check = measure(checkpoint["step"], seen["masks"][checkpoint["step"]], basis)
        checkpoints.append(checkpoint | rounded_signs(check))
    evidence = {
        "held_out": seen["evidence"]["frames"],
        "familiarity": round(seen["evidence"]["familiarity"], 3),
    }
    return result | evidence | {"checkpoints": checkpoints}


@click.command()
@click.argument("work", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("results", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(work: Path, results: Path) -> None:
    """Rate the masks under WORK again. No network runs."""
    stored = {key: result for key, result in read_results(results).items() if record_path(work, key).exists()}
    rated = {key: with_signs(result, record_path(work, key)) for key, result in stored.items()}
    update_results(results, lambda known: known | rated)


if __name__ == "__main__":
    main()
