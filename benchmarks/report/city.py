"""One city's report.html."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from urma.benchmarks.report import charts
from urma.benchmarks.report.findings import Findings
from urma.benchmarks.report.history import read_history
from urma.benchmarks.report.render import write_html
from urma.benchmarks.results import Report, Row
from urma.metrics.scores import Confusion
from urma.runs.folder import Run

MATRIX_CLASSES = 20  # more cannot be read, and 255 would be 65,000 cells
_MOVES = 5
_VISIBLE = 0.05  # a change that does not round to 0.0


class Line(NamedTuple):
    """A class's IoU by each model, or with no labels its share of the pixels."""

    at: int  # in the findings' classes
    share: float | None  # of the labelled pixels
    before: float | None
    after: float | None

    @property
    def change(self) -> float | None:
        return None if self.before is None or self.after is None else self.after - self.before


class Matrix(NamedTuple):
    classes: list[int]
    rest: bool  # whether a last column holds every other answer
    percents: list[list[list[float]]]  # for each model, of each true class's pixels


def write_page(
    report: Report,
    models: Sequence[Row],
    findings: Findings | None,
    everyone: Findings | None,
    run: Run | None,
    cautions: Sequence[str],
) -> None:
    """`report` is of one city, and `models` are the rows of its run's start and product, or else one row.

    `findings` are of those, and `everyone` of all its models where it has more.
    """
    (coverage,), (advice,) = report.cities, report.advice
    labelled, history = bool(coverage.frames), read_history(run) if run else None
    lines = _lines(findings, models, labelled) if findings else []
    changes = {line: line.change for line in lines if line.change}
    ranked = sorted(changes, key=changes.__getitem__)
    write_html(
        report.page(coverage.city),
        "city.html",
        report=report,
        coverage=coverage,
        advice=advice,
        models=models,
        findings=findings,
        everyone=everyone,
        labelled=labelled,
        history=history,
        cautions=cautions,
        handed_back=bool(history and history.verdict.get("outcome") == "source"),
        gain=report.gain(coverage.city),
        disagreement=next(iter(report.disagreements), None),
        lines=lines,
        fell=[line for line in ranked if changes[line] <= -_VISIBLE],
        rose=[line for line in reversed(ranked) if changes[line] >= _VISIBLE],
        widest=max([1, *map(abs, changes.values())]),
        moved=bool(changes) or bool(findings and any(findings.changes)),
        matrix=_matrix(findings.matrices) if findings and labelled else None,
        moves=_moves(findings.matrices[0]) if findings and not labelled else [],
        scatter=charts.scatter(report.rows) if labelled else None,
        charts=charts,
    )


def write_comparison(report: Report, everyone: Findings | None, cautions: Sequence[str]) -> None:
    """The page of several runs in one city."""
    (coverage,), (advice,) = report.cities, report.advice
    write_html(
        report.page(coverage.city),
        "comparison.html",
        report=report,
        coverage=coverage,
        advice=advice,
        everyone=everyone,
        labelled=bool(coverage.frames),
        cautions=cautions,
        scatter=charts.scatter(report.rows) if coverage.frames else None,
    )


def _lines(findings: Findings, models: Sequence[Row], labelled: bool) -> list[Line]:
    matrix = findings.matrices[0]
    rows, columns = ((100 * matrix.sum(axis) / matrix.sum()).tolist() for axis in (1, 0))
    if not labelled:
        return [Line(at, None, rows[at], columns[at]) for at in range(len(rows))]
    before, after = models[0].iou, models[-1].iou
    return [Line(at, rows[at], before[name], after[name]) for at, name in enumerate(findings.names)]


def _matrix(matrices: Confusion) -> Matrix:
    """The classes with the most labelled pixels, and then those that are most often said."""
    labelled, said = matrices[0].sum(1), matrices.sum((0, 1))
    used = [at for at in range(len(labelled)) if labelled[at] or said[at]]
    shown = sorted(sorted(used, key=lambda at: (-labelled[at], -said[at]))[:MATRIX_CLASSES])
    cells, totals = matrices[:, shown][:, :, shown], labelled[shown, None]
    rest = totals - cells.sum(2, keepdims=True)
    if rest.any():
        cells = np.concatenate([cells, rest], 2)
    return Matrix(shown, bool(rest.any()), (100 * cells / totals.clip(1)).tolist())


def _moves(matrix: Confusion) -> list[tuple[int, int, float]]:
    """The commonest changes from one class to another, with their percent of all pixels."""
    shares = 100 * (matrix - np.diag(matrix.diagonal())) / matrix.sum()
    largest = (divmod(cell, len(matrix)) for cell in np.argsort(-shares, None)[:_MOVES].tolist())
    return [(old, new, float(shares[old, new])) for old, new in largest if shares[old, new]]
