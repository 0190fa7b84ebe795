"""From a template to a file. Every value is escaped, so that names stay text."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from urma.benchmarks.report import wording
from urma.system.files import write_bytes


def write_text(path: Path, text: str) -> None:
    """A file name's bytes that are no UTF-8 become question marks."""
    write_bytes(path, text.encode(errors="replace"))


def write_html(path: Path, template: str, **values: object) -> None:
    write_text(path, _templates().get_template(template).render(values))


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("urma.benchmarks.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"score": wording.score, "figure": wording.figure, "counted": wording.counted}
    templates.globals |= {"wording": wording, "zip": zip}
    return templates
