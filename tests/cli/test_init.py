import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from support import tiny
from urma.adapt.models.model import load_model
from urma.data.images import Size, read_frame

CODE = """
from torch import nn

class Body(nn.Sequential):
    def __init__(self, width=4, depth=1):
        blocks = (nn.Conv2d(width, width, 1) for _ in range(depth))
        super().__init__(nn.Conv2d(3, width, 1), nn.BatchNorm2d(width), *blocks)

class Net(nn.Module):
    def __init__(self, num_classes, width=4, depth=1, extra=False, pretrained=True):
        super().__init__()
        assert not pretrained
        self.body, self.last = Body(width, depth), nn.Conv2d(width, num_classes, 1)
        self.early = nn.Conv2d(width, num_classes, 1) if extra else None

    def forward(self, x):
        return [self.early(self.body[0](x)), self.last(self.body(x))]

def from_config(args):
    return Net(args.n_classes, args.model.width, 3, True, False)

def needs_none(norm='batch'):
    assert norm is None
    return Net(20, 6, 3, True, False)

def needs_a_mode(mode):
    return Net(20, 6, 3, mode == "deep", False)
"""
LINE = "init {} --weights w.safetensors --images data/town/images/train --out made/model.toml "


@pytest.fixture
def init(urma):
    Path("net.py").write_text(CODE)
    exec(CODE, space := {})
    torch.manual_seed(0)
    network = space["Net"](20, 6, 3, True, False)
    save_file(network.state_dict(prefix="module."), "w.safetensors")
    tiny.write_city(Path("data"), "town", size=(32, 24))
    return lambda code="net.py", more="": urma(LINE.format(code) + more)


def written(result):
    assert result.status == 0, result.err
    return tomllib.loads(Path("made/model.toml").read_text())


def test_the_class_its_arguments_the_head_and_the_final_output_are_found(init, urma):
    table = written(result := init(more="--classes cityscapes-19"))
    assert table["build"] == "../net.py:Net"
    assert table["arguments"] == {
        "num_classes": 20,
        "width": 6,
        "depth": 3,
        "extra": True,
        "pretrained": False,
    }
    assert (table["head"], table["output"]) == ("last", 1)
    assert (table["classes"], table["ignore_index"]) == ("cityscapes-19", 19)
    for doubt in "check 'ignore_index'", "Check 'output'", "cannot tell the preprocessing":
        assert doubt in result.err
    assert urma("inspect --model made/model.toml --strict").status == 0


def test_no_class_is_named_or_dropped_on_a_guess(init):
    Path("mine.csv").write_text("id,name\n" + "".join(f"{at},c{at}\n" for at in range(1, 20)))
    assert "a row named void" in init(more="--classes mine.csv").error
    table = written(result := init())
    assert (len(table["classes"]), "ignore_index" in table) == (20, False)
    assert "cityscapes-19" in result.err


def test_the_model_file_gives_the_labels_that_the_network_was_trained_to(urma):
    tiny.write_model(Path("a"))
    tiny.write_city(Path("data"), "town")
    line = "init a/tiny_net.py --weights a/tiny.safetensors --images data/town/images/train --out a/new.toml"
    assert "numbered them" in urma(line).err
    shutil.move("a", "b")
    frame, labels = tiny.scene(np.random.default_rng(1))
    assert (load_model("b/new.toml").segment(frame, Size(64, 48)) == labels).mean() > 0.95
    assert read_frame(Path("b/new.preprocessing.png")).shape[0] > 7 * 48


def test_a_namespace_is_filled_from_the_weights_and_the_command_line(init):
    assert "--argument model=VALUE" in init("net.py:from_config").error
    table = written(init("net.py:from_config", "--argument model.width=6"))
    assert (table["arguments_as"], table["arguments"]) == (
        "namespace",
        {"model": {"width": 6}, "n_classes": 20},
    )


@pytest.mark.parametrize("installed", [True, False])
def test_a_package_is_named_and_an_argument_may_be_none(init, monkeypatch, installed):
    if installed:
        Path("site").mkdir()
        monkeypatch.syspath_prepend(Path("site").absolute())
    Path("net.py").rename("site/some_nets.py" if installed else "some_nets.py")
    monkeypatch.delitem(sys.modules, "some_nets", raising=False)
    table = written(init("some_nets:needs_none", "--argument norm=None"))
    assert table["build"] == ("some_nets" if installed else "../some_nets.py") + ":needs_none"
    assert load_model("made/model.toml").file.arguments == {"norm": None}


@pytest.mark.parametrize(
    ("code", "more", "message"),
    [
        ("net.py:needs_a_mode", "", "Pass --argument mode=VALUE"),
        (
            "net.py:needs_a_mode",
            "--argument mode=flat",
            "early.bias ([20] in the file, absent in the network)",
        ),
        ("net.py", "--argument width=5", "The nearest is Net"),
        ("net.py:Nett", "", "The choices are Body, Net,"),
        ("net.py", "--classes synthia-16", "scores 20 classes, but synthia-16 has 16"),
        ("net.py", "--argument width", "as in --argument depth=50"),
        ("net.py", "--argument width={1}", "holds only numbers"),
        ("w.safetensors", "", "Give a Python file"),
        ("net.py", "--out net.py", "ends in .toml"),
    ],
)
def test_what_cannot_be_settled_gets_a_way_out_and_writes_nothing(init, code, more, message):
    assert message in init(code, more).error
    assert not Path("made").exists()


@pytest.mark.parametrize("name", ["model.toml", "model.preprocessing.png"])
def test_nothing_is_overwritten(init, name):
    Path("made").mkdir()
    Path("made", name).write_text("mine")
    assert "would overwrite" in init().error
    assert [path.read_text() for path in Path("made").iterdir()] == ["mine"]
