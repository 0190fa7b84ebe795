import shlex
import sys
import tomllib
from functools import partial
from pathlib import Path

import pytest

from urma.adapt.models import hub
from urma.benchmarks import measure
from urma.benchmarks.demo import walkthrough as demo
from urma.benchmarks.footprint import Footprint
from urma.cli import main
from urma.data.images import read_frame
from urma.errors import InputError

SHORT = demo.Plan(size=(64, 32), train_frames=12, test_frames=3, train_steps=40, adapt_steps=10)


@pytest.fixture(autouse=True)
def short_demo_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hub, "fetch", lambda name, *_: pytest.fail(f"The demo asked for {name}"))
    monkeypatch.setattr(measure, "MAX_CALLS", 2)
    monkeypatch.setattr(sys.modules["urma.benchmarks.bench"], "footprint", lambda *_: Footprint())  # slow
    monkeypatch.setattr(demo, "demo", partial(demo.demo, plan=SHORT))


def test_demo_runs_twice_and_leaves_defaults_and_a_next_command_that_work(capsys):
    assert main(["demo"]) == 0
    first = tomllib.loads(Path("urma.toml").read_text())
    assert main(["demo"]) == 0
    second = tomllib.loads(Path("urma.toml").read_text())
    assert second.keys() == {"model", "data", "city", "reference"}
    assert first["model"] != second["model"]
    assert len(list(Path("runs").iterdir())) == 4
    assert read_frame(Path("demo/picture.png")).shape[1] > 4 * 384
    lines = capsys.readouterr().out.splitlines()
    assert any("streets are generated" in line for line in lines[-19:])
    assert any(line.startswith("Guard: ") and "estimate" in line for line in lines[-19:])
    assert lines[-1].endswith("--images FRAMES --reference facebook/dinov2-small")
    assert lines[-7] == "Open the report in a browser:"
    assert "streets are generated" in Path(lines[-6].strip()).read_text(encoding="utf-8")
    suggested = next(line for line in reversed(lines) if line.startswith("  urma bench"))
    assert main(shlex.split(suggested)[1:]) == 0
    assert main(["adapt", "--steps", "1"]) == main(["bench"]) == 0


def test_demo_leaves_a_users_own_defaults_alone(capsys):
    own = 'city = "rome"\ndata = "elsewhere"\n'
    Path("urma.toml").write_text(own)
    assert main(["demo"]) == 0
    assert Path("urma.toml").read_text() == own
    assert "Your own urma.toml was left as it is." in capsys.readouterr().out


def test_demo_refuses_a_demo_folder_that_is_not_its_own():
    Path("demo").mkdir()
    Path("demo/picture.png").write_text("mine")
    with pytest.raises(InputError, match="another folder"):
        demo.demo()
    assert Path("demo/picture.png").read_text() == "mine"
    assert not Path("runs").exists()


@pytest.mark.parametrize("option", ["--seed=-1", "--device=abacus"])
def test_demo_refuses_a_bad_option_before_it_writes_anything(option):
    assert main(["demo", option]) == 2
    assert not any(Path().iterdir())
