"""The command group, and the one place where an error becomes a message and an exit status."""

import errno
import importlib
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import click

from urma import __version__
from urma.cli.defaults import FILE, read_defaults
from urma.cli.repeats import warn_of_repeats
from urma.cli.terminal import showing_log
from urma.errors import UrmaError, UsageError, first_line
from urma.system.progress import console, lines
from urma.system.shortages import lacking_memory
from urma.system.text import printable

# Each is `command` in the module of its name.
COMMANDS = (
    "demo",
    "train",
    "init",
    "adapt",
    "pick",
    "distil",
    "time",
    "export",
    "bench",
    "predict",
    "drift",
    "study",
    "inspect",
    "doctor",
)
TRACEBACK = "URMA_TRACEBACK"
_HELP = ("-h", "--help")
_WAYS_OUT = {
    errno.ENOSPC: "Free some space, and run the command again.",
    errno.EDQUOT: "Free some space, and run the command again.",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or use a disk that takes larger files.",
    errno.EACCES: "Change its permissions, or use another folder.",
    errno.EPERM: "Change its permissions, or use another folder.",
    errno.EROFS: "Use a folder that can be written to.",
}


def _command(name: str) -> click.Command:
    return importlib.import_module(f"urma.cli.{name}").command


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command(cmd_name) if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        spelt = ["distil", *args[1:]] if args[0] == "distill" else args
        name, command, rest = super().resolve_command(ctx, spelt)
        if command:
            warn_of_repeats(command, rest)
        if name and (FILE.exists() or name == "adapt") and not any(flag in rest for flag in _HELP):
            commands = {other: _command(other) for other in self.list_commands(ctx)}
            ctx.default_map = {name: read_defaults(commands, name, rest)}
        return name, command, rest


@click.group(
    cls=_Group,
    context_settings={"help_option_names": _HELP, "max_content_width": 110},
    epilog=f"Start with: urma demo. A {FILE} in the current folder gives defaults for any option.",
)
@click.version_option(__version__, message="urma %(version)s")
def group() -> None:
    """Adapt a segmentation model to a new city without labels, export it, and measure it."""


def main(args: Sequence[str] | None = None) -> int:
    """Run a command line. The status is 0 on success, 2 on a usage error and 1 otherwise."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot spell is no failure
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with showing_log(), _ending_in_order():
            return group.main(args, "urma", standalone_mode=False) or 0
    except click.ClickException as error:
        if not isinstance(error, click.exceptions.NoArgsIsHelpError):  # whose message is the help
            vars(error)["message"] = printable(error.message)
        error.show()
        return error.exit_code
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get(TRACEBACK, "0") not in ("", "0"):
            for part in traceback.format_exception(error):  # of which only messages start at the margin
                console.print(lines(*part[:-1].split("\n")) if part[0].isspace() else part[:-1])
        first, *rest = (isinstance(error, UrmaError) and [*map(str, error.args)]) or [_explain(error)]
        console.print(lines(f"Error: {first}", *rest))
        return 2 if isinstance(error, UsageError) else 1


@contextmanager
def _ending_in_order() -> Iterator[None]:
    """SIGTERM acts as Ctrl-C does, so that the command removes its work files."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        yield


def _explain(error: BaseException) -> str:
    match error:
        case click.Abort(__cause__=BaseException() as cause):  # click wraps Ctrl-C and EOFError alike
            return _explain(cause)
        case KeyboardInterrupt() | click.Abort():
            return str(error) or "Interrupted."
        case UrmaError():
            return str(error)
        case _ if memory := lacking_memory(error):
            return f"Out of {memory}. Close other programs, or use a smaller --size."
        case OSError(errno=int(number), strerror=str(cause)):
            path = error.filename2 or error.filename
            where = f": {path}" if path else ""
            return f"{cause}{where}. {_WAYS_OUT.get(number, 'Check the path, and run the command again.')}"
    return f"Unexpected {first_line(error)}. Set {TRACEBACK}=1 and run it again to see where it came from."
