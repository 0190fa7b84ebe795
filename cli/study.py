"""urma study"""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from urma.cli import options, terminal
from urma.system.progress import lines


@click.command("study", short_help="Repeat one of the paper's studies.")
@click.argument("name", type=click.Choice(["toy", "entropy", "gradients", "ablation"]))
@click.option("--out", type=options.PATH, required=True, metavar="DIR", help="For NAME.png and NAME.json.")
@click.option("--seeds", type=int, metavar="N",
              help="How many, for toy and for the ablation's default.  [default: 5 and 3]")  # fmt: skip
@click.option("--model", type=options.PATH, metavar="MODEL", help="The source model, as for urma adapt.")
@click.option("--family", metavar="NAME", help="Of a published checkpoint.")
@click.option("--classes", metavar="FILE", help="For a checkpoint or a Hugging Face model.")
@click.option("--data", type=options.PATH, metavar="DIR", help="The folder of cities.")
@click.option("--city", metavar="NAME", help="The city to adapt to. Its test split scores each run.")
@options.size
@click.option("--steps", type=int, metavar="N", help="Of each run.  [default: to suit the number of frames]")
@options.device
def command(name: str, out: Path, **given: Any) -> None:
    """Repeat one of the paper's studies, and write its figure and its numbers.

    \b
    toy        Two blobs in the plane, adapted by urma's own losses.
    entropy    Marginal and total entropy as two Gaussians move apart.
    gradients  The entropy and squared losses, and their gradients.
    ablation   Dropout, decoders and the uncertainty loss, on your model and city.

    The options from --model on are the ablation's. Stop it at any time, and run it again to continue.
    """
    from urma.benchmarks.studies import OPTIONS, study

    source = click.get_current_context().get_parameter_source
    # urma.toml may name a model and a city for other commands, which is no reason to refuse the toy.
    meant = (key for key in given if key in OPTIONS[name] or source(key) is ParameterSource.COMMANDLINE)
    outcome = study(name, out, **{key: given[key] for key in meant})
    terminal.out.print(lines(*outcome.summary.split("\n"), "", f"Wrote {outcome.figure} and {outcome.file}"))
