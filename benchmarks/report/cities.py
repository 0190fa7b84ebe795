"""Several cities in one table like the paper's, as HTML, CSV and Markdown."""

import csv
import html
import io
import os
import re
from urllib.parse import quote

from urma.benchmarks.markdown import markdown
from urma.benchmarks.report.render import write_html, write_text
from urma.benchmarks.report.wording import score
from urma.benchmarks.results import Report, Row
from urma.system.text import guarded

_MARKUP = re.compile(r"[\\`*_{}\[\]()#+!|~$^=:.@]")


def write_table(report: Report) -> None:
    cities = {coverage.city: _models(report, coverage.city) for coverage in report.cities}
    rows = [row for models in cities.values() for row in models]
    names = list(dict.fromkeys(name for row in rows for name in row.iou))
    write_text(report.table(".csv"), _csv(rows, names))
    write_text(report.table(".md"), _markdown(rows, names))
    links = {city: f"{quote(os.fsencode(report.page(city).parent.name))}/report.html" for city in cities}
    write_html(report.table(".html"), "cities.html", report=report, cities=cities, names=names, links=links)


def _models(report: Report, city: str) -> list[Row]:
    """The city's first row of each model."""
    return [report.row_of(standing) for standing in report.models if standing.city == city]


def _figures(row: Row, names: list[str]) -> list[float | None]:
    return [*map(row.iou.get, names), row.miou]


def _csv(rows: list[Row], names: list[str]) -> str:
    def text(*cells: str) -> list[str]:
        return list(map(guarded, cells))

    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(text("city", "model", *names, "mIoU"))
    for row in rows:
        figures = ("" if value is None else f"{value:.2f}" for value in _figures(row, names))
        writer.writerow([*text(row.city, row.name), *figures])
    return "\ufeff" + content.getvalue()  # without the mark, Excel misreads names that are not ASCII


def _markdown(rows: list[Row], names: list[str]) -> str:
    def text(*cells: str) -> list[str]:
        return [html.escape(_MARKUP.sub(r"\\\g<0>", " ".join(cell.split())), quote=False) for cell in cells]

    lines = ([*text(row.city, row.name), *map(score, _figures(row, names))] for row in rows)
    return markdown(text("city", "model", *names, "mIoU"), lines, right_aligned=len(names) + 1) + "\n"
