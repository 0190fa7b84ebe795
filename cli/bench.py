"""urma bench"""

import json
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from urma.cli import options
from urma.errors import CheckError


@click.command("bench", short_help="Score and time a run's models and exports, or compare several.")
@click.argument("run", nargs=-1, type=options.PATH, metavar="[RUN | FILE.onnx | FILE.engine]...")
@click.option("--city", multiple=True, metavar="NAME",
              help="A city to measure in. Repeat for several.  [default: the run's]")  # fmt: skip
@click.option("--data", type=options.PATH, metavar="DIR", help="The folder of cities.  [default: the run's]")
@click.option("--images", multiple=True, type=options.PATH, metavar="DIR",
              help="In place of a city, frames or videos with no labels. Repeat for several.")  # fmt: skip
@click.option("--ignore", type=options.PATH, metavar="MASK",
              help="An image, white where frames do not count, or 'none'.  [default: the run's]")  # fmt: skip
@click.option("--device", metavar="DEVICE", help="Run only on cpu, cuda or cuda:N.  [default: all that can]")
@click.option(
    "--backend", metavar="NAME", help="Run exports only with this back end.  [default: all that can]"
)
@options.tile
@options.frame_size
@options.bits
@options.threads
@options.label_format
@click.option(
    "--classes", metavar="FILE", help="How the labels spell a bare file's classes.  [default: its own]"
)
@click.option("--label-classes", metavar="FILE", help="The labels' classes, where they are not the model's.")
@click.option(
    "--mapping", type=options.PATH, metavar="FILE", help="A CSV file that joins the model's classes to those."
)
@click.option("--memory/--no-memory", default=True, help="Measure load time and peak memory.  [default: on]")
@click.option(
    "--min-miou",
    type=float,
    metavar="PERCENT",
    help="Exit 1 unless an export scores this or more. 0.6 means 60.",
)
@click.option(
    "--max-latency", type=float, metavar="MS", help="Exit 1 unless its median time is this or less."
)
@click.option("--reports", type=options.PATH, metavar="DIR", help="For the reports.  [default: RUN/bench]")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON, and nothing else.")
def command(as_json: bool, **given: Any) -> None:
    """Measure IoU, speed and memory of a run's source, adapted and student models, and every export.

    RUN defaults to the newest run under runs/. A city with no test labels gets no scores. report.html and
    report.json go to RUN/bench/<city>/, or for a bare file or several runs to bench/<names>/<city>/.
    """
    from urma.benchmarks import bench
    from urma.cli.report import show_advice, show_files, show_report

    with redirect_stdout(sys.stderr):  # a user's network may print
        report = bench(**given)
    if as_json:
        click.echo(json.dumps(report.to_dict(), indent=2))
    else:
        show_report(report)
        show_advice(report)
        show_files(report)
    if not report.passed:
        raise CheckError(" ".join(advice.unmet for advice in report.advice if advice.unmet))
