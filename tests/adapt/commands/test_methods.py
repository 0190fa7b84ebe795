"""What each method changes, how long it runs, and the odd inputs that the default must take."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from support import tiny
from support.runs import changed, stored
from urma.adapt.commands import minutes as time_budget
from urma.adapt.models.model import as_pixels, load_model
from urma.adapt.settings import METHODS, settings_for
from urma.data.images import Size
from urma.errors import InputError, UsageError


def of_norms(*names):
    return {f"backbone.{layer}.{name}" for layer in (1, 4) for name in names}


STATISTICS = of_norms("running_mean", "running_var")
COUNTERS, SCALES = of_norms("num_batches_tracked"), of_norms("weight", "bias")


def edit_weights(model_file, change):
    path = model_file.parent / "tiny.safetensors"
    save_file(change({key: value.clone() for key, value in load_file(path).items()}), path)


@pytest.fixture
def without_norms(model_file, edit):
    for layer in "nn.BatchNorm2d(8)", "nn.BatchNorm2d(16)":
        edit(model_file.parent / "tiny_net.py", layer, "nn.Identity()")
    gone = STATISTICS | COUNTERS | SCALES
    edit_weights(model_file, lambda weights: {key: weights[key] for key in weights.keys() - gone})


@pytest.mark.parametrize("length", [{"steps": None}, {"steps": 3}, {"steps": None, "minutes": 0.01}], ids=str)
def test_bn_changes_the_statistics_alone_whatever_the_length(run_plus, length):
    run = run_plus(method="bn", **length)
    assert (changed(run), run.record["steps"]) == (STATISTICS, 0)


def test_tent_changes_the_normalisation_layers_alone(run_plus):
    run = run_plus(method="tent")
    assert changed(run) == STATISTICS | COUNTERS | SCALES
    assert not (run.folder / "pseudo-labels").exists()


def test_self_training_changes_the_backbone_and_has_no_decoders(run_plus):
    run = run_plus(method="self-training", lr=0.01)
    source = load_file(run.source_weights)
    assert changed(run) == {key for key in source if key.startswith("backbone.")}
    assert len(load_file(run.adapted_weights)) == len(source)


def test_the_default_is_urma_plus_and_keeps_the_noisy_decoders(run_plus):
    run = run_plus(guard=False)
    assert run.record["method"] == "urma-plus"
    assert "backbone.3.weight" in changed(run)
    assert "auxiliary.0.weight" in load_file(run.adapted_weights)


def test_frozen_layers_are_the_first_ones(run_plus):
    moved = changed(run_plus(guard=False, frozen=0.5))
    assert "backbone.0.weight" not in moved
    assert "backbone.3.weight" in moved


def test_the_default_length_grows_with_the_frames_between_two_limits():
    plus = METHODS["urma-plus"]
    lengths = [plus.default_steps(frames) for frames in (1, 10, 300, 1000, 10**6)]
    assert lengths == sorted(lengths)
    assert (lengths[0], lengths[-1]) == (plus.length.min_steps, plus.length.most_steps)
    assert len(set(lengths)) > 2


def test_the_default_length_depends_on_the_frames_alone(run_plus, monkeypatch):
    monkeypatch.setattr(time_budget, "_seconds", lambda *_: pytest.fail("The machine was timed"))
    short = {"epochs": 1, "min_steps": 0, "batch": 2, "steps": None}
    assert run_plus("small", **short).record["steps"] == 2
    assert run_plus("large", **short, size="128x96", seed=1).record["steps"] == 2


def test_a_short_run_labels_only_the_frames_that_it_can_learn_from():
    settings = settings_for("urma-plus", batch=4, crops_per_frame=16)
    assert [settings.frames_for(steps, 1000) for steps in (0, 400, 10**5)] == [32, 100, 1000]
    assert settings.frames_for(0, 5) == 5


def test_minutes_become_steps_that_the_run_records(run_plus, reference, monkeypatch):
    def a_minute(work, *_):
        work()
        return 60

    monkeypatch.setattr(time_budget, "_seconds", a_minute)
    options = {"steps": None, "reference": reference, "checks": 1, "batch_norm": "set"}
    short, long = (stored(run_plus(f"run-{n}", minutes=n, **options)) for n in (60.9, 65.9))
    assert short["minutes"] == 60.9
    assert 0 < short["steps"] == long["steps"] - 5 == long["verdict"]["checks"][-1]["step"] - 5


def test_too_few_minutes_get_a_warning_and_no_steps(run_plus, caplog):
    assert run_plus(steps=None, minutes=0).record["steps"] == 0
    assert "--minutes leaves no steps" in caplog.text


@pytest.mark.parametrize("method", METHODS)
def test_every_method_can_take_no_steps(run_plus, method):
    run = run_plus(method=method, steps=0)
    assert run.record["finished"]
    assert changed(run) <= STATISTICS


@pytest.mark.parametrize(
    ("count", "size"), [(1, (67, 45)), (2, (33, 97)), (10, (32, 32)), (3, (400, 32))], ids=str
)
def test_few_frames_of_any_shape_are_enough(run_plus, reference, tmp_path, count, size):
    folder = tiny.write_city(tmp_path, "few", train=count, test=0, size=size, labels=False)
    run = run_plus(images=folder, reference=reference, guard=False)
    assert (run.record["frames"], run.size) == (count, Size(*size))
    frame, truth = tiny.scene(np.random.default_rng(9), size)
    assert (load_model(run).segment(frame, run.size) == truth).mean() > 0.6


@pytest.mark.usefixtures("without_norms")
def test_a_network_with_no_batch_norm_still_learns(run_plus):
    run = run_plus(guard=False)
    assert run.record["bn_amount"] == 0
    assert "backbone.3.weight" in changed(run)


@pytest.mark.usefixtures("without_norms")
@pytest.mark.parametrize("method", ["bn", "tent"])
def test_a_method_with_nothing_to_change_is_refused(run_plus, tmp_path, method):
    with pytest.raises(UsageError, match="another --method"):
        run_plus(method=method)
    assert not (tmp_path / "run").exists()


def test_a_network_may_take_one_size_only(run_plus, model_file, reference, edit):
    line = "        logits = self.head"
    edit(model_file.parent / "tiny_net.py", line, f"        assert image.shape[2:] == (192, 256)\n{line}")
    assert changed(run_plus(size="256x192", reference=reference, guard=False, steps=1, checks=1))


def test_a_head_that_pools_refuses_batches_of_one_before_a_run_is_made(run_plus, model_file, edit, tmp_path):
    pooling = "nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(16), nn.Conv2d(16, classes, 1))"
    edit(model_file.parent / "tiny_net.py", "nn.Conv2d(16, classes, 3, 1, 1)", pooling)
    space = {}
    exec((model_file.parent / "tiny_net.py").read_text(), space)
    edit_weights(model_file, lambda _: space["Tiny"]().state_dict())
    with pytest.raises(InputError, match="--batch of 2"):
        run_plus(batch=1)
    assert not (tmp_path / "run").exists()
    assert run_plus(batch=2).record["finished"]


def test_two_classes_are_enough(run_plus, model_file, reference, edit):
    edit(model_file.parent / "tiny_net.py", "classes=3", "classes=2")
    edit(model_file.parent / "classes.csv", "2,car,0,0,142\n3,void,0,0,0\n", "")
    edit_weights(model_file, lambda old: old | {key: old[key][:2] for key in ("head.weight", "head.bias")})
    run = run_plus(reference=reference, guard=False)
    assert all(share > 20 for share in run.record["verdict"]["checks"][-1]["shares"])


@pytest.mark.parametrize(("bias", "absent"), [((0, 0, -99.0), [2]), ((99.0, 0, 0), [1, 2])])
def test_a_class_that_is_never_predicted_is_neither_invented_nor_missed(
    run_plus, model_file, reference, bias, absent
):
    edit_weights(model_file, lambda old: old | {"head.bias": torch.tensor(bias)})
    run = run_plus(reference=reference, guard=False)
    verdict = stored(run)["verdict"]
    assert not any(verdict["evidence"]["shares"][class_] for class_ in absent)
    assert verdict["vanishing"] == []
    assert load_model(run)(as_pixels([tiny.scene(np.random.default_rng(0))[0]])).isfinite().all()


def test_the_default_needs_no_label_and_no_test_frame(run_plus, city, reference):
    options = {"reference": reference, "guard": False}
    with_labels = run_plus("with", **options)
    shutil.rmtree(city["data"] / "tinytown/labels")
    shutil.rmtree(city["data"] / "tinytown/images/test")
    without = run_plus("without", **options)
    assert without.adapted_weights.read_bytes() == with_labels.adapted_weights.read_bytes()
    assert without.record["verdict"] == with_labels.record["verdict"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("colour", 0.5),
        ("anchor", 50),
        ("rare", 1),
        ("paste", 1),
        ("average", 1),
        ("edge_passes", 2),
        ("decoders", 2),
    ],
)
def test_each_ingredient_reaches_the_weights(run_plus, name, value):
    off, on = (load_model(run_plus(f"run-{amount}", guard=False, **{name: amount})) for amount in (0, value))
    assert not off.network.backbone[3].weight.equal(on.network.backbone[3].weight)
