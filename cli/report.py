"""A benchmark's report as tables for a terminal of 80 columns."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import Path

from rich import box
from rich.table import Column, Table
from rich.text import Text

from urma.benchmarks.report import wording
from urma.benchmarks.report.wording import change, figure, score
from urma.benchmarks.results import Coverage, Gain, Report, Row, Standing
from urma.cli.terminal import out
from urma.system.progress import lines

_SCORE_COLUMNS = 5  # beside the class names; more go into a further table
_MODEL_COLUMNS = 8  # the same, where numbers head them


def show_report(report: Report) -> None:
    for coverage in report.cities:
        _show_city(report, coverage)
    out.print(
        _cost_table([row for row in report.rows if row.city == report.cities[0].city], report.is_comparison)
    )
    out.print()
    out.print("p50 to p99 are milliseconds from frame to labels; net is the network's own p50.")
    for line in wording.machine(report), *wording.skips(report):
        out.print(line, soft_wrap=False)


def show_advice(report: Report) -> None:
    for advice in report.advice:
        if advice.notes:
            out.print(lines("", f"{advice.city}:") if len(report.advice) > 1 else "")
        for note in advice.notes:
            out.print(note, soft_wrap=False)
        if row := advice.recommended:
            out.print(f"  {wording.predict_command(report, row)}")


def show_files(report: Report) -> None:
    """The pages come last, so that the last line is the one to open."""
    cities, several = [coverage.city for coverage in report.cities], len(report.cities) > 1
    paths = [*map(report.path, cities), *[report.table(".csv"), report.table(".md")] * several]
    paths += [*map(report.page, cities), *[report.table(".html")] * several]
    out.print()
    for path in paths:
        out.print(f"Wrote {path}")


def _show_city(report: Report, coverage: Coverage) -> None:
    rows = [row for row in report.rows if row.city == coverage.city]
    scored = wording.counted(coverage.frames, "test frame") if coverage.frames else "no scores"
    out.print(f"{coverage.city}: {scored}", style="bold")
    out.print()
    standings = [standing for standing in report.models if standing.city == coverage.city]
    if report.is_comparison or standings[0].shares:
        _show_models(report, standings)
    elif coverage.frames:
        _show_classes(rows)
    out.print(_speed_table(rows))
    out.print()
    notes = [_change(report, gain) for gain in report.gains if gain.city == coverage.city]
    notes += wording.caveats(rows, coverage)
    for found in report.disagreements:
        if found.city == coverage.city and not report.is_comparison:
            frames = wording.counted(found.frames, "frame")
            notes.append(f"The two models disagree on {found.percent:.1f}% of the pixels in {frames}.")
    for note in notes:
        out.print(note, soft_wrap=False)
    if notes:
        out.print()


def _change(report: Report, gain: Gain) -> str:
    between = f" from {gain.before} to {gain.after}" if report.is_comparison else ""
    change = f"mIoU changed by {gain.points:+z.1f}{between}."
    return f"{change} {wording.interval(gain)} {wording.pace(report, gain)}".rstrip()


def _show_models(report: Report, standings: list[Standing]) -> None:
    """The models by number, since runs' names are too long to head columns."""
    names = [f"{number} {standing.name}" for number, standing in enumerate(standings, 1)]
    table = _table(["model", "run"], ["size", "mIoU"])
    for name, standing in zip(names, standings, strict=True):
        table.add_row(name, lines(*standing.runs), standing.size, score(standing.miou))
    out.print(table)
    out.print()
    if standings[0].shares is None:
        columns = [report.row_of(standing).iou for standing in standings]
        _show_numbered("IoU", list(columns[0]), columns)
        return
    _show_numbered("% of pixels", list(standings[0].shares), [one.shares or {} for one in standings])
    if report.is_comparison:
        _show_numbered("% that agree", names, [standing.agreement or {} for standing in standings])


def _show_numbered(title: str, names: list[str], columns: Sequence[Mapping[str, float | None]]) -> None:
    for start in range(0, len(columns), _MODEL_COLUMNS):
        some = columns[start : start + _MODEL_COLUMNS]
        table = _table([title], [str(start + at + 1) for at in range(len(some))])
        for name, *values in zip(names, *(column.values() for column in some), strict=True):
            table.add_row(name, *map(score, values))
        out.print(table)
        out.print()


def _show_classes(rows: list[Row]) -> None:
    columns = [(_heading(row), [*map(score, (*row.iou.values(), row.miou))]) for row in rows]
    source, adapted = (
        next((row for row in rows if row.model == name), None) for name in ("source", "adapted")
    )
    if source and adapted:
        changes = map(change, (*source.iou.values(), source.miou), (*adapted.iou.values(), adapted.miou))
        columns.insert(rows.index(adapted) + 1, (lines("change"), list(changes)))
    for start in range(0, len(columns), _SCORE_COLUMNS):
        out.print(_class_table(list(rows[0].iou), columns[start : start + _SCORE_COLUMNS]))
        out.print()


def _table(left: Sequence[str], right: Sequence[str | Text]) -> Table:
    columns = [Column(heading, overflow="fold") for heading in left]
    columns += [Column(heading, justify="right", no_wrap=True) for heading in right]
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))


def _class_table(names: list[str], columns: list[tuple[Text, list[str]]]) -> Table:
    table = _table(["IoU"], [heading for heading, _ in columns])
    for index, name in enumerate([*names, "mean"]):
        table.add_row(
            name, *(cells[index] for _, cells in columns), style="bold" if index == len(names) else ""
        )
    return table


def _speed_table(rows: list[Row]) -> Table:
    table = _table(["model", "back end", "device", "precision"], ["mIoU", "p50", "p95", "p99", "net", "fps"])
    for row in rows:
        figures = (*astuple(row.latency_ms), row.network_ms.p50, row.throughput_fps)
        table.add_row(
            row.name, row.backend, row.device, row.precision, score(row.miou), *map(figure, figures)
        )
    return table


def _cost_table(rows: list[Row], whole_paths: bool) -> Table:
    table = _table(["file", "back end", "device", "precision"], ["MB", "load s", "peak MB"])
    for row in rows:
        figures = (
            figure(row.file_bytes, 10**6),
            figure(row.load_ms, 1000),
            figure(row.peak_memory_bytes, 10**6),
        )
        file = row.file if whole_paths else Path(row.file).name
        table.add_row(file, row.backend, row.device, row.precision, *figures)
    return table


def _heading(row: Row) -> Text:
    return lines(row.model) if row.backend == "torch" else lines(row.backend, f"{row.device} {row.precision}")
