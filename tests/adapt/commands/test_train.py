import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from support import tiny
from urma.adapt import adapt, train
from urma.adapt.models import hub
from urma.adapt.models.model import load_model
from urma.data.images import Size
from urma.errors import InputError, UnavailableError, UsageError


@pytest.fixture
def untrained(model_file, edit):
    edit(model_file, 'weights = "tiny.safetensors"', "")
    return model_file


@pytest.fixture
def classes(model_file):
    return model_file.parent / "classes.csv"


def accuracy(run):
    model, scenes = load_model(run), [tiny.scene(np.random.default_rng(seed)) for seed in range(50, 54)]
    return np.mean([model.segment(frame, run.size) == truth for frame, truth in scenes])


def test_training_learns_from_the_training_split_and_its_run_can_be_adapted(untrained, city, tmp_path):
    for split in city["data"].glob("tinytown/*/test"):
        shutil.rmtree(split)
    assert accuracy(train(**city, model=untrained, steps=0, out=tmp_path / "before")) < 0.7
    run = train(**city, model=untrained, steps=50, lr=0.02, out=tmp_path / "source")
    assert accuracy(run) > 0.93
    assert accuracy(adapt(run, **city, method="urma", steps=2, out=tmp_path / "adapted")) > 0.9


def test_a_built_in_network_trains_and_adapts_after_a_move(classes, city, tmp_path):
    run = train(**city, classes=classes, size="32x32", steps=1, batch=2, out=tmp_path / "source")
    classes.unlink()
    moved = run.folder.rename(tmp_path / "moved")
    adapted = adapt(moved, **city, size="32x32", method="urma", steps=1, out=tmp_path / "adapted")
    model = load_model(adapted)
    assert (model.name, model.size, len(model.classes)) == ("deeplabv2-resnet18", Size(32, 32), 3)
    assert model.head.conv2d_list[0].weight.equal(load_model(moved).head.conv2d_list[0].weight)


def test_training_starts_from_the_weights_that_the_model_file_names(model_file, city, tmp_path):
    run = train(**city, model=model_file, steps=0, out=tmp_path / "run")
    torch.testing.assert_close(
        load_file(run.source_weights), load_file(model_file.parent / "tiny.safetensors")
    )


def test_the_seed_decides_the_trained_weights(untrained, city, tmp_path):
    first, again, other = (
        train(
            **city, model=untrained, steps=2, seed=seed, device="cpu", out=tmp_path / str(n)
        ).source_weights.read_bytes()
        for n, seed in enumerate((1, 1, 2))
    )
    assert first == again != other


def test_imagenet_weights_fill_the_whole_backbone(classes, city, tmp_path):
    try:
        published = load_file(hub.fetch("timm/resnet18.a1_in1k", "model.safetensors", ""))
    except UnavailableError as error:
        pytest.skip(str(error))
    run = train(**city, classes=classes, imagenet=True, size="32x32", steps=0, out=tmp_path / "run")
    del published["fc.weight"], published["fc.bias"]
    loaded = dict(load_model(run).network.backbone.state_dict())
    torch.testing.assert_close(loaded, published, rtol=0, atol=1e-15)  # smaller weights load as zero


def test_offline_imagenet_training_says_what_to_do(classes, city, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    with pytest.raises(UnavailableError, match="train without --imagenet"):
        train(**city, classes=classes, imagenet=True, steps=0, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass --classes"),
        ({"classes": "cityscapes-19", "arch": "deeplab-resnet18"}, "Did you mean 'deeplabv2-resnet18'"),
        ({"classes": "cityscapes-19", "model": "model.toml"}, "Leave out --classes"),
        ({"classes": "cityscapes-19", "batch": 0}, "--batch is 0"),
    ],
)
def test_bad_options_are_refused_before_a_run_is_made(city, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        train(**city, **options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_bad_label_is_found_before_training_starts(untrained, city, tmp_path):
    Image.new("L", (64, 48), 77).save(city["data"] / "tinytown/labels/train/003.png")
    with pytest.raises(InputError, match=r"003\.png.*77"):
        train(**city, model=untrained, steps=1, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_labels_that_are_all_ignored_are_refused(untrained, city, tmp_path):
    for path in city["data"].glob("tinytown/labels/train/*"):
        Image.new("L", (64, 48), 255).save(path)
    with pytest.raises(InputError, match="nothing to learn"):
        train(**city, model=untrained, steps=1, out=tmp_path / "run")


def test_a_batch_too_small_for_the_network_is_refused_before_a_run_is_made(untrained, city, edit, tmp_path):
    edit(
        untrained.parent / "tiny_net.py", "nn.BatchNorm2d(16)", "nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(16)"
    )
    with pytest.raises(InputError, match="--batch"):
        train(**city, model=untrained, steps=1, batch=1, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
