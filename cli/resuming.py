"""The options of long runs, which adapt and train share."""

from typing import Any

import click
from click.core import ParameterSource

from urma.errors import listing
from urma.system.progress import log

resume = click.option(
    "--resume", is_flag=True, help="Continue the run in --out, or else the newest unfinished one."
)
accumulate = click.option(
    "--accumulate",
    type=int,
    metavar="N",
    help="Take each batch in N parts, to fit a small GPU.  [default: 1]",
)
tensorboard = click.option(
    "--tensorboard/--no-tensorboard", default=None, help="Also log to RUN/tensorboard."
)


def chosen(given: dict[str, Any]) -> dict[str, Any]:
    """Without click's defaults, which a resumed run must not take for the user's word.

    Nor does urma.toml speak against a run that a typed --resume finds, since it may have been overruled.
    """
    from urma.runs.folder import find_resumable

    context = click.get_current_context()
    source = context.get_parameter_source
    given = {name: value for name, value in given.items() if source(name) is not ParameterSource.DEFAULT}
    typed = {name for name in context.params if source(name) is ParameterSource.COMMANDLINE}
    if (
        "resume" in typed
        and "recipe" not in typed
        and find_resumable(given.get("out"), str(context.command.name))
    ):
        passed = [name for name in given if source(name) is ParameterSource.DEFAULT_MAP and name != "out"]
        if passed:
            log.info(f"A resumed run keeps its own {listing(passed, 20)}, whatever urma.toml says.")
        return {name: value for name, value in given.items() if name not in passed}
    return given


def speaks() -> bool:
    """Under torchrun, one process prints the results."""
    from urma.adapt.compute import distributed

    return distributed.is_leader()
