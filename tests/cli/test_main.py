import errno
import os
import subprocess
import sys
import time

import pytest

from urma import CheckError, InputError, UnavailableError, UsageError, __version__
from urma.cli import export
from urma.cli.main import COMMANDS
from urma.cli.terminal import out
from urma.system.progress import log


@pytest.fixture
def fail_with(urma, monkeypatch):
    def run(error):
        def body(**options):
            raise error

        monkeypatch.setattr(export.command, "callback", body)
        return urma("export")

    return run


def python(*args, **environment):
    return subprocess.run(
        [sys.executable, *args], capture_output=True, text=True, env=os.environ | environment
    )


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_loads_neither_torch_nor_numpy(cwd, name):
    (cwd / "urma.toml").write_text("not even TOML")
    result = python("-X", "importtime", "-m", "urma.cli", *name.split(), "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, result.stdout.startswith(f"Usage: urma {name}")) == (0, True)
    assert imported & {"click", "torch", "numpy", "onnx", "onnxruntime", "PIL"} == {"click"}


def test_version(urma):
    assert urma("--version") == (0, f"urma {__version__}\n", "")


def test_the_status_reaches_the_shell(cwd):
    assert python("-m", "urma.cli", "predict").returncode == 2


@pytest.mark.parametrize(
    ("line", "message"), [("adpat", "No such command"), ("export --fp61", "--fp16"), ("predict", "Missing")]
)
def test_clicks_usage_errors_exit_2(urma, line, message):
    result = urma(line)
    assert (result.status, result.out) == (2, "")
    assert message in result.error


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (UsageError("Give one."), 2, "Give one."),
        (InputError("[red]a[/red] :smile: is absent."), 1, "[red]a[/red] :smile: is absent."),
        (UnavailableError("Install it."), 1, "Install it."),
        (CheckError("It differs."), 1, "It differs."),
        (OSError(errno.ENOSPC, "No space left on device"), 1, "No space left on device. Free some space"),
        (OSError(errno.EACCES, "Permission denied", "runs"), 1, "Permission denied: runs. Change its"),
        (KeyboardInterrupt(), 1, "Interrupted."),
        (MemoryError(), 1, "Out of memory."),
        (EOFError("Ran out of input"), 1, "Unexpected EOFError: Ran out of input. Set URMA_TRACEBACK=1"),
        (RuntimeError("first\nsecond"), 1, "Unexpected RuntimeError: first. Set URMA_TRACEBACK=1"),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, BaseException) else "",
)
def test_every_failure_is_one_line_on_stderr(fail_with, error, status, message):
    result = fail_with(error)
    (line,) = result.err.strip().splitlines()
    assert (result.status, result.out) == (status, "")
    assert line.startswith(f"Error: {message}")


def test_the_traceback_can_be_asked_for(fail_with, monkeypatch):
    monkeypatch.setenv("URMA_TRACEBACK", "1")
    assert "in body\n" in fail_with(RuntimeError()).err


def test_the_log_goes_to_stderr_and_results_to_stdout_unwrapped(urma, monkeypatch):
    def body(**options):
        log.info("Reading")
        log.warning("Left out [b]100%s")
        out.print("[b] word" * 40)

    monkeypatch.setattr(export.command, "callback", body)
    for _ in range(2):
        assert urma("export") == (0, "[b] word" * 40 + "\n", "Reading\nWarning: Left out [b]100%s\n")


def test_a_name_that_the_terminal_cannot_spell_is_no_failure(cwd):
    code = (
        "from urma.cli import export, main, terminal\n"
        "export.command.callback = lambda **options: terminal.out.print('\\u6771')\n"
        "main(['export'])"
    )
    assert python("-c", code, PYTHONIOENCODING="ascii").stdout == "\\u6771\n"


def test_work_with_no_steps_to_count_still_speaks_in_a_file(urma, monkeypatch, caplog):
    def body(**options):
        for _ in range(3000):
            if not caplog.messages:
                time.sleep(0.01)

    monkeypatch.setattr("urma.cli.terminal._QUIET_SECONDS", 0.05)
    monkeypatch.setattr(export.command, "callback", body)
    assert urma("export").err.startswith("Still working, after ")


def test_only_an_errors_own_lines_are_lines(fail_with):
    assert fail_with(UsageError("These differ:", "  a\nb")).err == "Error: These differ:\n  a\\nb\n"
