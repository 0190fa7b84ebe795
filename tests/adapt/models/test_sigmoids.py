import json
import tomllib

import pytest
import torch
from safetensors.torch import save_file

from support import vendor
from urma.adapt import adapt, init
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import load_model
from urma.data.images import Size
from urma.errors import InputError

CODE = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = torch.nn.Conv2d(3, 3, 1), torch.nn.Conv2d(3, 2, 1)

    def forward(self, x):
        logits = self.head(self.body(x))
        return RETURNED
"""
SIGMOID, APART = "logits.sigmoid()", "torch.stack([logits[:, 0].sigmoid(), logits[:, 1].sigmoid()], 1)"
# The two sigmoids at four pixels. The red and the green of a pixel are their logits plus 100.
CHANCES = torch.tensor([[0.1, 0.9, 0.4, 0.6], [0.2, 0.6, 0.3, 0.7]])
PIXELS = torch.cat([CHANCES.logit(), torch.zeros(1, 4)]).view(1, 3, 1, 4) + 100


@pytest.fixture
def write(tmp_path):
    def model_file(classes, lines="", returned=SIGMOID):
        (tmp_path / "net.py").write_text(CODE.replace("RETURNED", returned))
        weights = {"body.weight": torch.eye(3)[..., None, None], "body.bias": torch.zeros(3)}
        weights |= {"head.weight": torch.eye(2, 3)[..., None, None], "head.bias": torch.full((2,), -100.0)}
        save_file(weights, tmp_path / "w.safetensors")
        (tmp_path / "m.toml").write_text(
            f'build = "net.py:Net"\nweights = "w.safetensors"\nclasses = {json.dumps(classes.split())}\n'
            f"{lines}\n[input]\nscale = 1"
        )
        return tmp_path / "m.toml"

    return model_file


def named(model):
    return " ".join(model.classes.names[label] for label in model(PIXELS).argmax(1).flatten())


@pytest.mark.parametrize(
    ("classes", "lines", "returned", "expected"),
    [
        ("sky a b", "", SIGMOID, "sky a sky b"),
        ("sky a b", "", APART, "sky a sky b"),
        ("a b Background", "", SIGMOID, "Background a Background b"),
        ("a sky b", 'background = "sky"', SIGMOID, "sky a sky b"),
        ("a background", "", SIGMOID, "background a background background"),
        ("sky a b", "thresholds = 0.5", "logits", "sky a sky b"),
        ("sky a b", "thresholds = [0.3, 0.8]", SIGMOID, "sky a a a"),
        ("sky a b", "thresholds = { b = 0.15 }", SIGMOID, "b a b b"),
        ("a b", "thresholds = 0", SIGMOID, "b a a b"),
        ("sky a", "thresholds = 0.3", "logits[:, :1]", "sky a a a"),
    ],
)
def test_where_no_sigmoid_passes_its_threshold_the_class_is_the_one_left_over(
    write, classes, lines, returned, expected
):
    model = load_model(write(classes, lines + '\nhead = "head"', returned))
    fit(model, Size(32, 32))
    assert named(model) == expected


@pytest.mark.parametrize(
    ("classes", "lines", "message"),
    [
        ("a b", "", "sigmoid for each of 2 classes.*List 3 classes"),
        ("sky a b", "thresholds = [0.5]", "one for each of a and b"),
        ("sky a b", "thresholds = 50", "between 0 and 1"),
        ("sky a b", "thresholds = { c = 0.5 }", "a threshold for 'c'"),
        ("sky a b", 'background = "skye"', "Did you mean 'sky'"),
    ],
)
def test_classes_or_thresholds_that_do_not_suit_are_explained(write, classes, lines, message):
    with pytest.raises(InputError, match=message):
        fit(load_model(write(classes, lines)), Size(32, 32))


def test_a_run_reads_the_sigmoids_as_it_did_when_it_was_made(write, city, tmp_path, edit):
    run = adapt(write("sky a b"), **city, method="urma", steps=1, out=tmp_path / "run")
    assert named(load_model(run, "source")) == "sky a sky b"
    edit(run.model_file, "thresholds = 0.5", "")  # as the last release left it
    (run.model_file.parent / "classes.csv").write_text("id,name\n0,a\n1,b")
    fit(model := load_model(run, "source"), Size(32, 32))
    assert named(model) == "b a a b"


def test_init_adds_the_background(write, city, tmp_path):
    write("a b")
    out, frames = tmp_path / "new.toml", city["data"] / "tinytown/images/train"
    init(tmp_path / "net.py", weights=tmp_path / "w.safetensors", images=frames, out=out)
    assert tomllib.loads(out.read_text())["classes"] == ["background", "class 0", "class 1"]


def test_an_onnx_files_sigmoids_need_a_class_left_over_too(tmp_path, edit):
    import onnx

    path = vendor.write_onnx(tmp_path, "Softmax")
    proto = onnx.load(tmp_path / "vendor.onnx")
    proto.graph.node[-2].op_type = "Sigmoid"
    proto.graph.node[-2].ClearField("attribute")
    onnx.save(proto, tmp_path / "vendor.onnx")
    with pytest.raises(InputError, match="sigmoid for each of 3"):
        fit(load_model(path), Size(64, 48))
    edit(path, '"classes.csv"', '["rest", "road", "sky", "car"]')
    fit(model := load_model(path), Size(64, 48))
    logits = model(torch.zeros(1, 3, 48, 64))
    assert logits.shape[1] == 4
    assert not logits[:, 0].any()
