"""urma init"""

import ast
import sys
from contextlib import redirect_stdout, suppress
from typing import Any

import click

from urma.cli import options
from urma.cli.terminal import out
from urma.errors import UsageError


def _table(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    """Values are read as Python spells them, or else as text. A name with dots is nested."""
    table: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        *outer, last = name.split(".")
        inner = table
        for part in outer:
            inner = inner.setdefault(part, {}) if isinstance(inner, dict) else inner
        if not (equals and all((*outer, last)) and isinstance(inner, dict)) or last in inner:
            raise UsageError(
                f"--argument {pair} cannot be used. Give each name once, as in --argument depth=50."
            )
        inner[last] = {"true": True, "false": False}.get(text, text)
        with suppress(ValueError, SyntaxError, TypeError):
            inner[last] = ast.literal_eval(text)
    return table


@click.command("init", short_help="Write a model file for your network.")
@click.argument("code", metavar="FILE.py[:NAME]|PACKAGE:NAME|SAVED")
@click.option("--weights", type=options.PATH, metavar="FILE", help="The checkpoint for FILE.py or PACKAGE.")
@click.option(
    "--images",
    type=options.PATH,
    required=True,
    metavar="DIR",
    help="Some frames or a video, with no labels.",
)
@click.option("--classes", metavar="FILE", help="A CSV file or a built-in set.  [default: guessed]")
@click.option(
    "--argument",
    "arguments",
    multiple=True,
    callback=_table,
    metavar="NAME=VALUE",
    help="For the constructor, where the weights do not settle it. Repeat for several.",
)
@click.option("--size", metavar="WxH", help="The size that the network was trained at, if known.")
@click.option(
    "--ema/--no-ema",
    default=None,
    help="Take a checkpoint's moving average, or its last weights.  [default: the average]",
)
@options.bits
@click.option("--out", type=options.PATH, required=True, metavar="MODEL.toml", help="The new model file.")
def command(**given: Any) -> None:
    """Find a network's class, arguments, head and preprocessing, and write its model file.

    This runs the code in FILE.py or PACKAGE. NAME is the class or function that builds the network.
    SAVED needs no --weights: it is an ONNX, .pt2, TorchScript or Ultralytics file, or the folder or Hub
    name of a transformers or segmentation_models.pytorch model.
    """
    from urma.adapt import init

    with redirect_stdout(sys.stderr):  # a user's network may print
        made = init(**given)
    out.print("Preprocessings, from the likeliest:")
    for place, line in enumerate(made.ranking, 1):
        out.print(f"{place:>4}. {line}")
    out.print(f"Wrote {made.path} with the first, and {made.sheet}, which shows each")
    out.print(f"Next: {options.typed('adapt', '--model', made.path, '--images', given['images'])}")
