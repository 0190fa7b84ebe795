import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from support import tiny
from urma.adapt import adapt
from urma.adapt.models.description import describe_model
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import load_model, load_source
from urma.adapt.models.model_file import write_model_file
from urma.data.images import Size
from urma.errors import InputError

PIXELS = 255 * torch.rand(1, 3, 48, 64, generator=torch.Generator().manual_seed(0))
RETURN = 'return F.interpolate(logits, image.shape[-2:], mode="bilinear", align_corners=False)'


def test_the_network_sees_pixels_as_the_model_file_says(model_file, edit):
    edit(model_file, "scale = 255\nmean = [0.5, 0.5, 0.5]", 'channels = "BGR"\nscale = 2\nmean = [1, 2, 3]')
    edit(model_file, "[0.25, 0.25, 0.25]", "[1, 2, 4]")
    model, seen = load_model(model_file), []
    model.network.register_forward_pre_hook(lambda _network, inputs: seen.append(inputs[0]))
    model(torch.tensor([10.0, 20, 40]).view(1, 3, 1, 1))
    assert seen[0].flatten().tolist() == [(20 - 1) / 1, (10 - 2) / 2, (5 - 3) / 4]


def test_labels_come_back_at_the_frames_own_size(model_file):
    frame, truth = tiny.scene(np.random.default_rng(0), (131, 97))
    assert (load_model(model_file).segment(frame, Size(64, 48)) == truth).mean() > 0.9


@pytest.mark.parametrize(
    ("returned", "output"),
    [
        ("logits", ""),
        ("logits, -logits", ""),
        ("[-logits, logits]", "output = 1"),
        ('{"aux": -logits, "out": logits}', ""),
        ('{"out": -logits, "fine": logits}', 'output = "fine"'),
    ],
)
def test_small_logits_are_found_among_the_outputs_and_upsampled(model_file, edit, returned, output):
    expected = load_model(model_file)(PIXELS)
    edit(model_file.parent / "tiny_net.py", RETURN, f"return {returned}")
    edit(model_file, "[input]", f"{output}\n[input]")
    assert load_model(model_file)(PIXELS).equal(expected)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("model.toml", "scale = 255", 'size = "64x48"', r"'size' under \[input\]. Move it above"),
        ("model.toml", "[input]", "", r"at the top. Move it below .*\[input\]"),
        ("model.toml", "[input]", "[inputs]", "Did you mean 'input'"),
        ("model.toml", "mean =", "Means =", "Did you mean 'mean'"),
        ("model.toml", "[input]", 'activation = "sofmax"\n[input]', "Did you mean 'softmax'"),
        ("model.toml", "[input]", 'family = "crst"\n[input]', "no 'build'"),
        ("model.toml", "tiny.safetensors", r"weights\tiny.safetensors", "forward slashes"),
        ("model.toml", '"classes.csv"', '["road", "sky", "sky"]', "'sky'.*a name of its own"),
        ("model.toml", '"classes.csv"', '["road", "sky", "void"]', "'void'"),
        ("model.toml", '"classes.csv"', '["road", "sky", 3]', "the class 3"),
        ("model.toml", '"classes.csv"', '["road", "sky"]', "scores 3 classes, but its list has 2"),
        ("tiny_net.py", RETURN, "return logits.argmax(1)", "before any argmax"),
        ("tiny_net.py", RETURN, "return logits.detach()", "No gradient"),
        ("tiny_net.py", RETURN, "return logits / 0", "not finite"),
        ("tiny_net.py", RETURN, "return F.dropout(logits)", "training=self.training"),
        ("model.toml", 'weights = "tiny.safetensors"', "", "has no 'weights'"),
        ("model.toml", "weights =", "weigths =", "Did you mean 'weights'"),
        ("model.toml", '"head"', "3", "head = 3"),
        ("model.toml", '"head"', "head", "not valid TOML"),
        ("model.toml", '"head"', '"haed"', "Did you mean 'head'"),
        ("model.toml", '"head"', '"backbone"', "no map of class scores. The candidates are head"),
        ("model.toml", "[input]", "format = 2\n[input]", "Upgrade urma"),
        ("model.toml", "[input]", 'size = "big"\n[input]', "model.toml.*big"),
        ("model.toml", "[input]", "[arguments]\nwidth = 2\n[input]", r"failed to build.*width.*\[arguments"),
        ("model.toml", "[input]", "[arguments]\nclasses = 5\n[input]", "does not fit.*Shapes differ"),
        ("model.toml", "scale = 255", "scale = 0", "above 0"),
        ("model.toml", "scale = 255", "scale = true", "above 0"),
        ("model.toml", "scale = 255", 'channels = "yuv"', "rgb, bgr and grey"),
        ("model.toml", "[0.5, 0.5, 0.5]", "[0.5, nan, 0.5]", "three numbers"),
        ("model.toml", "[0.25, 0.25, 0.25]", "[0.25, 0.25]", "three numbers above 0"),
        ("model.toml", "tiny.safetensors", "lost.safetensors", "lost.safetensors does not exist"),
        ("model.toml", "tiny_net.py", "lost.py", "lost.py does not exist"),
        ("model.toml", ":Tiny", "", "a file and a class"),
        ("model.toml", ":Tiny", ":Tini", "'Tini', which its code lacks.*Tiny"),
        ("model.toml", "tiny_net.py:Tiny", "deeplabv2-resnet34", "deeplabv2-resnet18"),
        ("model.toml", "tiny_net.py:Tiny", "builtins:dict", "gave no torch.nn.Module"),
        ("model.toml", "classes.csv", "cityscapes-19", "scores 3 classes, but cityscapes-19 has 19"),
        ("tiny_net.py", "from torch import nn", "import no_such_package", "import.*no_such_package"),
        ("tiny_net.py", "from torch import nn", "raise SystemExit(2)", "failed to import.*SystemExit"),
        ("tiny_net.py", RETURN, "return None", "returned NoneType"),
        ("tiny_net.py", RETURN, "return logits + image", "fails on a 64x48 frame"),
    ],
)
def test_a_faulty_model_gets_an_error_that_names_the_cause(model_file, edit, name, old, new, message):
    edit(model_file.parent / name, old, new)
    with pytest.raises(InputError, match=message):
        fit(load_model(model_file), Size(64, 48))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace('"', "'").replace(" = ", "\t=").encode(),
        lambda text: text.replace('"tiny.', r"'.\tiny.").replace('safetensors"', "safetensors'").encode(),
        lambda text: text.replace('"head"', '" head "').replace("[0.5, 0.5, 0.5]", "0.5").encode(),
    ],
    ids=["notepad", "single-quotes", "backslashes", "loose"],
)
def test_a_model_file_as_people_save_it_gives_the_same_model(model_file, saved):
    expected = load_model(model_file)(PIXELS)
    model_file.write_bytes(saved(tiny.MODEL))
    assert load_model(model_file)(PIXELS).equal(expected)


def test_a_description_is_plain_data(model_file, edit):
    edit(model_file, 'head = "head"', "")
    assert json.loads(json.dumps(describe_model(model_file))) == {
        "model": str(model_file),
        "network": "Tiny",
        "weights": 3 * 8 * 9 + 16 + 8 * 16 * 9 + 32 + 16 * 3 * 9 + 3,
        "head": "head",
        "classes": ["road", "sky", "car"],
        "size": None,
        "preprocessing": {
            "channels": "rgb",
            "scale": 255,
            "mean": [0.5] * 3,
            "std": [0.25] * 3,
            "resize": "bilinear",
        },
        "batch_norm": 2,
        "problems": [],
    }


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("[0.5, 0.5, 0.5]", "[124, 116, 104]", "scale = 255 and a mean of 124"),
        ("scale = 255", "scale = 1", "scale = 1 and a mean of 0.5"),
        ("classes.csv", "synthia-16", "scores 3 classes"),
    ],
)
def test_a_description_lists_problems(model_file, edit, old, new, problem):
    edit(model_file, old, new)
    [found] = describe_model(model_file)["problems"]
    assert problem in found


def test_classes_and_a_mean_that_cannot_be_meant_are_refused(model_file, edit):
    with pytest.raises(InputError, match="brings its own classes"):
        load_source(model_file, classes="synthia-16")
    edit(model_file, "[0.5, 0.5, 0.5]", "[124, 116, 104]")
    with pytest.raises(InputError, match="a mean of 124"):
        load_source(model_file)
    slip = load_model(model_file)
    write_model_file(replace(slip.file, input=slip.file.input.rescaled()))
    torch.testing.assert_close(load_source(model_file).fed(PIXELS), slip.fed(PIXELS))


def test_a_class_named_like_a_formula_is_text_in_the_runs_class_file(model_file, edit, run_plus):
    names = "=1+1", "'@a", "b;-2"
    edit(model_file, '"classes.csv"', json.dumps(names))
    run = run_plus(steps=0)
    rows = list(csv.reader((run.model_file.parent / "classes.csv").read_text().splitlines()))
    assert [row[1] for row in rows[1:]] == ["'=1+1", "''@a", "b;'-2"]
    assert load_model(run).classes.names == names


def test_weights_given_as_the_model_are_explained(model_file):
    with pytest.raises(InputError, match="not a model file"):
        load_model(model_file.parent / "tiny.safetensors")


def test_code_whose_name_python_cannot_import_is_explained(model_file, edit):
    (model_file.parent / "tiny_net.py").rename(model_file.parent / "net.v2.py")
    edit(model_file, "tiny_net.py", "net.v2.py")
    with pytest.raises(InputError, match="second dot"):
        load_model(model_file)


def test_two_models_may_name_their_code_alike(model_file, edit, tmp_path):
    other = tiny.write_model(tmp_path / "other")
    edit(other.parent / "tiny_net.py", RETURN, "return -logits")
    first, second = load_model(model_file), load_model(other)
    torch.testing.assert_close(second(PIXELS), -first(PIXELS))


@pytest.mark.parametrize(
    ("build", "files"),
    [
        ("net.py:make", {"net.py": "from parts import Tiny as make", "parts.py": tiny.CODE}),
        ("my-net.py:Tiny", {"my-net.py": tiny.CODE}),
        ("../src/net.py:Tiny", {"../src/net.py": "from parts import Tiny", "../src/parts.py": tiny.CODE}),
        ("nets.seg:Tiny", {"nets/seg.py": "from .parts import Tiny", "nets/parts.py": tiny.CODE}),
        (
            "../src/nets/seg.py:Tiny",
            {
                "../src/nets/__init__.py": "",
                "../src/nets/seg.py": "from .parts import Tiny",
                "../src/nets/parts.py": tiny.CODE,
            },
        ),
    ],
)
def test_a_run_keeps_all_the_code_that_built_the_network(model_file, edit, city, tmp_path, build, files):
    expected = load_model(model_file)(PIXELS)
    for name, code in files.items():
        path = (model_file.parent / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code)
    edit(model_file, "tiny_net.py:Tiny", build)
    run = adapt(model_file, **city, method="urma", steps=1, out=tmp_path / "run")
    for folder in model_file.parent, tmp_path / "src":
        shutil.rmtree(folder, ignore_errors=True)
    assert load_model(run, "source")(PIXELS).equal(expected)
    assert len(list(run.folder.rglob("*.py*"))) == len(files)
