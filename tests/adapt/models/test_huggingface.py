import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from support import kinds, tiny
from urma.adapt import adapt
from urma.adapt.models import hub
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import as_pixels, load_model
from urma.data import cityscapes
from urma.errors import InputError

FRAME = tiny.scene(np.random.default_rng(0), (64, 64))[0]


@pytest.fixture
def saved(tmp_path):
    return kinds.write_hugging_face(tmp_path / "segformer", "segformer")


@pytest.fixture
def folder(saved):
    return saved[0]


def change(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def assert_same_logits(model, network):
    expected = network(kinds.normalised([FRAME])).logits
    torch.testing.assert_close(model.outputs(as_pixels([FRAME])).logits, expected, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(
    "processor",
    [
        {"feature_extractor_type": "SegformerFeatureExtractor", "size": 64, "resample": 2},
        {
            "image_processor_type": "SegformerImageProcessor",
            "size": 64,
            "do_rescale": False,
            "image_std": 9.0,
        },
        {"image_processor_type": "BeitImageProcessor", "size": {"height": 64, "width": 64}},
        {"image_processor_type": "MobileViTImageProcessor", "size": 64, "crop_size": 64},
    ],
    ids=["old-names", "unscaled", "beit", "bgr"],
)
def test_the_network_sees_what_the_librarys_processor_would_give_it(folder, processor):
    from transformers import AutoImageProcessor

    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    expected = AutoImageProcessor.from_pretrained(folder)(FRAME, return_tensors="pt").pixel_values
    model, seen = load_model(folder), []
    model.network.register_forward_pre_hook(lambda _network, inputs: seen.append(inputs[0]))
    model(as_pixels([FRAME]))
    torch.testing.assert_close(seen[0], expected)
    assert str(model.size) == "64x64"


@pytest.mark.parametrize("form", ["bin", "shards", "half"])
def test_each_form_of_weights_loads(saved, form):
    folder, network = saved
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    if form == "bin":
        torch.save(weights, folder / "pytorch_model.bin")
    elif form == "shards":
        network.save_pretrained(folder, max_shard_size="10KB")
        assert len(list(folder.glob("*.safetensors"))) > 1
    else:
        network.half().save_pretrained(folder)
    assert_same_logits(load_model(folder), network.float())


def test_a_model_file_can_build_the_class_itself_and_name_the_librarys_weights(saved):
    folder, network = saved
    (folder / "net.py").write_text(
        "import transformers as t\n"
        f"config = t.AutoConfig.from_pretrained({str(folder)!r})\n"
        "def make(): return t.SegformerForSemanticSegmentation(config)"
    )
    (folder / "model.toml").write_text(
        'build = "net.py:make"\nweights = "model.safetensors"\nclasses = ["a", "b", "c"]\n'
        f"input = {{ mean = {kinds.MEAN}, std = {kinds.STD} }}"
    )
    assert_same_logits(load_model(folder / "model.toml"), network)


def test_a_model_file_supplies_what_the_folder_lacks(saved, tmp_path):
    folder, network = saved
    (folder / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="preprocessing is unknown"):
        load_model(folder)
    (tmp_path / "m.toml").write_text(
        f'build = "huggingface:segformer"\n[input]\nmean = {kinds.MEAN}\nstd = {kinds.STD}'
    )
    assert_same_logits(load_model(tmp_path / "m.toml"), network)


def test_a_run_of_a_named_model_works_moved_and_offline(saved, city, cwd, monkeypatch):
    """The Hub's client reads its own cache here. test_hub.py has the downloads."""
    folder, network = saved
    home = cwd / "cache" / "models--some--segformer-b0.1"
    shutil.move(folder, home / "snapshots" / ("a" * 40))
    (home / "refs").mkdir()
    (home / "refs" / "main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(home.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    run = adapt("some/segformer-b0.1", **city, method="urma", steps=1)
    assert run.record["model"] == "some/segformer-b0.1"
    shutil.rmtree(home)
    model = load_model(shutil.move(run.folder, cwd / "moved"), "source")
    assert_same_logits(model, network)
    assert model.file.revision == "a" * 40
    assert (model.classes.names, model.file.head) == (kinds.NAMES, "decode_head")


@pytest.mark.parametrize("path", ["runs/rome-1", "models/net.toml", "here/model"])
def test_a_mistyped_path_is_no_download(cwd, monkeypatch, path):
    (cwd / "here").mkdir()
    monkeypatch.setattr(hub, "fetch", lambda *_: pytest.fail("asked the Hub"))
    with pytest.raises(InputError, match="does not exist"):
        load_model(path)


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ([name.title().replace(" ", "_") for name in cityscapes.CLASSES], "cityscapes-19"),
        (
            ["unlabeled", "bed ", "screen", "screen", "=a,\nb"],
            ["unlabeled 0", "bed", "screen 2", "screen 3", "=a, b"],
        ),
        (["crack"], ["background", "crack"]),
    ],
)
def test_classes_come_from_the_configuration_and_survive_a_run(city, tmp_path, names, classes):
    folder, _ = kinds.write_hugging_face(tmp_path / "model", "segformer", names=names)
    model = load_model(folder)
    assert model.file.classes == classes
    assert load_model(adapt(folder, **city, method="bn", out=tmp_path / "run")).classes == model.classes


def test_given_classes_replace_the_configurations(folder, tmp_path):
    (tmp_path / "mine.csv").write_text("id,name\n0,a\n1,b\n2,c\n")
    assert load_model(folder, classes=tmp_path / "mine.csv").classes.names == ("a", "b", "c")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"architectures": ["SegformerForImageClassification"]}, "describes SegformerForImageClassification"),
        ({"model_type": "oneformer", "architectures": None}, "'oneformer' model.*segformer"),
        ({"id2label": {"0": "a", "1": "b"}}, r"\[3, 16, 1, 1\] in the file, \[2, 16, 1, 1\]"),
        ({"depths": [2, 1]}, "It lacks"),
        ({"num_encoder_blocks": 2, "sr_ratios": [1, 1]}, "The network has no"),
        ({"hidden_sizes": "wide"}, r"config\.json"),
    ],
)
def test_a_configuration_that_does_not_fit_is_explained(folder, values, message):
    change(folder / "config.json", **values)
    with pytest.raises(InputError, match=message):
        load_model(folder)


def test_a_missing_weight_is_never_made_up(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["decode_head.classifier.bias"]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(InputError, match=r"It lacks decode_head\.classifier\.bias"):
        load_model(folder)


def test_a_model_of_queries_gives_the_librarys_labels_and_learns(tmp_path, monkeypatch):
    import transformers

    monkeypatch.setattr(
        "transformers.models.eomt.modeling_eomt.requires_backends", lambda *_: None
    )  # its loss
    layers = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "num_blocks": 1}
    config = transformers.EomtConfig(num_labels=3, num_queries=4, image_size=64, patch_size=8, **layers)
    network = transformers.EomtForUniversalSegmentation(config).eval()
    network.attn_mask_probs.zero_()
    network.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "EomtImageProcessor"}')
    fit(model := load_model(tmp_path), model.size)
    given = network(model.fed(pixels := as_pixels([FRAME])))
    classes, masks = given.class_queries_logits.softmax(-1)[..., :-1], given.masks_queries_logits.sigmoid()
    expected = torch.einsum("nqc,nqhw->nchw", classes, masks)
    torch.testing.assert_close(model(pixels, masks.shape[2:]).exp(), expected, atol=2e-4, rtol=0)
    assert (model.file.head, model.features_learn) == ("class_predictor", True)
    network.load_state_dict(model.network.state_dict())
    assert model.clone().to("meta")(pixels.to("meta")).shape == (1, 3, 64, 64)  # so no value is read


def test_code_in_the_folder_is_never_run(saved, tmp_path):
    folder, network = saved
    (folder / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = "AutoConfig", "AutoModelForSemanticSegmentation", "AutoImageProcessor"
    for name in "config.json", "preprocessor_config.json":
        change(folder / name, auto_map=dict.fromkeys(classes, "mine.Mine"))
    assert_same_logits(load_model(folder), network)
    change(folder / "config.json", model_type="mine")
    with pytest.raises(InputError, match="runs no code"):
        load_model(folder)
    assert not (tmp_path / "ran").exists()
