"""Real processes, killed or stopped in every phase, and resumed."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import tiny
from support.processes import STEP, At, Process, run
from urma.adapt.state.cache import read_saved

STEPS = 40
LINES = {
    "plus": "adapt --model {0}/tiny/model.toml --data {0}/data --city town --reference {0}/reference "
    "--rounds 2 --checks 3 --no-guard --precision fp32 --steps 12",
    "urma": "adapt --model {0}/tiny/model.toml --data {0}/data --city town --method urma --guard --lr 0.01 "
    "--validation {0}/few --precision fp32 --steps 12",
    "tuned": "adapt --model {0}/tiny/model.toml --data {0}/data --city town --reference {0}/reference "
    "--tune-steps 3 --labels {0}/few --precision fp32 --steps 5",
    "train": "train --model {0}/tiny/model.toml --data {0}/data --city town --steps 40",
}


@pytest.fixture(scope="module")
def home(tmp_path_factory, reference):
    home = tmp_path_factory.mktemp("inputs")
    tiny.write_model(home / "tiny")
    town = tiny.write_city(home / "data", "town", train=9, test=0)
    for kind in "images", "labels":
        shutil.copytree(town / kind / "train", home / "few" / kind)
    shutil.copytree(reference, home / "reference")
    return home


@pytest.fixture
def line(home, cwd):
    return lambda name, out="run": f"{LINES[name].format(home)} --device cpu --out {out}"


@pytest.fixture
def unbroken(home, line):
    def outcome_of(name):
        if not (home / name).exists():
            assert run(line(name, home / name)).status == 0
        return outcome(home / name)

    return outcome_of


def outcome(folder):
    """All of a run that must not depend on whether it was broken off."""
    record = json.loads(Path(folder, "run.json").read_text())
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != "run.json")
    contents = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
    return contents | {key: value for key, value in record.items() if key not in ("created", "seconds")}


def resume(name, *arguments):
    return run(f"{LINES[name].split()[0]} --resume --out run", *arguments)


def saved_step():
    return read_saved(Path("run/resume/state.pt"))["step"]


def repeated(*attempts):
    """The pieces of work that were finished more than once."""
    pieces = [path for ended in attempts for path in ended.written if re.search("resume/|features/", path)]
    return {
        path for path in pieces if pieces.count(path) > 1 and not re.search("state.pt|dinov2-.*.pt$", path)
    }


KILLS = {
    "copying the model": ("plus", At("*/source.safetensors")),
    "DINOv2's features": ("plus", At("*/features/*", 4)),
    "the linear probe": ("plus", At("*/first/patches/*", 5)),
    "keeping a round's teacher": ("plus", At("*/round-1/average.pt")),
    "labelling in the second round": ("plus", At("*/round-1/rankings/*", 4)),
    "training in the second round": ("plus", At(STEP, 10)),
    "the last check": ("plus", At("*/masks-12/*")),
    "fine-tuning DINOv2": ("tuned", At(STEP, 3)),
    "fine-tuning it with every label": ("tuned", At(STEP, 3 + 2 + 2)),
    "labelling": ("urma", At("*/rankings/*", 5)),
    "the pictures of the labels": ("urma", At("*/pseudo-labels/*", 4)),
    "the first step": ("urma", At(STEP)),
    "saving": ("urma", At("*/state.pt", 7)),
    "validating": ("urma", At("*/validation-6.pt")),
    "writing the weights": ("urma", At("*/adapted.safetensors")),
    "train's first save": ("train", At("*/state.pt")),
    "train's saving": ("train", At("*/state.pt", 9)),
}


@pytest.mark.parametrize("phase", KILLS)
def test_a_killed_run_resumes_to_the_bytes_of_an_unbroken_one(line, unbroken, phase):
    name, moment = KILLS[phase]
    killed = run(line(name), moment)
    assert killed.status == -signal.SIGKILL, killed.said
    resumed = resume(name)
    assert resumed.status == 0, resumed.said
    assert "Warning: With other" not in resumed.said
    assert outcome("run") == unbroken(name)
    assert not Path("run/resume").exists()
    assert len({Path(path).parent for path in repeated(killed, resumed)}) <= 1  # the batch that it was at


def test_kill_after_kill_loses_a_tenth_at_most_and_repeats_no_line(line, unbroken):
    command = line("train") + " --resume"  # as a scheduler would run it, the first time too
    for logged in 10, 20, 30:
        assert run(command, At(STEP, 14)).status == -signal.SIGKILL
        steps = [json.loads(text)["step"] for text in Path("run/metrics.jsonl").read_text().splitlines()]
        assert steps == list(range(10, steps[-1] + 1, 10))
        assert saved_step() >= steps[-1] - STEPS / 10 >= logged - STEPS / 10
        with Path("run/metrics.jsonl").open("a") as file:
            file.write('{"step": 9')  # as a power cut may leave it
    assert run(command).status == 0
    assert outcome("run") == unbroken("train")


def test_a_run_killed_before_it_has_a_record_starts_again(line, unbroken):
    assert run(line("train"), At("*/run.json")).status == -signal.SIGKILL
    assert run(line("train") + " --resume").status == 0
    assert outcome("run") == unbroken("train")


@pytest.mark.parametrize(
    ("name", "moment", "saved"),
    [
        ("urma", At(STEP, 7, signal.SIGINT), "Step 7"),
        ("train", At(STEP, 17, signal.SIGTERM), "Step 17"),
        ("urma", At("*/rankings/*", 3, signal.SIGTERM), "The work so far"),
    ],
)
def test_a_signal_saves_and_prints_the_command_that_continues(line, unbroken, name, moment, saved):
    stopped = run(line(name, "'my run'"), moment)
    found = re.search(f"Error: Interrupted. {saved} is saved. Continue with: urma (.*)", stopped.said)
    assert stopped.status == 1
    assert found, stopped.said
    assert run(found[1]).status == 0
    assert outcome("my run") == unbroken(name)


def test_a_write_that_the_system_refuses_leaves_the_last_good_state(line, unbroken):
    run(line("urma"), At("*/state.pt", 4))
    state = Path("run/resume/state.pt").read_bytes()
    failed = resume("urma", None, {resource.RLIMIT_FSIZE: len(state) // 2})
    assert failed.status == 1
    assert re.search(
        f"Could not write to run: .* Free some space.* Step {saved_step()} is saved", failed.said
    )
    assert Path("run/resume/state.pt").read_bytes() == state
    assert resume("urma").status == 0
    assert outcome("run") == unbroken("urma")


def test_a_second_command_is_refused_and_changes_nothing(line, unbroken):
    first = Process(line("urma"), At("*/state.pt", 5, signal.SIGSTOP))
    try:
        while first.process.is_alive() and not is_stopped(first):
            time.sleep(0.05)
        before = outcome("run")
        for second, message in {
            "adapt --resume --out run": "Another command is working in run",
            line("urma"): "or pass --resume",
            line("train"): "not empty",
            "train --resume --out run": "urma train did not start run",
            "export run": "urma adapt --resume --out run",
            "bench run --city town": "has not finished",
        }.items():
            ended = run(second)
            assert (ended.status, message in ended.said) == (1, True), ended.said
        assert outcome("run") == before
    finally:
        os.kill(first.process.pid, signal.SIGCONT)
    assert first.wait().status == 0
    assert outcome("run") == unbroken("urma")


def is_stopped(command):
    return "T" in subprocess.check_output(["ps", "-o", "stat=", "-p", str(command.process.pid)], text=True)


def test_of_two_commands_that_start_together_one_gets_the_folder(line, unbroken):
    both = [Process(line("train")) for _ in range(2)]
    assert sorted(process.wait().status for process in both) == [0, 1]
    assert outcome("run") == unbroken("train")
