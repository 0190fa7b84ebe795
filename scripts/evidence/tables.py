"""The manual's tables, made from the results file so that no figure is typed.

python -m scripts.evidence.tables docs/results/methods.json docs/results.md
"""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from scripts.blocks import refresh
from scripts.evidence.audit import Audit, audit, left_out
from scripts.evidence.plan import ROWS, VARIANTS
from urma.adapt.guard.choice import BY_SEPARABILITY, Margins
from urma.adapt.settings import DEFAULT_METHOD, METHODS
from urma.benchmarks.markdown import markdown
from urma.benchmarks.studies.trials import Result, read_results
from urma.system.files import write_bytes

Table = list[list[str]]


def handed_back(result: Result) -> float:
    """The mIoU of the guard's choice for the default method, and of the last step for another."""
    return audit(result).chosen if result["method"] == DEFAULT_METHOD else result["checkpoints"][-1]["miou"]


def methods(results: Sequence[Result]) -> Table:
    rows = [["Network", "City", "Source", f"`{DEFAULT_METHOD}`", "Other methods"]]
    for network, target in ROWS:
        found = {
            each["name"]: each
            for each in results
            if (each["network"], each["target"]) == (network, str(target))
        }
        if default := found.get(DEFAULT_METHOD):
            others = [name for name in METHODS if name in found and name != DEFAULT_METHOD]
            scores = ", ".join(f"`{name}` {handed_back(found[name]):.1f}" for name in others)
            rows.append(
                [network, str(target), f"{audit(default).source:.1f}", f"{handed_back(default):.1f}", scores]
            )
    return rows


def ingredients(results: Sequence[Result]) -> Table:
    def scores(name: str) -> dict[int, float]:
        return {each["seed"]: each["checkpoints"][-1]["miou"] for each in results if each["name"] == name}

    rows, whole = [["Run", "mIoU", "Against the default, by seed"]], scores(next(iter(VARIANTS)))
    for name in filter(scores, VARIANTS):
        changes = [f"{miou - whole[seed]:+.1f}" for seed, miou in sorted(scores(name).items())]
        rows.append(
            [name, f"{statistics.mean(scores(name).values()):.1f}", ", ".join(changes) * (len(rows) > 1)]
        )
    return rows


def guard(results: Sequence[Result]) -> Table:
    def row(name: str, margins: Margins, audits: list[Audit]) -> list[str]:
        missed, unclear = (
            sum(bool(each.misses) for each in audits),
            sum(each.on_last == "unclear" for each in audits),
        )
        return [name, *(f"{share:.0%}" for share in margins), *map(str, (len(audits), missed, unclear))]

    rated = guard_runs(results)
    return [
        ["Runs of", "Discount", "Better by", "Worse by", "Runs", "Missed", "Cannot tell"],
        *(row(f"{network}, left out of the fit", *found) for network, *found in left_out(rated)),  # type: ignore[arg-type]
        row("All, with the margins that urma uses", BY_SEPARABILITY, [audit(result) for result in rated]),
    ]


def misses(results: Sequence[Result]) -> Table:
    rows = [["Network", "Target", "Run", "Source", "Best", "Chosen", "Miss"]]
    for result in guard_runs(results):
        if (found := audit(result)).misses:
            scores = (f"{score:.1f}" for score in (found.source, found.best, found.chosen))
            rows.append(
                [result["network"], result["target"], result["name"], *scores, ", ".join(found.misses)]
            )
    return rows


def guard_runs(results: Sequence[Result]) -> list[Result]:
    """The ingredients' runs are too alike to count."""
    return [result for result in results if "held_out" in result and result["name"] not in VARIANTS]


TABLES: dict[str, Callable[[Sequence[Result]], Table]] = {
    table.__name__: table for table in (methods, ingredients, guard, misses)
}


def fill(page: str, results: Sequence[Result]) -> str:
    """The page, with the table under each `<!-- table: NAME -->` line made afresh."""

    def table(name: str) -> str:
        head, *rows = TABLES[name]([result for result in results if "checkpoints" in result])
        return markdown(head, rows)

    return refresh(page, TABLES, table)


@click.command()
@click.argument("results", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("page", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(results: Path, page: Path) -> None:
    """Write the tables of RESULTS into the Markdown PAGE."""
    write_bytes(page, fill(page.read_text("utf-8"), list(read_results(results).values())).encode())


if __name__ == "__main__":
    main()
