"""click keeps the last of an option that is given twice. Scripts rely on that, so it only earns a warning."""

import copy

import click

from urma.errors import listing
from urma.system.progress import log

_NAMES = {"city", "classes", "label_classes", "recipe"}  # inputs that are not typed as paths
_OUTPUTS = {"out", "reports"}


def warn_of_repeats(command: click.Command, args: list[str]) -> None:
    params = [copy.copy(param) for param in command.params]
    single = [param for param in params if isinstance(param, click.Option) and _takes_one_input(param)]
    for option in single:
        option.multiple = True
    counting = click.Command(command.name, params=params)
    given = counting.make_parser(click.Context(counting, resilient_parsing=True)).parse_args(list(args))[0]
    for option in single:
        values = given.get(str(option.name))
        if isinstance(values, list) and len(set(values)) > 1:
            log.warning(
                f"urma {command.name} takes one {option.opts[0]}, so of {listing(values)} it uses only the "
                "last. To use more, put what they hold in one place."
            )


def _takes_one_input(option: click.Option) -> bool:
    is_input = option.name in _NAMES or (isinstance(option.type, click.Path) and option.name not in _OUTPUTS)
    return is_input and not option.multiple
