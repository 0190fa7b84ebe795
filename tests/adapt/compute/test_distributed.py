"""Two real CPU processes on one run, over gloo on this machine."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from support import tiny
from support.processes import LOOPBACK, STEP, At, free_port, run, run_two

ADAPT = "adapt --model tiny/model.toml --data data --city town --device cpu --precision fp32"
TRAIN = "train --model tiny/model.toml --data data --city town --device cpu"


@pytest.fixture(autouse=True)
def project(cwd):
    tiny.write_model(cwd / "tiny")
    tiny.write_city(cwd / "data", "town", train=9, test=0)


def record(folder):
    return json.loads(Path(folder, "run.json").read_text())


def files(folder, pattern):
    return {path.name: path.read_bytes() for path in Path(folder).glob(pattern)}


def succeeded(both):
    assert [ended.status for ended in both] == [0, 0], [ended.said for ended in both]
    assert both[0].weights == both[1].weights
    return both


@pytest.mark.parametrize("method", ["urma", "urma-plus"])
def test_two_processes_share_the_labelling_and_get_the_labels_of_one(method, reference):
    line = f"{ADAPT} --method {method} --steps 4 --no-guard" + f" --reference {reference}" * (
        method != "urma"
    )
    assert run(f"{line} --out one").status == 0
    leader, other = succeeded(run_two(f"{line} --out two"))
    assert method != "urma" or record("two")["thresholds"] == record("one")["thresholds"]
    assert record("two")["verdict"]["checks"][0] == record("one")["verdict"]["checks"][0]
    assert files("two", "pseudo-labels/*") == files("one", "pseudo-labels/*")
    labelled = [{path for path in ended.written if "rankings/" in path} for ended in (leader, other)]
    assert (list(map(len, labelled)), labelled[0] & labelled[1]) == ([4, 4], set())
    assert all(Path(path).stem.isdecimal() for path in other.written)  # only its share of the frames' files
    for words in "Adapting to", "Wrote":
        assert (words in leader.said, words in other.said) == (True, False)
    assert [json.loads(text)["step"] for text in Path("two/metrics.jsonl").read_text().splitlines()][-4:] == [
        1,
        2,
        3,
        4,
    ]


def test_processes_and_parts_step_as_one_process_would_on_the_whole_batch():
    line = f"{ADAPT} --method urma --decoders 0 --batch-norm set"
    line += " --batch 5 --lr 0.1 --steps 3"
    run(f"{line} --out one")
    succeeded(run_two(f"{line} --accumulate 2 --out two"))
    source, one, two = (
        load_file(path)
        for path in ("one/source.safetensors", "one/adapted.safetensors", "two/adapted.safetensors")
    )
    assert (one["network.backbone.0.weight"] - source["backbone.0.weight"]).abs().max() > 1e-3
    torch.testing.assert_close(two, one, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("line", "at", "message"),
    [
        (
            f"{ADAPT} --method urma",
            (None, At("*/rankings/*", 3)),
            "Another process of this run has stopped",
        ),
        (
            f"{ADAPT} --method urma",
            (None, At(STEP, 5, signal.SIGTERM)),
            "is saved",
        ),
        (f"{TRAIN} --accumulate 2", (At("*/state.pt", 4), None), "under the same torchrun command"),
    ],
)
def test_two_processes_resume_to_the_weights_of_an_unbroken_run(line, at, message):
    succeeded(run_two(f"{line} --steps 8 --out whole"))
    stopped = run_two(f"{line} --steps 8 --out run", at)
    assert all(ended.status for ended in stopped)
    assert message in stopped[0].said + stopped[1].said
    succeeded(run_two(f"{line.split()[0]} --resume --out run"))
    for pattern in "*.safetensors", "metrics.jsonl":
        assert files("run", pattern) == files("whole", pattern)


def test_one_process_can_finish_what_two_began_and_says_that_it_differs():
    run_two(f"{ADAPT} --method urma --steps 6 --out run", (At("*/state.pt", 3), None))
    ended = run("adapt --resume --out run")
    assert (ended.status, "processes (from 2 to 1)" in ended.said) == (0, True)


def test_both_processes_stop_together_when_the_loss_is_not_finite():
    for ended in run_two(f"{ADAPT} --method urma --lr 1e30 --steps 12 --out run"):
        assert (ended.status, "Lower --lr" in ended.said) == (1, True)


def test_minutes_become_the_same_steps_in_both():
    succeeded(run_two(f"{ADAPT} --method urma --minutes 0.03 --out run"))


def test_a_batch_that_cannot_be_split_is_refused():
    for ended in run_two(f"{TRAIN} --batch 1 --out run"):
        assert (ended.status, "Pass a --batch of 2 or more" in ended.said) == (2, True)


def test_a_check_beside_the_work_refuses_both_and_leaves_no_run():
    for ended in run_two(f"{ADAPT} --method urma --steps 2 --out run", LATE_REFUSAL="It cannot be exported."):
        assert (ended.status, "It cannot be exported." in ended.said) == (1, True)
    assert not Path("run").exists()


def test_torchrun_starts_the_command():
    torchrun = f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    command = [sys.executable, *f"-m {torchrun} -m urma.cli {TRAIN} --steps 3".split()]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | LOOPBACK, timeout=300)
    assert (done.returncode, done.stdout.count("Wrote")) == (0, 1), done.stderr
    assert [path.name for path in Path("runs").iterdir()] == ["town-1"]
    assert (record("runs/town-1")["processes"], record("runs/town-1")["finished"]) == (2, True)


def test_two_processes_share_the_teachers_frames_and_end_with_one_student():
    Path("student.toml").write_text('build = "resnet18-011"\nclasses = "tiny/classes.csv"\n[input]\n')
    line = "distil tiny/model.toml --data data --city town --device cpu --student student.toml --steps 2"
    both = succeeded(run_two(f"{line} --out run"))
    labelled = [{path for path in ended.written if "rankings/" in path} for ended in both]
    assert (list(map(len, labelled)), labelled[0] & labelled[1]) == ([4, 4], set())
    assert (record("run")["processes"], record("run")["finished"]) == (2, True)
