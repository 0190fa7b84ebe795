import json
from pathlib import Path

import pytest

from urma import InputError
from urma.runs.folder import create_run, open_run

pytestmark = pytest.mark.usefixtures("cwd")


def make(name="rome", out=None, **fields):
    run = create_run(out, name, command="adapt", size="64x48")
    run.update(**{"finished": True, **fields})
    return run


def test_runs_are_numbered_and_stay_under_runs():
    folders = [make(name).folder.as_posix() for name in ("Rome", "rome", "../São Paulo")]
    assert folders == ["runs/rome-1", "runs/rome-2", "runs/são-paulo-1"]


def test_a_run_is_never_overwritten():
    before = make(out="mine").record
    with pytest.raises(InputError, match="never overwrites"):
        make(out="mine")
    assert open_run("mine").record == before


def test_a_moved_run_opens():
    make().folder.rename("moved")
    run = open_run("moved")
    assert (run.size, run.product, run.export_folder) == ((64, 48), "adapted", Path("moved/export"))


def test_the_newest_finished_run_is_taken_and_named(caplog):
    caplog.set_level("INFO", "urma")
    make("zurich", created="2020-01-01")
    make("ayr", created="2020-01-02")
    make("bath", created="2020-01-03", finished=False)
    (make("cork").folder / "run.json").write_text("{")
    make("derby", created=None)
    assert open_run().folder.name == "ayr-1"
    assert [name for name in ("ayr-1", "bath-1", "cork-1", "derby-1") if name not in caplog.text] == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"finished": False}, "has not finished"), ({"format": 99}, "Upgrade"), ({"size": 5}, "damaged")],
)
def test_a_run_that_cannot_be_used_says_why(fields, message):
    with pytest.raises(InputError, match=message):
        open_run(make(**fields))


@pytest.mark.parametrize(
    ("folder", "message"), [(None, "no finished run"), ("absent", "does not exist"), (".", "not a run")]
)
def test_what_is_no_run_says_why(folder, message):
    with pytest.raises(InputError, match=message):
        open_run(folder)


def test_steps_are_logged_a_line_each():
    run = make()
    run.log_step(1, loss=0.5)
    run.log_step(2, loss=0.25)
    lines = (run.folder / "metrics.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.25}]
