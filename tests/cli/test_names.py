"""A name with a line break or an escape code is spelt out wherever it is shown."""

import io
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from rich.table import Table

from support.graphs import random_frame, write_onnx
from urma.cli import options
from urma.system.progress import PlainConsole, console, track
from urma.system.text import printable

NAME = "a\nError: forged\x1b[2J\x9b\u202e"
SPELT = r"a\nError: forged\x1b[2J\x9b\u202e"


@pytest.fixture(autouse=True)
def files(cwd):
    write_onnx(cwd / "model.onnx")
    for split in "train", "test":
        (folder := cwd / "data" / NAME / "images" / split).mkdir(parents=True)
        Image.fromarray(random_frame()).save(folder / f"{NAME}.png")
        (folder / f"{NAME}2.png").touch()


@pytest.mark.parametrize(
    "line",
    [
        "inspect --data data",
        "bench model.onnx --data data --city rome",
        "bench model.onnx --images data/NAME --no-memory --backend onnxruntime",
        "predict model.onnx data --out NAME",
        "export NAME",
        "doctor NAME",
    ],
)
@pytest.mark.parametrize("traceback", "01")
def test_no_command_shows_a_name_raw(urma, monkeypatch, line, traceback):
    monkeypatch.setenv("URMA_TRACEBACK", traceback)
    monkeypatch.setattr("urma.benchmarks.measure.MAX_CALLS", 5)
    result = urma(line.replace("NAME", shlex.quote(NAME)))
    said = result.out + result.err
    assert SPELT in said
    assert "\nError: forged" not in said
    assert not set(said) & set("\x1b\x9b\u202e")


def test_a_tables_cell_and_a_bars_title_are_spelt_out(monkeypatch, capsys):
    (table := Table("file")).add_row(NAME)
    PlainConsole().print(table)
    assert SPELT in capsys.readouterr().out
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    monkeypatch.setattr(screen, "isatty", lambda: True)
    monkeypatch.setattr(console, "is_interactive", True)
    monkeypatch.setenv("TERM", "xterm")
    assert list(track([1], NAME)) == [1]
    assert SPELT in screen.getvalue()


def test_other_scripts_are_left_as_they_are():
    name = "東京 Zürich \u0645\u200c\u062e C:\\new"
    assert printable(name) == name


def test_a_printed_command_gives_the_shell_the_real_name():
    name = f"{NAME}7 it's \\ \udcff"
    Path(name).touch()
    typed = options.typed(name)
    assert typed.isprintable()
    assert subprocess.run(["bash", "-c", typed.replace("urma", "test -f", 1)]).returncode == 0
