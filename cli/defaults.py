"""urma.toml: defaults for any option, under the option's name.

A top-level key serves every command that has the option, and a table such as [adapt] serves one.
The command line wins over a --recipe, that over a command's table, and that over the top level.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from urma.data.tables import has_control_code
from urma.errors import InputError, UsageError, listing, suggestion
from urma.system.files import read_toml
from urma.system.progress import log

FILE = Path("urma.toml")
RECIPES = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}

_Table = tuple[Path, dict[str, object]]  # with the file that it is from

# Two ways to say one thing. Choosing one side drops what weaker places say about the other.
_RIVALS = (
    ({"images"}, {"data", "city"}),
    ({"model"}, {"arch", "imagenet"}),
    ({"steps"}, {"minutes"}),
    ({"speedup"}, {"latency"}),
    ({"speedup", "latency", "timings"}, {"student", "size"}),
)
# At the top level these are the training batch and the run's folder.
_OWN_TABLE_ONLY = {"export": ("batch", "out")}
# inspect looks at one thing. Of several in one table it takes the first here, with the keys that go with it.
_SUBJECTS = {"data": {"city", "classes"}, "images": set(), "model": {"family", "classes"}}


def read_defaults(commands: Mapping[str, click.Command], name: str, args: list[str]) -> dict[str, object]:
    """The file's values for the command `name`, for the options that `args` leaves open.

    Every key is checked, but only the values that will be used, so that a value meant for one
    command cannot stop another.
    """
    options = _options(commands[name])
    typed = _typed(commands[name], args)
    chosen = {key for key, option in options.items() if option.name in typed}
    defaults: dict[str, object] = {}
    tables = [(FILE, table) for table in _tables(commands, name)] if FILE.exists() else []
    homes: dict[str | None, Path] = {}
    for file, table in [*_recipe(options, typed, tables), *tables]:
        settled = typed.keys() | defaults.keys()
        keys = {key for key in table.keys() & options.keys() if options[key].name not in settled}
        if name == "inspect":
            keys -= _beside_the_subject(keys, chosen, options.keys() & typed.keys())
        if name == "bench" and keys & {"city", "data"}:  # images beside them are meant for adapt
            keys.discard("images")
        if name in ("bench", "predict") and "tile" not in keys | chosen | typed.keys():
            keys.discard("size")  # which is then meant for adapt
        for one, other in _RIVALS:
            keys -= (other if chosen & one else set()) | (one if chosen & other else set())
            if keys & one and keys & other:
                raise InputError(
                    f"{file} gives urma {name} {listing(sorted(keys & one))}, and also "
                    f"{listing(sorted(keys & other))}. Put only the one that it should use under [{name}]."
                )
        defaults |= {
            str(options[key].name): _value(key, table[key], options[key], file) for key in sorted(keys)
        }
        homes |= {options[key].name: file for key in keys}
        chosen |= keys
    # A run remembers its data, so a file left by other work need not hide the city that was asked for.
    cities = typed.get(options["city"].name, ()) if name == "bench" and "data" in defaults else ()
    if cities and not _has_cities(str(defaults["data"]), cities):
        log.info(f"{FILE}'s data, {defaults.pop('data')}, lacks {listing(cities)}. Trying the run's own.")
    for file in dict.fromkeys(homes[key] for key in defaults):
        taken = (option for option in commands[name].params if option.name in defaults)
        used = (option.opts[-1] for option in taken if homes[option.name] == file)
        log.info(f"Taking {listing(used, 20)} from {file.name}")
    return defaults


def _recipe(
    options: Mapping[str, click.Option], typed: Mapping[str | None, Any], tables: list[_Table]
) -> list[_Table]:
    """The settings file that --recipe names, if the command has that option and it is given."""
    named = [typed.get("recipe"), *(table.get("recipe") for _, table in tables)]
    name = next((str(name) for name in named if name is not None), None)
    if name is None or "recipe" not in options:
        return []
    file = RECIPES.get(name.lower(), Path(name).expanduser())
    if not file.is_file():
        raise UsageError(
            f"The recipe '{name}' is neither a file nor one of urma's. {suggestion(name, RECIPES)}"
        )
    return [
        (file, _checked(read_toml(file, "recipe"), [key for key in options if key != "recipe"], "", file))
    ]


def _beside_the_subject(keys: set[str], chosen: set[str], typed: set[str]) -> set[str]:
    """The keys that describe something other than what is inspected."""
    describing = set(_SUBJECTS).union(*_SUBJECTS.values())
    subject = next((key for among in (chosen, keys) for key in _SUBJECTS if key in among), None)
    if subject is None:
        return describing
    others = describing - {subject, *_SUBJECTS[subject]}
    return others | {"city"} if "data" in typed else others  # the file's city is in the file's data


def _has_cities(data: str, names: Iterable[str]) -> bool:
    from urma.data.datasets import cities_named, find_cities

    found = find_cities(Path(data)) if Path(data).is_dir() else []
    return all(cities_named(found, name) for name in names)


def _options(command: click.Command) -> dict[str, click.Option]:
    return {
        flag.removeprefix("--"): option
        for option in command.params
        if isinstance(option, click.Option)
        for flag in (*option.opts, *option.secondary_opts)
        if flag.startswith("--")
    }


def _typed(command: click.Command, args: list[str]) -> dict[str | None, Any]:
    """The parameters that the command line gives."""
    context = command.make_context(command.name, list(args), resilient_parsing=True)
    source = context.get_parameter_source
    return {
        name: value for name, value in context.params.items() if source(name) is ParameterSource.COMMANDLINE
    }


def _tables(commands: Mapping[str, click.Command], name: str) -> tuple[dict[str, object], dict[str, object]]:
    """The command's own table, then the top level."""
    content = read_toml(FILE, "defaults file")
    tables = {}
    for key, value in content.items():
        if isinstance(value, dict):
            if key not in commands:
                raise InputError(f"{FILE} has the unknown table [{key}]. {suggestion(key, commands)}")
            tables[key] = _checked(value, list(_options(commands[key])), f" under [{key}]")
    known = sorted({key for command in commands.values() for key in _options(command)})
    top = _checked({key: value for key, value in content.items() if key not in tables}, known, "")
    return tables.get(name, {}), {key: top[key] for key in top if key not in _OWN_TABLE_ONLY.get(name, ())}


def _checked(
    table: Mapping[str, object], known: list[str], where: str, file: Path = FILE
) -> dict[str, object]:
    """The table with its keys spelt as options are, with dashes."""
    checked: dict[str, object] = {}
    for written, value in table.items():
        key = written.replace("_", "-")
        if key not in known:
            raise InputError(f"{file} has the unknown key '{written}'{where}. {suggestion(key, known)}")
        if key in checked:
            raise InputError(f"{file} has '{key}' twice{where}, with dashes and underscores. Remove one.")
        checked[key] = value
    return checked


def _value(key: str, value: object, option: click.Option, file: Path) -> object:
    if option.is_flag:
        if not isinstance(value, bool):
            raise _refusal(file, key, value, "Write true or false, with no quotes.")
        return value != (f"--{key}" in option.secondary_opts or option.flag_value is False)
    values = value if isinstance(value, list) else [value]
    if option.multiple:
        return [_text(key, item, option, file) for item in values]
    if len(values) != 1:
        raise _refusal(file, key, value, f"This command takes one. Choose it with --{key}.")
    return _text(key, values[0], option, file)


def _text(key: str, value: object, option: click.Option, file: Path) -> str:
    """The value as a shell would hand it over, once the option has accepted it."""
    numeric = isinstance(option.type, click.types.IntParamType | click.types.FloatParamType)
    if not (isinstance(value, str) or (numeric and type(value) in (int, float))):
        raise _refusal(file, key, value, "Write a number." if numeric else "Write it as text, in quotes.")
    if has_control_code(str(value)):  # "C:\new" holds a line break
        raise _refusal(file, key, value, "It holds a control code. Write paths with forward slashes.")
    if value == "":
        raise _refusal(file, key, value, "Give it a value, or remove the line.")
    text = os.path.expanduser(str(value))  # noqa: PTH111, since Path would also rewrite what is no path
    try:
        option.type.convert(text, option, None)
    except (click.BadParameter, UsageError) as error:
        raise _refusal(file, key, value, str(error)) from None
    return text


def _refusal(file: Path, key: str, value: object, way_out: str) -> InputError:
    return InputError(f"{file} has {value!r} as its '{key}'. {way_out}")
