"""The manual's tables, made from the results file so that no figure is typed.

python -m scripts.evidence.tables docs
"""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from scripts.blocks import refresh
from scripts.evidence.audit import Audit, audit, left_out
from scripts.evidence.plan import ACCURATE, DUSK, KARLSRUHE, LABELS, ROWS, SHIPPED, VARIANTS, with_labels
from scripts.evidence.targets import Target
from urma.adapt.settings import DEFAULT_METHOD, METHODS
from urma.benchmarks.markdown import markdown
from urma.benchmarks.studies.trials import Result, read_results
from urma.system.files import write_bytes

Table = list[list[str]]

_COLUMNS, _NOT_RUN = (DEFAULT_METHOD, ACCURATE, SHIPPED), "–"


def miou(result: Result) -> float:
    """Of what the run keeps: the guard's choice for the default method, and the last step for another."""
    if "miou" in result:
        return result["miou"]
    return audit(result).chosen if result["method"] == DEFAULT_METHOD else result["checkpoints"][-1]["miou"]


def _of(results: Sequence[Result], network: str, target: Target, name: str) -> list[Result]:
    return [
        each
        for each in results
        if (each["network"], each["target"], each["name"]) == (network, str(target), name)
    ]


def _mean(found: Sequence[Result]) -> str:
    return f"{statistics.fmean(map(miou, found)):.1f}" if found else _NOT_RUN


def _by_seed(found: Sequence[Result]) -> str:
    scores = [f"{miou(each):.1f}" for each in sorted(found, key=lambda each: each["seed"])]
    return _mean(found) + f" ({', '.join(scores)})" * (len(scores) > 1)


def headline(results: Sequence[Result], earlier: Sequence[Result]) -> Table:
    rows = [["Network", "Frames", "Before", "After"]]
    for network, target in ROWS:
        if found := _of(results, network, target, DEFAULT_METHOD):
            rows.append([network, str(target), f"{audit(found[0]).source:.1f}", _mean(found)])
    return rows


def presets(results: Sequence[Result], earlier: Sequence[Result]) -> Table:
    rows = [["Network", "Frames", "Source", "Last release", "`fast`", f"`{ACCURATE}`", f"`{SHIPPED}`"]]
    for network, target in ROWS:
        then = _of(earlier, network, target, DEFAULT_METHOD)
        now = [_of(results, network, target, name) for name in _COLUMNS]
        source = next((f"{each['checkpoints'][0]['miou']:.1f}" for each in (*now[0], *then)), _NOT_RUN)
        rows.append([network, str(target), source, _mean(then), *map(_by_seed, now)])
        if count := LABELS.get((network, target)):
            now = [_of(results, network, target, with_labels(name, count)) for name in _COLUMNS]
            rows.append([network, f"{target}, {count} picked labels", source, _NOT_RUN, *map(_by_seed, now)])
    return rows


def methods(results: Sequence[Result], earlier: Sequence[Result]) -> Table:
    names = [name for name in METHODS if name != DEFAULT_METHOD]
    rows = [["StreetNet on", *(f"`{name}`" for name in names)]]
    return rows + [
        [str(target), *(_mean(_of(earlier, "StreetNet", target, name)) for name in names)]
        for target in (KARLSRUHE, DUSK)
    ]


def ingredients(results: Sequence[Result], earlier: Sequence[Result]) -> Table:
    def scores(name: str) -> dict[int, float]:
        return {each["seed"]: each["checkpoints"][-1]["miou"] for each in results if each["name"] == name}

    rows, whole = [["Run", "mIoU", "Against the default, by seed"]], scores(next(iter(VARIANTS)))
    for name in filter(scores, VARIANTS):
        changes = [f"{score - whole[seed]:+.1f}" for seed, score in sorted(scores(name).items())]
        rows.append(
            [name, f"{statistics.mean(scores(name).values()):.1f}", ", ".join(changes) * (len(rows) > 1)]
        )
    return rows


def guard(results: Sequence[Result], earlier: Sequence[Result]) -> Table:
    def row(name: str, audits: list[Audit]) -> list[str]:
        counts = [(bool(each.harms), bool(each.misses), each.on_last == "unclear") for each in audits]
        return [name, str(len(audits)), *(str(sum(column)) for column in zip(*counts, strict=True))]

    rated = guard_runs(results)
    return [
        ["Left out of the fit", "Runs", "Harmed", "Missed", "Cannot tell"],
        *(row(name, audits) for name, audits in left_out(rated)),
        row("Nothing: urma's own margins", list(map(audit, rated))),
    ]


def misses(results: Sequence[Result], earlier: Sequence[Result]) -> Table:
    rows = [["Network", "Frames", "Run", "Source", "Best", "Kept", "Fault"]]
    for result in guard_runs(results):
        if faults := (found := audit(result)).harms + found.misses:
            scores = (f"{score:.1f}" for score in (found.source, found.best, found.chosen))
            rows.append([result["network"], result["target"], result["name"], *scores, ", ".join(faults)])
    return rows


def guard_runs(results: Sequence[Result]) -> list[Result]:
    """The ingredients' runs are too alike to count."""
    return [result for result in results if "held_out" in result and result["name"] not in VARIANTS]


TABLES: dict[str, Callable[[Sequence[Result], Sequence[Result]], Table]] = {
    table.__name__: table for table in (headline, presets, methods, ingredients, guard, misses)
}


def fill(page: str, folder: Path) -> str:
    """The page, with the table under each `<!-- table: NAME -->` line made afresh."""
    found = (read_results(folder / name).values() for name in ("methods.json", "methods-ef67a0a.json"))
    results, earlier = ([each for each in trials if "failed" not in each] for trials in found)

    def table(name: str) -> str:
        head, *rows = TABLES[name](results, earlier)
        return markdown(head, rows)

    return refresh(page, TABLES, table)


@click.command()
@click.argument("docs", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(docs: Path) -> None:
    """Write the tables of DOCS/results into DOCS/results.md and the README."""
    for page in docs / "results.md", docs.parent / "README.md":
        write_bytes(page, fill(page.read_text("utf-8"), docs / "results").encode())


if __name__ == "__main__":
    main()
