"""The guard in whole runs."""

import shutil

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from support import tiny
from support.runs import Checkpoints, changed, stored
from urma.adapt.compute.devices import Compute
from urma.adapt.guard.checks import agreement
from urma.adapt.guard.held_out import MOST_HELD_OUT, hold_out
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.model import load_model
from urma.adapt.settings import DINOV2
from urma.adapt.state.signals import DivergedError
from urma.data.images import Size, read_frame
from urma.errors import InputError

WRECK = {"lr": 30.0, "steps": 6, "checks": 2}


@pytest.fixture
def paths(city):
    return sorted(city["data"].glob("tinytown/images/train/*"))


@pytest.mark.parametrize("frames", [2, 3, 10, 100, 3000])
def test_each_frame_is_either_trained_on_or_held_out(frames):
    training, held = hold_out(range(frames))
    assert sorted(training + held) == list(range(frames))
    assert 1 <= len(held) <= min(MOST_HELD_OUT, len(training))


@pytest.mark.parametrize("method", ["urma-plus", "urma", "tent", "bn"])
def test_held_out_frames_never_reach_the_weights(run_plus, frames, paths, reference, method):
    def weights_after_inverting(numbers, out):
        for number in numbers:
            Image.fromarray(255 - frames.read(number)).save(paths[number])
        return run_plus(out, method=method, reference=reference, guard=False).adapted_weights.read_bytes()

    training, held = hold_out(frames.numbers)
    before = weights_after_inverting([], "before")
    assert weights_after_inverting(held, "held") == before
    assert weights_after_inverting(training[:1], "trained") != before


def test_agreement_counts_the_references_classes_only():
    assert agreement(torch.tensor([[50, 0, 50], [0, 100, 0], [0, 0, 0]])) == 75


def test_the_choice_may_be_the_source_model_and_the_run_then_holds_its_weights(run_plus):
    run = run_plus(**WRECK, batch_norm="set", bn_amount=0.1)
    verdict = stored(run)["verdict"]
    assert (verdict["outcome"], verdict["step"]) == ("source", None)
    assert [check["step"] for check in verdict["checks"]] == [None, 0, 3, 6]
    assert changed(run) == set()


@pytest.fixture
def dusk(tmp_path):
    """Labelled frames so dark that the source model fails on them, and new statistics mend it."""
    folder = tiny.write_city(tmp_path, "dusk", train=6, test=0)
    for path in folder.glob("images/train/*"):
        with Image.open(path) as image:
            image.point(lambda value: value // 4).save(path)
    return folder


def test_the_choice_may_be_an_earlier_checkpoint(run_plus, dusk):
    seen = Checkpoints()
    run = run_plus(images=dusk / "images", **WRECK, watcher=seen)
    verdict = run.record["verdict"]
    assert (verdict["outcome"], verdict["step"], seen.held_by(run)) == ("better", 0, [0])
    assert "from step 0" in verdict["text"]


@pytest.mark.parametrize(
    "options",
    [{"guard": False}, {"method": "urma", "lr": 300.0}, {"method": "self-training"}, {"method": "tent"}],
    ids=str,
)
def test_without_the_choice_the_last_step_comes_back_with_a_warning(run_plus, options):
    seen = Checkpoints()
    run = run_plus(**WRECK | options, watcher=seen)
    verdict = stored(run)["verdict"]
    assert (verdict["outcome"], verdict["step"], seen.held_by(run)) == ("worse", 6, [6])
    assert "The best rating is that of" in verdict["text"]


def test_another_method_can_ask_for_the_choice(run_plus):
    assert changed(run_plus(**WRECK, method="urma", guard=True)) == set()


def test_frames_that_show_nothing_get_the_source_model_back(run_plus, frames, paths):
    for path in paths:
        Image.new("RGB", frames.size, (90, 90, 95)).save(path)
    run = run_plus(batch_norm="set", bn_amount=0)
    assert "under a flip or zoom" in run.record["verdict"]["text"]
    assert changed(run) == set()


def test_a_diverged_run_hands_back_a_sound_checkpoint_and_says_so(run_plus, dusk, reference, caplog):
    run = run_plus(images=dusk / "images", lr=1e30, steps=20, reference=reference)
    record = stored(run)
    assert (record["finished"], record["diverged"], record["verdict"]["step"]) == (True, True, 0)
    assert all(value.isfinite().all() for value in load_file(run.adapted_weights).values())
    assert "Lower --lr" in caplog.text


def test_a_diverged_run_with_no_guard_fails(run_plus, tmp_path):
    with pytest.raises(DivergedError, match="Lower --lr"):
        run_plus(lr=1e30, steps=20, guard=False)
    assert not (tmp_path / "run/adapted.safetensors").exists()


def test_validation_labels_decide_even_against_the_signs(run_plus, dusk, model_file):
    options = {"images": dusk / "images", "validation": dusk}
    verdict = run_plus("true", **options).record["verdict"]
    assert (verdict["outcome"], verdict["basis"]) == ("better", "validation")
    scores = {check["step"]: check["validation"] for check in verdict["checks"]}
    assert scores[verdict["step"]] == max(scores.values()) > scores[None] + 20

    source = Predictor(load_model(model_file), Compute(torch.device("cpu")))
    for path in dusk.glob("images/train/*"):
        mistakes = source.segment(read_frame(path), Size(64, 48))
        Image.fromarray(mistakes).save(dusk / "labels/train" / path.name)
    run = run_plus("as the source", **options)
    assert (run.record["verdict"]["outcome"], changed(run)) == ("source", set())


def refused(run_plus, tmp_path, **options):
    with pytest.raises(InputError) as error:
        run_plus(**options)
    assert not (tmp_path / "run").exists()
    return str(error.value)


def test_a_citys_test_labels_are_refused_as_validation(run_plus, city, tmp_path):
    town, linked = city["data"] / "tinytown", tmp_path / "linked"
    linked.mkdir()
    for kind in "images", "labels":
        (linked / kind).symlink_to(town / kind / "test")
    for folder in town, linked:
        for frames in {}, {"images": town / "images/train"}:
            assert "test labels" in refused(run_plus, tmp_path, validation=folder, **frames)


def test_a_validation_folder_that_cannot_score_is_refused(run_plus, dusk, tmp_path):
    for path in dusk.glob("labels/train/*"):
        Image.new("L", (64, 48), 255).save(path)
    assert "Every pixel" in refused(run_plus, tmp_path, validation=dusk)
    path.write_bytes(b"broken")
    assert path.name in refused(run_plus, tmp_path, validation=dusk)
    shutil.rmtree(dusk / "labels")
    assert "holds no labels" in refused(run_plus, tmp_path, validation=dusk)
    assert "absent" in refused(run_plus, tmp_path, validation=tmp_path / "absent")


@pytest.mark.parametrize("copies", [1, 16])
def test_copies_of_one_frame_are_no_evidence(run_plus, dusk, tmp_path, copies):
    (folder := tmp_path / "copies").mkdir()
    for number in range(copies):
        with Image.open(dusk / "images/train/000.png") as image:
            image.save(folder / f"{number}.jpg", quality=80 + number)
    verdict = run_plus(images=folder, guard=False).record["verdict"]
    assert (verdict["outcome"], verdict["evidence"]["frames"]) == ("unclear", 0)


def test_a_judge_rates_any_method_and_changes_no_weight(run_plus, dusk, reference):
    options = {"images": dusk / "images", "method": "bn", "steps": None}
    judged, alone = run_plus("judged", judge=reference, **options), run_plus("alone", **options)
    assert judged.adapted_weights.read_bytes() == alone.adapted_weights.read_bytes()
    source, moved = judged.record["verdict"]["checks"]
    assert moved["rating"] == moved["separability"] > source["separability"]
    assert "separability" not in alone.record["verdict"]["checks"][0]


def test_a_method_that_needs_no_download_still_runs_offline(run_plus, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    run = run_plus(method="urma", reference=None, judge=DINOV2)
    assert run.record["settings"]["judge"] == "none"
    assert "stability alone" in caplog.text
