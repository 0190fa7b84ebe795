"""How a report shows itself, at a prompt and in a notebook. report.html has the whole of it."""

from collections.abc import Iterator
from typing import Any

from urma.system.notebook import paragraph, table
from urma.system.text import printable

_HEADER = "Model", "File", "Back end", "Device", "Precision", "mIoU", "Median ms"


def report_line(report: Any) -> str:
    scores = [
        f"{each.name} {each.miou:.1f} mIoU in {each.city}" for each in report.models if each.miou is not None
    ]
    return printable(f"<Report {', '.join([str(report.folder), f'{len(report.rows)} rows', *scores[:4]])}>")


def report_html(report: Any) -> str:
    skipped = (paragraph(each.reason, f"Skipped {each.backend}:") for each in report.skipped)
    return "".join([*(part for each in report.advice for part in _of_city(report, each)), *skipped])


def _of_city(report: Any, advice: Any) -> Iterator[str]:
    yield paragraph(f"The full report is {report.page(advice.city)}", advice.city)
    yield table((_cells(row) for row in report.rows if row.city == advice.city), _HEADER)
    for gain in (each for each in report.gains if each.city == advice.city):
        interval = "" if gain.low is None else f" ({gain.confidence}%: {gain.low:+.1f} to {gain.high:+.1f})"
        yield paragraph(f"{gain.points:+.1f} mIoU from {gain.before} to {gain.after}{interval}", "Gain:")
    yield from map(paragraph, filter(None, (*advice.notes, advice.unmet)))


def _cells(row: Any) -> list[str]:
    scores = "–" if row.miou is None else f"{row.miou:.1f}", f"{row.latency_ms.p50:.1f}"
    return [row.name or row.model, row.file, row.backend, row.device, row.precision, *scores]
