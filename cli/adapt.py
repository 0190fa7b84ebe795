"""urma adapt"""

from dataclasses import Field
from typing import Any

import click

from urma.adapt.settings import DEFAULT_METHOD, METHODS, flag
from urma.cli import options, resuming
from urma.cli.defaults import RECIPES
from urma.cli.preflight import export_check
from urma.cli.terminal import out
from urma.errors import listing

_METAVARS: dict[object, str] = {int: "N", float: "X", str: "NAME"}
_SETTINGS = METHODS[DEFAULT_METHOD]
# --help shows these. --help-all shows the others too, by what they steer.
_COMMON = (
    "model", "images", "data", "city", "labels", "ignore", "size", "tile", "preset", "steps", "minutes",
    "out", "resume", "device", "help_all", "help",
)  # fmt: skip
_SECTIONS = {
    "Options": _COMMON,
    "Other kinds of model and data": [
        "family",
        "classes",
        "bits",
        "video_rate",
        "validation",
        "label_format",
    ],
    "Repeating and watching a run": ["method", "recipe", "seed", "threads", "accumulate", "tensorboard"],
    **{str(group.__doc__).rstrip("."): list(vars(group)) for group in _SETTINGS.groups().values()},
}
EVERY_OPTION = "urma.every_option"  # in a context's meta


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        known = {option.name: option for option in self.get_params(ctx)}
        for title, names in _SECTIONS.items() if ctx.meta.get(EVERY_OPTION) else [("Options", _COMMON)]:
            with formatter.section(title):
                formatter.write_dl(
                    [row for name in names if name in known and (row := known[name].get_help_record(ctx))]
                )


def _help_all(ctx: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        ctx.meta[EVERY_OPTION] = True
        click.echo(ctx.get_help())
        ctx.exit()


@click.command("adapt", cls=_Command, short_help="Adapt a model to unlabelled frames.")
@click.option("--model", type=options.PATH, metavar="MODEL",
              help="A model file, a run, a Hugging Face model, or a checkpoint with --family.")  # fmt: skip
@click.option(
    "--family", metavar="NAME", help="Of a published checkpoint: maxsquare, adaptsegnet, urma or crst."
)
@click.option("--classes", metavar="FILE",
              help="For a checkpoint or a Hugging Face model: a CSV file or a built-in set.")  # fmt: skip
@click.option("--recipe", metavar="NAME",
              help=f"A .toml file of these options, or the paper's: {listing(RECIPES)}.")  # fmt: skip
@click.option("--data", type=options.PATH, metavar="DIR", help="The folder of cities.")
@click.option("--city", multiple=True, metavar="NAME",
              help="The city whose training frames to adapt to. Repeat for several.")  # fmt: skip
@click.option("--images", multiple=True, type=options.PATH, metavar="DIR",
              help="Any folder of frames or videos, or one video. Repeat for several.")  # fmt: skip
@click.option("--ignore", type=options.PATH, metavar="MASK",
              help="An image, white where every frame is to be ignored.")  # fmt: skip
@options.labels
@options.video_rate
@options.size
@options.tile
@options.bits
@options.preset
@click.option(
    "--method", default=DEFAULT_METHOD, show_default=True, metavar="M", help=f"One of {listing(METHODS, 9)}."
)
@click.option(
    "--steps", type=int, metavar="N", help="Training steps.  [default: to suit the number of frames]"
)
@click.option("--minutes", type=float, metavar="N", help="As many steps as should fit in this time.")
@click.option("--validation", type=options.PATH, metavar="DIR",
              help="A folder or zip of labelled frames, for the guard to choose by.")  # fmt: skip
@options.label_format
@options.out
@options.seed
@options.device
@options.threads
@resuming.resume
@resuming.accumulate
@resuming.tensorboard
@click.option("--help-all", is_flag=True, is_eager=True, expose_value=False, callback=_help_all,
              help="Show every option, with the method's settings, and exit.")  # fmt: skip
def command(**given: Any) -> None:
    """Adapt a model to frames from a new place. It needs no labels."""
    del given["recipe"]  # its values came as defaults
    with export_check(family=given["family"], classes=given["classes"]) as preflight:
        from urma.adapt import adapt

        run = adapt(**resuming.chosen(given), preflight=preflight)
    if not resuming.speaks():
        return
    verdict = run.record["verdict"]
    out.print(f"{'Warning' if verdict['outcome'] == 'worse' else 'Guard'}: {verdict['text']}")
    out.print(f"Wrote {run.product_weights}")
    if verdict["outcome"] == "worse" or (run.product == "student" and verdict["outcome"] != "better"):
        out.print(f"Next, to see it beside the model that you gave: {options.typed('bench', run.folder)}")
    else:
        out.print(f"Next: {options.typed('export', run.folder, '--fp16')}")


def _option(setting: Field[Any]) -> click.Option:
    name, about = flag(setting.name), setting.metadata["help"]
    about += f"  [{DEFAULT_METHOD}: {str(_SETTINGS.flat()[setting.name]).lower()}]"
    if setting.type is bool:
        return click.Option([f"{name}/--no-{name[2:]}"], default=None, help=about)
    if choices := setting.metadata.get("choices"):
        return click.Option([name], type=click.Choice(choices), help=about)
    return click.Option([name], type=setting.type, metavar=_METAVARS[setting.type], help=about)


command.params += [_option(setting) for group in _SETTINGS.groups().values() for setting in group.settings()]
