"""--labels. The user's labels here call the model's cars sky, so whatever is learnt from them shows."""

import itertools
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from support import tiny
from support.runs import Checkpoints
from urma.adapt import adapt, distil
from urma.adapt.compute.devices import Compute
from urma.adapt.inference.predictor import Predictor
from urma.adapt.inference.reference import Reference
from urma.adapt.models.model import load_model
from urma.adapt.training.student import Student
from urma.cli.main import main
from urma.data.images import read_frame
from urma.errors import InputError, UsageError

FAST = {"steps": 5, "device": "cpu", "precision": "fp32", "decoders": 0, "batch_norm": "set", "bn_amount": 0}


@pytest.fixture
def city(tmp_path):
    tiny.write_city(tmp_path / "data", "tinytown", train=12)
    return {"data": tmp_path / "data", "city": "tinytown"}


@pytest.fixture
def masks(city, tmp_path):
    def write(numbers=range(6), name="masks", car=1, sky=1):
        (tmp_path / name).mkdir(exist_ok=True)
        for number in numbers:
            labels = np.array(Image.open(city["data"] / f"tinytown/labels/train/{number:03}.png"))
            Image.fromarray(np.uint8([0, sky, car])[labels]).save(tmp_path / name / f"{number:03}.png")
        return tmp_path / name

    return write


@pytest.fixture
def run(model_file, city, reference, tmp_path):
    def start(out="run", **options):
        return adapt(model_file, **city | FAST | {"reference": reference} | options, out=tmp_path / out)

    return start


def cars(run):
    """The share of a new frame's car that the run's model calls a car."""
    frame, truth = tiny.scene(np.random.default_rng(7))
    return (
        Predictor(load_model(run), Compute(torch.device("cpu"))).segment(frame, run.size)[truth == 2] == 2
    ).mean()


def test_labels_are_learnt_and_the_gain_is_measured(run, masks):
    """With so few frames, the anchor would outweigh them."""
    done = run(
        labels=masks(range(12), car=0, sky=0), steps=30, lr=0.02, reference="none", average=0, anchor=0
    )
    verdict = done.record["verdict"]
    measured = verdict["measured"]
    assert cars(done) < 0.5
    assert (verdict["outcome"], verdict["basis"], verdict["estimate"]) == ("better", "labels", False)
    assert (measured["frames"], measured["step"]) == (["001.png", "004.png", "007.png", "010.png"], 12)
    assert 0 < measured["interval"][0] < measured["gain"] < measured["interval"][1]
    assert f"{measured['gain']:+.1f} mIoU" in verdict["text"]


def test_the_rated_model_owes_nothing_to_the_labels_that_rate_it_and_the_last_does(run, masks):
    one, other = Checkpoints(), Checkpoints()
    measured = run("one", labels=masks(), checks=5, watcher=one).record["verdict"]["measured"]
    changed = masks([int(name[:3]) for name in measured["frames"]], car=0)
    run("other", labels=changed, checks=5, watcher=other)
    same = [step for step in range(1, 6) if all(one[step][key].equal(other[step][key]) for key in one[step])]
    assert same == [1, measured["step"]]


def test_labels_reach_the_pseudo_labels_of_the_other_frames(run, masks):
    def car_pixels(done):
        return (read_frame(done.pseudo_label(11)) == 2).sum()

    assert car_pixels(run("with", labels=masks())) < car_pixels(run()) / 2


def test_a_run_that_ends_worse_on_the_labels_hands_back_the_source_model(run, masks):
    seen = Checkpoints()
    done = run(labels=masks(car=2), lr=5, reference="none", watcher=seen)
    assert done.record["verdict"]["outcome"] == "source"
    assert None in seen.held_by(done)


def test_going_on_from_a_run_takes_its_frames_and_reuses_its_features(run, masks, tmp_path, monkeypatch):
    first, real, calls = run(), Reference.features, []
    monkeypatch.setattr(Reference, "features", lambda own, pixels: calls.extend(pixels) or real(own, pixels))
    done = adapt(first, labels=masks(), steps=5, out=tmp_path / "next")
    assert len(calls) == 3 + 6  # the labelled frames of each round
    assert (done.record["city"], done.record["bn_amount"]) == ("tinytown", 0)
    assert "over_original" in done.record["verdict"]["measured"]


def test_labels_that_an_earlier_run_learnt_are_kept_and_measure_nothing(run, masks, tmp_path):
    first = run(labels=masks(range(4)), reference="none")
    again = adapt(first, labels=masks(range(4)), **FAST, out=tmp_path / "again").record["verdict"]
    assert again["estimate"] and "No gain is measured" in again["text"]
    more = adapt(first, labels=masks([3, 4, 5], "more"), **FAST, out=tmp_path / "next").record
    assert len(more["labelled_frames"]) == 6
    assert more["verdict"]["measured"]["frames"] == ["004.png", "005.png"]


@pytest.mark.parametrize("at", [2, 4])
def test_a_resumed_run_equals_an_unbroken_one_though_the_labels_have_gone(run, masks, monkeypatch, at):
    whole, real, count = run("whole", labels=(labels := masks())), Student.step, itertools.count()

    def step(*given):
        if next(count) == at:
            raise KeyboardInterrupt
        return real(*given)

    monkeypatch.setattr(Student, "step", step)
    with pytest.raises(KeyboardInterrupt):
        run(labels=labels)
    with pytest.raises(InputError, match="labels: hash"):
        run(labels=masks(car=0), resume=True)
    shutil.rmtree(labels)
    resumed = adapt(resume=True, out=whole.folder.with_name("run"))
    assert resumed.adapted_weights.read_bytes() == whole.adapted_weights.read_bytes()
    assert resumed.record["verdict"] == whole.record["verdict"]


@pytest.mark.parametrize("numbers", [[0], range(12)])
def test_one_frame_or_every_frame_may_be_labelled(run, masks, numbers):
    measured = run(labels=masks(numbers)).record["verdict"]["measured"]
    assert (measured["interval"] is None) == (len(numbers) == 1)


def test_a_run_with_labels_takes_fewer_steps_by_default(run, masks):
    assert run(labels=masks(), steps=None, most_steps=5, reference="none").record["steps"] == 4


def test_a_student_learns_labels_that_its_teacher_lacks(run, masks, model_file, tmp_path, capsys):
    teacher, labels, out = run(guard=False), masks(range(9), car=0, sky=0), tmp_path / "student"
    words = "distil", teacher.folder, "--student", model_file, "--labels", labels, "--out", out
    assert main([*map(str, words), "--steps", "20", "--lr", "0.02", "--size", "48x32"]) == 0
    assert "better than its teacher" in capsys.readouterr().out
    assert cars(distil(resume=True, out=out)) < 0.5 < cars(teacher)


def test_test_frames_are_refused_under_any_name_and_size(run, masks, city, model_file, tmp_path):
    town, export = city["data"] / "tinytown", tmp_path / "export"
    for kind, suffix in ("images", "jpg"), ("labels", "png"):
        (export / kind).mkdir(parents=True)
        picture = Image.open(town / kind / "test/001.png").resize((128, 96), Image.Resampling.NEAREST)
        picture.save(export / kind / f"other.{suffix}", quality=95, subsampling=0)
    for labels in export, town / "labels/test":
        with pytest.raises(InputError, match="test split"):
            run(labels=labels)
        with pytest.raises(InputError, match="test split"):
            distil(
                model_file,
                student=model_file,
                images=town / "images/train",
                labels=labels,
                out=tmp_path / "run",
            )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "labels"),
    [("002.png", np.full((48, 64), 9)), ("002.png", np.zeros((20, 64))), ("stray.png", np.zeros((48, 64)))],
)
def test_a_bad_mask_is_named_before_a_run_exists(run, masks, tmp_path, name, labels):
    Image.fromarray(labels.astype(np.uint8)).save(masks() / name)
    with pytest.raises(InputError, match=name):
        run(labels=tmp_path / "masks")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("options", [{"method": "tent"}, {"method": "bn"}, {"steps": 1}, {"validation": "x"}])
def test_options_that_cannot_use_labels_are_refused(run, masks, options):
    with pytest.raises(UsageError, match="--labels"):
        run(labels=masks(), **options)


def test_a_run_with_labels_keeps_the_anchor_and_rates_one_more_checkpoint(run, masks):
    seen = Checkpoints()
    settings = run(labels=masks(), reference="none", watcher=seen).record["settings"]
    assert settings["anchor"] == run("without", reference="none").record["settings"]["anchor"] > 0
    assert set(seen) == {None, 2, 5}
