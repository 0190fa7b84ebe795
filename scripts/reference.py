"""Writes docs/reference.md from each command's --help: python scripts/reference.py"""

from pathlib import Path

import click

from urma.cli.adapt import EVERY_OPTION
from urma.cli.main import COMMANDS, group

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
WIDTH = 110


def page() -> str:
    top = click.Context(group, info_name="urma", terminal_width=WIDTH, **group.context_settings)
    commands = {name: command for name in COMMANDS if (command := group.get_command(top, name))}
    contexts = [top, *(click.Context(command, top, name) for name, command in commands.items())]
    top.meta[EVERY_OPTION] = True
    sections = (f"## {each.command_path}\n\n```text\n{each.get_help()}\n```\n" for each in contexts)
    head = "# Command reference\n\nEvery command's options. `python scripts/reference.py` writes this page.\n"
    return "\n".join([head, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
