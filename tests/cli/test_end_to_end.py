"""The commands as a user types them, with nothing replaced."""

import contextlib
import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from support.tiny import write_city, write_model
from urma.cli import main
from urma.data.classes import load_classes
from urma.system.files import sha256

ADAPT = "adapt --model model/model.toml --data data --city tinytown --size 64x48 --method urma --steps 2"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A folder in which adapt and export have run."""
    folder = tmp_path_factory.mktemp("exported")
    (folder / "model").mkdir()
    write_model(folder / "model")
    write_city(folder / "data", "tinytown")
    with contextlib.chdir(folder):
        assert main(shlex.split(ADAPT)) == 0
        assert main(["export", "--fp16"]) == 0
    return folder


@pytest.fixture
def project(exported, cwd):
    shutil.copytree(exported, cwd, dirs_exist_ok=True)


def runs():
    return {path: path.is_file() and sha256(path) for path in Path("runs").rglob("*")}


def scores(report):
    rows = (row for row in report["rows"] if row["backend"] != "tensorrt")
    return {(row["model"], row["backend"], row["precision"]): row["miou"] for row in rows}


@pytest.mark.usefixtures("project")
def test_bench_scores_the_source_and_every_export_of_the_newest_run(urma):
    result = urma("bench --city TinyTown --json")
    assert result.status == 0, result.err
    assert "runs/tinytown-1" in result.err
    miou = scores(json.loads(result.out))
    assert miou == scores(json.loads(Path("runs/tinytown-1/bench/tinytown/report.json").read_text()))
    assert miou["source", "torch", "fp32"] > 80
    for precision in ("fp32", "fp16"):
        assert miou["adapted", "onnxruntime", precision] == pytest.approx(
            miou["adapted", "torch", "fp32"], abs=0.1
        )


def write_cross_city(folder):
    """Rome as Cross-City lays it out. Frames are bands in their classes' colours, and labels hold ids."""
    ids, colours = [23, 11, 26, 7], [(70, 130, 180), (70, 70, 70), (0, 0, 142), (128, 64, 128)]
    bands = np.arange(4).repeat(16)[:, None].repeat(128, 1)
    frame, label = np.array(colours, np.uint8)[bands], np.array(ids, np.uint8)[bands]
    label[:, :8] = 17  # a pole, which the 13 classes leave out
    files = {
        "Images/Train/pano_00001_0_0.jpg": frame,
        "Images/Train/pano_00002_2_180.png": frame,
        "Images/Test/pano_00003_0_0.png": frame,
        "Labels/Test/pano_00003_0_0_eval.png": label,
        "Labels/Test/pano_00003_0_0_city.png": frame,
    }
    for name, pixels in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name)


NEAREST_COLOUR = """\
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Conv2d(3, 3, 1, bias=False)
        self.head = nn.Conv2d(3, 13, 1)

    def forward(self, x):
        return self.head(self.features(x))
"""


def write_nearest_colour_model(folder):
    folder.mkdir()
    colours = torch.tensor(load_classes("cross-city-13").colours) / 255
    weights = {
        "features.weight": torch.eye(3).reshape(3, 3, 1, 1),
        "head.weight": 100 * colours.reshape(13, 3, 1, 1),
        "head.bias": -50 * colours.square().sum(1),
    }
    save_file(weights, folder / "net.safetensors")
    (folder / "net.py").write_text(NEAREST_COLOUR)
    (folder / "model.toml").write_text(
        'build = "net.py:Net"\nweights = "net.safetensors"\nhead = "head"\nclasses = "cross-city-13"\n'
        '[input]\nchannels = "rgb"\nscale = 255\nmean = [0, 0, 0]\nstd = [1, 1, 1]\n'
    )


def test_the_three_commands_run_as_typed_on_cross_city(urma, cwd):
    write_cross_city(cwd / "cross city" / "Rome")
    write_nearest_colour_model(cwd / "source")
    (cwd / "urma.toml").write_text(
        'model = "source/model.toml"\ndata = "cross city"\ncity = "rome"\nmethod = "urma"\nsteps = 2'
    )
    for line in ("adapt", "export --fp16", "bench --city rome"):
        result = urma(line)
        assert result.status == 0, result.err
    (path,) = cwd.glob("runs/*/bench/*/report.json")
    report = json.loads(path.read_text())
    assert {name: iou for name, iou in report["rows"][0]["iou"].items() if iou is not None} == dict.fromkeys(
        ["road", "building", "sky", "car"], 100
    )
    assert scores(report)["adapted", "onnxruntime", "fp16"] == 100
    assert "traffic light" in result.out


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (f"{ADAPT} --model absent.toml", 1, "absent.toml does not exist"),
        (f"{ADAPT} --data absent", 1, "absent does not exist"),
        (f"{ADAPT} --city rome", 1, "Cities found: tinytown"),
        (f"{ADAPT} --out runs/tinytown-1", 1, "never overwrites"),
        (f"{ADAPT} --size big", 2, "1024x512"),
        (f"{ADAPT} --images empty", 2, "--images"),
        ("adapt --model model/model.toml --method urma", 2, "--images"),
        ("adapt --model model/model.toml --method urma --images empty", 1, "empty has no images"),
        ("train --data data --city rome --classes cross-city-13", 1, "Cities found: tinytown"),
        ("train --data data --city tinytown --classes absent.csv", 1, "absent.csv does not exist"),
        ("export absent", 1, "absent does not exist"),
        ("export empty", 1, "not a run"),
        ("export --size 1x1", 2, "out of range"),
        ("bench --city rome", 1, "Cross-City"),
        ("bench --city tinytown --data empty", 1, "Cities found: none"),
        ("bench absent --city tinytown --json", 1, "absent does not exist"),
    ],
    ids=lambda value: str(value).replace(ADAPT, "adapt"),
)
def test_bad_input_gets_one_message_and_harms_no_run(urma, line, status, message):
    Path("empty").mkdir()
    before, result = runs(), urma(line)
    assert (result.status, result.out) == (status, ""), result.err
    assert message in result.error
    assert runs() == before


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("weights", "line"),
    [("model/*.safetensors", ADAPT), ("runs/*/adapted.safetensors", "export --fp16")],
    ids=["adapt", "export"],
)
def test_weights_that_do_not_fit_get_one_message_and_harm_no_run(urma, weights, line):
    (path,) = Path().glob(weights)
    shutil.rmtree(path.with_name("export"), ignore_errors=True)  # which is of other weights from now on
    save_file({"network.another.weight": torch.zeros(2)}, path)
    before, result = runs(), urma(line)
    assert result.status == 1
    assert path.name in result.error
    assert "another.weight" in result.error
    assert runs() == before


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("line", "package", "extra"),
    [
        (ADAPT, "torch", "adapt"),
        (ADAPT, "onnxruntime", "cpu"),
        ("train --data data --city tinytown --classes cross-city-13", "torch", "adapt"),
        ("export", "onnxscript", "adapt"),
        ("export", "onnxruntime", "cpu"),
        ("demo", "torch", "adapt"),
    ],
    ids=lambda value: value.split()[0],
)
def test_a_missing_package_names_its_extra_and_harms_no_run(urma, monkeypatch, line, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    before, result = runs(), urma(line)
    assert result.status == 1
    assert package in result.error
    assert extra in result.error.partition("urma[")[2].partition("]")[0].split(",")
    assert runs() == before
