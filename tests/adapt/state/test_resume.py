"""--resume, and what stops a run, in this process. test_killed_runs.py has the real kills."""

import errno
import importlib
import itertools
import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from support import tiny
from support.videos import write_clip
from urma import InputError, UnavailableError, UsageError
from urma.adapt import adapt, train
from urma.adapt.compute import devices
from urma.adapt.models.model import load_model
from urma.adapt.state import checkpointing
from urma.adapt.state.cache import read_saved
from urma.adapt.state.checkpointing import LEAST_SECONDS
from urma.adapt.state.signals import DivergedError
from urma.adapt.training.student import Student
from urma.cli import main
from urma.data.images import read_frame
from urma.runs.folder import read_run
from urma.runs.locks import holding

STATE = Path("run/resume/state.pt")
START = {
    "model": "tiny/model.toml",
    "data": "data",
    "city": "tinytown",
    "steps": 12,
    "device": "cpu",
    "out": "run",
}


@pytest.fixture(autouse=True)
def project(cwd, model_file, city, monkeypatch):
    monkeypatch.setattr(devices, "_bf16_pays", lambda: False)
    monkeypatch.setattr(checkpointing, "LEAST_SECONDS", 0)
    monkeypatch.setattr("urma.export.check_exportable", lambda *_, **__: None)


def start(verb=adapt, **options):
    return verb(**START | ({"method": "urma"} if verb is adapt else {}) | options)


def ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


@pytest.fixture
def stopped(monkeypatch):
    """A run in which `trouble` comes in the step `at`. It gives the error's message."""

    def stop(verb=adapt, trouble=ctrl_c, error=KeyboardInterrupt, at=5, **options):
        real, count = Student.step, itertools.count(1)

        def step(*arguments):
            if next(count) == at:
                trouble()
            return real(*arguments)

        with monkeypatch.context() as patch, pytest.raises(error) as caught:
            patch.setattr(Student, "step", step)
            start(verb, **options)
        return str(caught.value)

    return stop


def weights(run):
    return Path(run, f"{run.product}.safetensors").read_bytes()


def everything(folder="run"):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns)
        for path in Path(folder).rglob("*.*")
        if path.name != ".lock"
    }


@pytest.mark.parametrize("verb", [adapt, train])
def test_a_moved_run_resumes_with_moved_data_and_without_its_model(stopped, verb):
    whole, handler = start(verb, out="whole", seed=3, lr=0.01), signal.getsignal(signal.SIGINT)
    assert "Step 5 is saved" in stopped(verb, seed=3, lr=0.01)
    assert signal.getsignal(signal.SIGINT) is handler
    Path("run").rename("moved 東京")
    Path("data").rename("elsewhere")
    shutil.rmtree("tiny")
    run = verb(resume=True, out="moved 東京", data="elsewhere")
    assert weights(run) == weights(whole)
    assert run.record["data"] == str(Path("elsewhere").resolve())


@pytest.mark.parametrize("verb", [adapt, train])
def test_threads_hold_for_the_run_alone_and_may_change_on_resuming(stopped, verb, capsys):
    before, seen = torch.get_num_threads(), []
    stopped(verb, lambda: (seen.append(torch.get_num_threads()), ctrl_c()), at=1, steps=2, threads=before + 1)
    assert seen == [before + 1]
    assert torch.get_num_threads() == before
    assert main([verb.__name__, "--resume", "--out", "run", "--threads", "0"]) == 2
    assert main([verb.__name__, "--resume", "--out", "run", "--threads", "1"]) == 0
    assert f"threads (from {before + 1} to 1)" in capsys.readouterr().err
    assert json.loads(Path("run/run.json").read_text())["compute"]["threads"] == 1


def test_train_resumes_a_built_in_network(stopped):
    options = {"model": None, "classes": "tiny/classes.csv", "steps": 2, "batch": 2, "crop_size": 32}
    stopped(train, at=1, **options)
    with pytest.raises(UsageError, match="--arch: deeplabv2-resnet18 in the run, deeplabv2-resnet50 now"):
        train(resume=True, out="run", arch="deeplabv2-resnet50")
    assert weights(train(resume=True, out="run")) == weights(start(train, **options, out="whole"))


def test_a_run_on_a_video_resumes_at_its_own_rate(stopped):
    write_clip(Path("clip.mkv"), [tiny.scene(np.random.default_rng(seed))[0] for seed in range(20)])
    options = {"data": None, "city": None, "images": "clip.mkv", "video_rate": 3}
    stopped(**options)
    with pytest.raises(UsageError, match=r"--video-rate: 3\.0 in the run, 2 now"):
        adapt(resume=True, out="run", video_rate=2)
    assert weights(adapt(resume=True, out="run")) == weights(start(**options, out="whole"))


def test_the_bare_flag_takes_the_newest_unfinished_run_whatever_the_defaults_file_says(stopped, capsys):
    for verb in adapt, adapt, train:
        stopped(verb, out=None, seed=1)
    whole = start(out=None, seed=1)
    Path("urma.toml").write_text('model = "other.toml"\ncity = "rome"\nseed = 7')
    assert main(["adapt", "--resume"]) == 0
    assert "Resuming runs/tinytown-2 at step 5 of 12" in capsys.readouterr().err
    assert Path("runs/tinytown-2/adapted.safetensors").read_bytes() == weights(whole)
    assert [path.parent.name for path in sorted(Path("runs").glob("*/resume"))] == [
        "tinytown-1",
        "tinytown-3",
    ]


@pytest.mark.parametrize("verb", [adapt, train])
def test_a_finished_run_stays_as_it_is(verb, capsys):
    start(verb, out=None)
    before = everything("runs")
    shutil.copytree("data", "copy")
    shutil.rmtree("data")
    for more in "", "--out runs/tinytown-1 --model tiny/model.toml --city TinyTown --steps 12", "--data copy":
        assert main(f"{verb.__name__} --resume {more}".split()) == 0
        assert "has finished already" in capsys.readouterr().err
    assert main(f"{verb.__name__} --resume --steps 13".split()) == 2
    assert everything("runs") == before


@pytest.mark.parametrize("verb", [adapt, train])
def test_with_no_run_and_no_options_there_is_nothing_to_resume(verb):
    with pytest.raises(InputError, match="no run to resume under runs/"):
        verb(resume=True)
    with pytest.raises(UsageError, match="Pass --"):
        verb()


def test_minutes_precision_and_layout_are_not_worked_out_again(stopped, monkeypatch):
    monkeypatch.setattr("urma.adapt.commands.teaching.steps_in", lambda *_: 9)
    monkeypatch.setattr(
        "urma.adapt.commands.plan.pick_compute", lambda *_: devices.Compute(torch.device("cpu"), "bf16", True)
    )
    whole = start(steps=None, minutes=2, out="whole")
    stopped(steps=None, minutes=2)
    for name in "commands.teaching.steps_in", "commands.plan.pick_compute":
        monkeypatch.setattr(f"urma.adapt.{name}", lambda *_: pytest.fail("It was timed again"))
    run = start(steps=None, minutes=2, resume=True)
    assert (run.record["steps"], weights(run)) == (9, weights(whole))


def test_other_settings_are_refused_with_every_difference(stopped):
    stopped()
    before = everything()
    with pytest.raises(UsageError) as caught:
        start(resume=True, seed=0, lr=0.5, steps=13, size="32x32", guard=True, batch=2)
    assert str(caught.value).splitlines()[1:-1] == [
        "  --steps: 12 in the run, 13 now",
        "  --size: 64x48 in the run, 32x32 now",
        "  --lr: 5e-05 in the run, 0.5 now",
        "  --guard: False in the run, True now",
    ]
    assert everything() == before


IMAGES = Path("data/tinytown/images/train")


def swap(one, other):
    contents = one.read_bytes()
    shutil.copy(other, one)
    other.write_bytes(contents)


def other_weights():
    found = load_file("tiny/tiny.safetensors")
    torch.save(found | {"head.bias": found["head.bias"] + 1}, "other.pt")
    Path("other.pt").replace("tiny/tiny.safetensors")


def test_subnormal_weights_load_as_zero_and_a_run_that_hashed_them_resumes(stopped, monkeypatch):
    found = load_file("tiny/tiny.safetensors")
    bias = found["head.bias"].clone()
    bias[:3] = torch.tensor([1e-40, -1e-20, 1e-10])
    torch.save(found | {"head.bias": bias}, "other.pt")
    Path("other.pt").replace("tiny/tiny.safetensors")
    assert load_model("tiny/model.toml").network.head.bias.tolist() == [0, 0, *bias[2:].tolist()]
    with monkeypatch.context() as patch:
        patch.setattr("urma.adapt.models.model.flush_tiny_weights", lambda network: None)
        stopped()
    assert start(resume=True).record["finished"]


@pytest.mark.parametrize("resume_format", [1, 2])
def test_labels_that_the_last_release_read_otherwise_are_taken_from_the_runs_copy(stopped, resume_format):
    shutil.copytree("data/tinytown/labels/train", "few")
    whole = start(labels="few", out="whole")
    stopped(labels="few", at=3)
    read_run(Path("run")).update(resume_format=resume_format)
    swap(Path("few/000.png"), Path("few/001.png"))
    if resume_format == 2:
        with pytest.raises(InputError, match="labels: hash"):
            start(labels="few", resume=True)
        return
    stopped(labels="few", resume=True, at=3)  # as a scheduler repeats the command
    assert weights(start(labels="few", resume=True)) == weights(whole)


def rewrite(name, old, new):
    return lambda: Path("tiny", name).write_text(Path("tiny", name).read_text().replace(old, new))


@pytest.mark.parametrize(
    ("verb", "change", "shown"),
    [
        (adapt, lambda: shutil.copy(IMAGES / "000.png", IMAGES / "new.png"), "added: new.png"),
        (adapt, (IMAGES / "002.png").unlink, "missing: 002.png"),
        (adapt, lambda: swap(IMAGES / "000.png", IMAGES / "001.png"), "changed: 000.png and 001.png"),
        (adapt, other_weights, "model weights: hash"),
        (adapt, rewrite("tiny_net.py", "ReLU", "GELU"), "model code: hash"),
        (adapt, rewrite("model.toml", "0.25", "0.5"), "model file: hash"),
        (adapt, rewrite("classes.csv", "sky", "sea"), "classes: hash"),
        (
            train,
            lambda: swap(*sorted(Path("data/tinytown/labels/train").iterdir())[:2]),
            "labels/train/000.png",
        ),
    ],
)
def test_other_inputs_are_refused_with_the_difference(stopped, verb, change, shown):
    stopped(verb)
    before = everything()
    change()
    with pytest.raises(InputError, match="was started with other inputs") as caught:
        start(verb, resume=True)
    assert shown in str(caught.value)
    assert everything() == before


class Trap:
    def __reduce__(self):
        return os.mkdir, ("trap",)


def flip_a_byte():
    contents = bytearray(STATE.read_bytes())
    contents[
        contents.index(read_saved(STATE)["state"]["average"]["network.head.bias"].numpy().tobytes())
    ] ^= 1
    STATE.write_bytes(contents)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: torch.save({"format": 2, "value": {}}, STATE), "has format 2.* Upgrade urma"),
        (lambda: torch.save({"format": 1, "value": Trap()}, STATE), "state.pt is damaged"),
        (lambda: os.truncate(STATE, 3000), "state.pt is damaged"),
        (flip_a_byte, "state.pt is damaged"),
    ],
)
def test_a_state_that_cannot_be_trusted_is_refused_and_runs_no_code(stopped, damage, message):
    stopped()
    damage()
    with pytest.raises(InputError, match=message):
        adapt(resume=True, out="run")
    assert not Path("trap").exists()


def too_much():
    torch.empty(2**60, dtype=torch.uint8)


def too_much_for_cuda():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize(
    ("verb", "trouble", "which"), [(adapt, too_much, "memory"), (train, too_much_for_cuda, "GPU memory")]
)
def test_a_run_that_is_out_of_memory_goes_on_in_smaller_parts(stopped, caplog, verb, trouble, which):
    message = stopped(verb, trouble, UnavailableError)
    assert message.startswith(f"Out of {which}. ")
    assert "Step 4 is saved" in message
    assert main(message.partition("with: urma ")[2].split()) == 0
    assert "--accumulate (from 1 to 2)" in caplog.text


def test_a_full_disk_leaves_the_last_good_state(stopped, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        message = stopped(train, lambda: patch.setattr(os, "fsync", full), InputError)
    assert "No space left on device: run/metrics.jsonl. Free some space" in message
    assert read_saved(STATE)["step"] == 4
    assert weights(train(resume=True, out="run")) == weights(start(train, out="whole"))


def test_a_loss_that_is_not_finite_leaves_a_state_that_is():
    with pytest.raises(
        DivergedError, match=r"Lower --lr.* last good state, of step \d+, stays in run.resume"
    ):
        start(lr=1e30)
    network = read_saved(STATE)["state"]["network"]
    assert all(value.isfinite().all() for key, value in network.items() if "running" not in key)


@pytest.mark.parametrize(
    ("step_seconds", "steps", "most"), [(7, 10**6, 60 // 7), (100, 10**6, 1), (2, 100, 10), (0.1, 100, 30)]
)
def test_saves_are_a_minute_or_a_tenth_apart_unless_that_is_a_few_seconds(
    stopped, monkeypatch, step_seconds, steps, most
):
    saves, clock, real = [0], [0], Student.step

    def step(*arguments):
        clock[0] += step_seconds
        return real(*arguments)

    monkeypatch.setattr(Student, "step", step)
    monkeypatch.setattr(checkpointing, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr(checkpointing, "write_saved", lambda _, content: saves.append(content["step"]))
    monkeypatch.setattr(checkpointing, "LEAST_SECONDS", LEAST_SECONDS)
    stopped(train, at=30, steps=steps)
    assert saves[-1] == 30
    assert most / 2 <= max(np.diff(saves)) <= most


def test_parts_add_up_to_the_step_of_the_whole_batch():
    options = {"decoders": 0, "batch_norm": "set", "batch": 5, "lr": 0.1, "steps": 3}
    whole, parts = (start(**options, accumulate=count, out=f"run-{count}") for count in (1, 3))
    torch.testing.assert_close(
        load_file(parts.adapted_weights), load_file(whole.adapted_weights), rtol=0, atol=1e-5
    )
    assert weights(parts) != weights(whole)  # the order of the sums shows that there were parts
    last = [json.loads(run.metrics_file.read_text().splitlines()[-1])["loss"] for run in (whole, parts)]
    assert last[0] == pytest.approx(last[1], 1e-4)
    with pytest.raises(UsageError, match="Pass a --batch of 6 or more"):
        start(**options, accumulate=6)


def test_tensorboard_gets_each_step_once_and_pictures_of_the_pseudo_labels(stopped):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    stopped(tensorboard=True, at=7)
    run = adapt(resume=True, out="run")
    events = EventAccumulator("run/tensorboard").Reload()
    lines = list(map(json.loads, run.metrics_file.read_text().splitlines()))
    assert [(event.step, event.value) for event in events.Scalars("loss")] == [
        (one["step"], one["loss"]) for one in lines
    ]
    assert events.Scalars("threshold/car")[0].value == pytest.approx(run.record["thresholds"]["car"])
    Path("picture.png").write_bytes(events.Images("pseudo-labels/000000")[0].encoded_image_string)
    frame, coloured = np.hsplit(read_frame(Path("picture.png")), 2)
    labels = read_frame(Path("run/pseudo-labels/000000.png"))[..., 0]
    assert np.array_equal(frame, read_frame(IMAGES / "000.png"))
    assert {tuple(pixel) for pixel in coloured[labels == 1]} == {(70, 130, 180)}
    assert not coloured[labels == 255].any()
    assert weights(run) == weights(start(out="without"))


def test_tensorboard_names_its_extra_before_a_run_is_made(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(UnavailableError, match=r"urma\[tensorboard\]"):
        start(tensorboard=True)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("line", "module", "work"),
    [
        ("export run", "export.pipeline", "intact_files"),
        ("bench run --city tinytown", "benchmarks.bench", "line_up"),
    ],
)
def test_export_and_bench_wait_for_the_command_before_them(monkeypatch, caplog, line, module, work):
    start(steps=1)
    began = threading.Event()

    def begin(*_):
        began.set()
        raise InputError("That is far enough.")

    monkeypatch.setattr(importlib.import_module(f"urma.{module}"), work, begin)
    command = threading.Thread(target=main, args=[line.split()])
    with holding(Path("run")):
        command.start()
        while command.is_alive() and "Waiting for another command" not in caplog.text:
            command.join(0.02)
        assert not began.wait(0.2)
    command.join()
    assert began.is_set()
