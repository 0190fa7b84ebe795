"""The export check of urma adapt, before the work or in a second process beside it."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.tiny import write_city, write_model
from urma.adapt.training.student import Student
from urma.cli import preflight
from urma.system import hardware

ADAPT = "adapt --model model/model.toml --data data --city town --method urma --steps 2 --checks 1"
# The real check takes seconds to import. One test has it, and the others put this in its place.
STAND_IN = """
def check(*_, **__):
    import os, time
    from urma.errors import InputError
    from urma.system.progress import log
    {}
"""


@pytest.fixture(autouse=True)
def workers(cwd, monkeypatch):
    """The second processes that were started."""
    write_model(cwd / "model")
    write_city(cwd / "data", "town", test=0)
    found, start = [], subprocess.Popen.__init__

    def watched(process, words, *arguments, **options):
        found.extend([process] * (preflight._SERVE in words))
        start(process, words, *arguments, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", watched)
    monkeypatch.setattr(preflight, "SPARE_CORES", 4)
    monkeypatch.setattr(hardware, "cores", lambda: 4)
    yield found
    assert all(worker.returncode is not None for worker in found)


@pytest.fixture
def checking(monkeypatch):
    def stand_in(line, cores=4):
        exec(code := STAND_IN.format(line), space := {})
        swap = "from urma.cli import preflight; preflight._check, preflight._SLOW_IMPORTS = check, ()"
        monkeypatch.setattr(preflight, "_SERVE", f"{code}\n{swap}\n{preflight._SERVE}")
        monkeypatch.setattr(preflight, "_check", space["check"])
        monkeypatch.setattr(hardware, "cores", lambda: cores)

    return stand_in


@pytest.fixture
def in_a_step(monkeypatch):
    def do(deed, step=Student.step):
        monkeypatch.setattr(Student, "step", lambda *given: (deed(), step(*given))[1])

    return do


def test_the_real_check_refuses_from_a_second_process(urma, workers):
    code = Path("model/tiny_net.py")
    branch = "        logits = logits * 2 if logits.sum() > 0 else logits\n"
    code.write_text(code.read_text().replace("        return F", branch + "        return F"))
    Path("torch.py").write_text("raise SystemExit('A file of the user, and no module')")
    result = urma(f"{ADAPT} --out run")
    assert (result.status, len(workers)) == (1, 1)
    assert "export" in result.error
    assert not Path("run").exists()


@pytest.mark.parametrize("cores", [3, 4])
@pytest.mark.parametrize("out", ["", "--out new/run", "--out mine"])
def test_a_refusal_leaves_no_run(urma, checking, workers, cores, out):
    checking("raise InputError('It cannot be exported.', 'Write it otherwise.')", cores)
    Path("mine").mkdir()
    result = urma(f"{ADAPT} {out}")
    assert (result.status, result.error) == (1, "It cannot be exported.\nWrite it otherwise.\n")
    assert len(workers) == (cores == 4)
    assert [*Path("mine").iterdir(), *Path().glob("runs/*"), *Path().glob("new/*")] == []


def test_what_the_user_put_in_the_folder_meanwhile_stays(urma, checking, in_a_step):
    checking("while not os.path.exists('run/notes.txt'): time.sleep(0.01)\n    raise InputError('No.')")
    in_a_step(Path("run/notes.txt").touch)
    assert urma(f"{ADAPT} --out run").status == 1
    assert [path.name for path in Path("run").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("cores", [3, 4])
def test_its_warnings_reach_the_user(urma, checking, cores):
    checking("print('The network speaks'); log.warning('No engine can be built.')", cores)
    result = urma(ADAPT)
    assert (result.status, result.err.count("Warning: No engine can be built.")) == (0, 1)


def test_a_check_that_breaks_off_costs_no_run(urma, checking):
    checking("os._exit(9)")
    result = urma(f"{ADAPT} --out run")
    assert (result.status, "broke off" in result.err) == (0, True)
    assert Path("run/adapted.safetensors").exists()


def test_ctrl_c_does_not_wait_for_it_and_keeps_the_run(urma, checking, in_a_step, workers):
    checking("time.sleep(600)")
    in_a_step(lambda: (groups.append(os.getpgid(workers[0].pid)), os.kill(os.getpid(), signal.SIGINT)))
    groups = []
    result = urma(f"{ADAPT} --out run")
    assert "Step 1 is saved" in result.error
    assert "broke off" not in result.err
    assert groups != [os.getpgrp()]  # so a terminal's Ctrl-C draws no traceback from it


def test_under_torchrun_only_the_first_process_starts_a_second(workers, monkeypatch):
    for rank, count in ("1", 0), ("0", 1):
        monkeypatch.setenv("RANK", rank)
        with preflight.export_check():
            assert len(workers) == count
