"""urma drift"""

import json
from dataclasses import asdict
from typing import Any

import click

from urma.cli import options
from urma.cli.terminal import out


@click.command("drift", short_help="Tell whether frames have changed since adaptation.")
@click.argument("model", type=options.PATH, metavar="(RUN | FILE.onnx | FILE.engine)")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "--duration", default=30.0, metavar="SECONDS", help="How long to watch a live source.  [default: 30]"
)
@options.bits
@options.backend
@options.device
@options.threads
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(as_json: bool, **given: Any) -> None:
    """Compare new frames with those that the model was adapted to. It needs no labels.

    INPUT is as for urma predict. The exit status is 1 where the frames differ.
    """
    from urma.runtime import drift

    found = drift(**given)
    if as_json:
        click.echo(json.dumps({"drifted": found.drifted, **asdict(found)}, indent=2))
    else:
        these = f"These {found.frames} frames are" if found.frames > 1 else "This frame is"
        verdict = f"Drift. {these} unlike" if found.drifted else f"No drift. {these} like"
        out.print(f"{verdict} those that the model was adapted to{':' if found.drifted else '.'}")
        for change in found.changes:
            out.print(
                f"  {change.subject:<14}{change.text} ({change.before:.3g} before, {change.now:.3g} now)"
            )
        if found.drifted:
            out.print("Check the camera. If this is how the frames will be, run urma adapt on them.")
    if found.drifted:
        click.get_current_context().exit(1)
