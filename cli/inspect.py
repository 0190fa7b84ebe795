"""urma inspect"""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from urma.cli import options
from urma.errors import InputError, UsageError, require


@click.command("inspect", short_help="Show what urma sees in data or in a model.")
@click.option("--data", type=options.PATH, metavar="DIR", help="A folder of cities, or one data set.")
@click.option(
    "--images", type=options.PATH, metavar="DIR", help="Any folder of frames or videos, or one video."
)
@click.option("--model", type=options.PATH, metavar="MODEL", help="Whatever urma adapt takes as its --model.")
@click.option("--city", multiple=True, metavar="NAME", help="Only this city of --data. Repeat for several.")
@click.option("--classes", metavar="FILE", help="A CSV file or a built-in set.  [default: the data's own]")
@click.option("--family", metavar="NAME", help="Of a published checkpoint given as --model.")
@options.label_format
@options.video_rate
@options.bits
@click.option("--every-file", is_flag=True, help="Decode every image and label, and not only a sample.")
@click.option("--strict", is_flag=True, help="Exit with status 1 if there is a problem.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON, and nothing else.")
def command(model: Path | None, family: str | None, strict: bool, as_json: bool, **given: Any) -> None:
    """Show counts, sizes, label formats, class shares and problems of data, or describe a model.

    Give one of --data, --images and --model. Problems change the exit status only with --strict.
    """
    from urma.cli.findings import show_data, show_model

    if [given["data"], given["images"], model].count(None) != 2:
        raise UsageError("Say what to inspect, with one of --data DIR, --images DIR and --model MODEL.")
    if model is None:
        from urma.inspection import inspect

        found = inspect(**given)
        click.echo(json.dumps(asdict(found), indent=2)) if as_json else show_data(found)
        problems = [problem for city in found.cities for problem in city.problems]
    else:
        require("adapt", "Inspecting a model", "torch")
        from urma.adapt.models.description import describe_model

        with redirect_stdout(sys.stderr):  # a user's network may print
            described = describe_model(model, family, given["classes"])
        click.echo(json.dumps(described, indent=2)) if as_json else show_model(described)
        problems = described["problems"]
    if strict and problems:
        raise InputError(
            f"Found {len(problems)} problem{'s' * (len(problems) > 1)}. The first: {problems[0]}"
        )
