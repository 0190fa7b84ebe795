"""Frames that are not 8-bit RGB of a camera's size, through the commands."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from support import tiny
from support.offline import skip_imagenet
from support.rasters import on_a_map, write_tiff
from urma.adapt import adapt, distil, pick
from urma.adapt.models.model import load_model
from urma.benchmarks import bench, measure, rows
from urma.data import images, pieces
from urma.data.images import Size
from urma.data.rasters import open_raster
from urma.errors import UsageError
from urma.export import export
from urma.runtime import Segmenter

GUIDE = Path(__file__).parents[2] / "docs/images.md"
# The classes differ only in the last channel, and by less than one step of 8 bits.
LEVELS = np.uint16([2000, 2004, 2008])
CODE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, channels, outputs=3):
        super().__init__()
        self.body, self.head = nn.Conv2d(channels, 1, 1, bias=False), nn.Conv2d(1, outputs, 1)

    def forward(self, x):
        return self.head(self.body(x))
"""
STILL = {"method": "self-training", "reference": "none", "steps": 2, "lr": 1e-9}


def write_model(channels, feed=None, more="", head=([-10, 0, 10], [-5, 0, -5])):
    body = torch.eye(channels)[-1].view(1, -1, 1, 1).clone()
    weight, bias = (torch.tensor(each, dtype=torch.float32) for each in head)
    save_file(
        {"body.weight": body, "head.weight": weight.view(-1, 1, 1, 1), "head.bias": bias}, "net.safetensors"
    )
    Path("net.py").write_text(CODE)
    Path("model.toml").write_text(
        f'build = "net.py:Net"\nweights = "net.safetensors"\nclasses = ["land", "road", "water"]\n{more}\n'
        f"[arguments]\nchannels = {channels}\noutputs = {len(bias)}\n"
        f"[input]\n{feed or 'bits = 12'}\nscale = 1\nmean = 2004\nstd = 4\n"
    )


def scene(seed, channels, size):
    random = np.random.default_rng(seed)
    labels = np.array(Image.fromarray(random.integers(0, 3, (7, 9), np.uint8)).resize(size, 0))
    others = np.array(Image.fromarray(random.integers(0, 256, (5, 5), np.uint8)).resize(size, 0)) * np.uint16(
        16
    )
    return np.dstack([others] * (channels - 1) + [LEVELS[labels]]), labels


def write_scenes(folder, channels, sizes, labelled=None, seed=0):
    for number, size in enumerate(sizes, seed):
        frame, labels = scene(number, channels, size)
        write_tiff(Path(folder, f"{number}.tif"), frame, **on_a_map())
        if labelled:
            write_tiff(Path(labelled, f"{number}.tif"), labels)


@pytest.fixture(autouse=True)
def _few_timed_calls(monkeypatch):
    monkeypatch.setattr(rows, "TILED_SECONDS", 0)
    monkeypatch.setattr(measure, "SETTLING_SECONDS", 0)


def test_the_guide_to_a_large_aerial_image_works_as_typed(urma, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 70 * 70)  # so that no frame can be read whole
    monkeypatch.setattr(pieces, "PIXELS", 60 * 60)
    write_model(5)
    write_scenes("survey", 5, [(130, 90), (70, 110)])
    Path("survey/0.tif").rename("survey/north.tif")
    write_scenes("data/coast/images/test", 5, [(100, 80)], "data/coast/labels/test", seed=5)
    reference = tiny.write_reference(Path("dinov2"))
    Path("urma.toml").write_text(
        f'[adapt]\nsteps = 2\nlr = 1e-9\nreference = "{reference}"\n[bench]\nmemory = false\n'
    )
    guide = GUIDE.read_text("utf-8").partition("## A large aerial image")[2].partition("\n## ")[0]
    for line in re.findall(r"^urma (.*)", guide.replace("512x512", "32x32"), re.MULTILINE):
        assert (done := urma(line)).status == 0, done.err

    frame, labels = scene(0, 5, (130, 90))
    with open_raster(Path("masks/north.tif")) as mask:
        np.testing.assert_array_equal(mask.read(1), labels)
        assert {"crs": mask.crs, "transform": mask.transform} == on_a_map()
    report = json.loads(Path("runs/survey/bench/coast/report.json").read_text())
    # bf16 cannot tell these 12-bit levels apart, so where a processor has it, bench must pass it over.
    assert {row["miou"] for row in report["rows"] if row["precision"] != "bf16"} == {100}
    assert report["advice"][0]["recommended"]["miou"] == 100
    assert {"torch", "onnxruntime"} <= {row["backend"] for row in report["rows"]}
    with Segmenter("runs/survey") as segment:
        np.testing.assert_array_equal(segment(frame), labels)
        assert segment.info.to_metadata().items() >= {("urma.bits", "12"), ("urma.tile", "32x32")}
    assert "--tile 48x48 would change" in urma("export runs/survey --tile 48x48").error
    assert urma("adapt --resume --out runs/survey --tile 32x32 --bits 12").status == 0


def test_tiles_take_labels_a_mask_and_a_student_and_go_on_from_a_run(cwd, monkeypatch):
    skip_imagenet(monkeypatch)
    write_model(1)
    write_scenes("frames", 1, [(96, 64)] * 4)
    write_scenes("few/images", 1, [(96, 64)] * 3, "few/labels", seed=10)
    Image.fromarray(np.arange(64)[:, None].repeat(96, 1) > 56).save("bonnet.png")
    first = adapt("model.toml", images="frames", tile="32x32", labels="few", ignore="bonnet.png", **STILL)
    assert (first.record["frames"], len(first.record["labelled_frames"])) == (12, 3)
    second = adapt(first, **STILL)
    assert (second.tiling, second.pixels, second.record["frames"]) == (first.tiling, first.pixels, 12)
    student = distil(second, student="resnet18-011", size="16x16", steps=2, reference="none")
    assert (student.size, student.tiling, load_model(student).channels) == (Size(16, 16), first.tiling, 1)
    assert len(pick(first, count=2, out="picked").images) == 2

    checked = adapt("model.toml", images="frames", tile="32x32", size="48x32", validation="few", **STILL)
    assert (checked.tiling.frame_size, checked.record["frames"]) == (Size(48, 32), 4)
    assert adapt(out=checked.folder, resume=True, tile="32x32", size="48x32").folder == checked.folder


def test_sigmoids_keep_their_own_probabilities_and_thresholds_through_tiles(cwd):
    write_model(1, more="thresholds = [0.2, 0.9]", head=([1, 5], [-1, -1]))
    frames, labels = zip(*(scene(seed, 1, (48, 32)) for seed in range(3)), strict=True)
    run = adapt("model.toml", images=frames, **STILL)
    export(run, tile="16x16", fp16=True)
    with Segmenter(run, precision="fp32", backend="onnxruntime") as segment:
        [found] = segment.predict(frames[:1])
    np.testing.assert_array_equal(found.labels, labels[0])
    np.testing.assert_allclose(found.probabilities[1], 1 / (1 + np.exp(2.0 - labels[0])), atol=1e-3)
    report = bench(
        run, pairs=zip(frames, labels, strict=True), tile="16x16", backend="onnxruntime", memory=False
    )
    assert {row.miou for row in report.rows} == {100}


def test_a_module_of_six_channels_takes_arrays_in_its_cameras_own_units(cwd):
    write_model(6)
    network, (frame, labels) = load_model("model.toml").network, scene(0, 6, (48, 32))
    fed = {"classes": ["land", "road", "water"], "mean": [2004] * 6, "std": [4] * 6, **STILL}
    with pytest.raises(UsageError, match="bits=12"):
        adapt(network, images=[frame], **fed)
    run = adapt(network, images=[np.moveaxis(frame, 2, 0)] * 2, bits=12, tile="16x16", **fed)
    np.testing.assert_array_equal(load_model(run).segment(run.pixels.of(frame, "frame"), run.size), labels)


def test_adapt_asks_before_it_misreads_or_shrinks_frames(urma):
    model = tiny.write_model(Path("tiny"))
    write_scenes("deep", 3, [(32, 32)] * 3)
    assert "--bits 12" in urma(f"adapt --model {model} --images deep").error
    Path("large").mkdir()
    Image.new("RGB", (2400, 2400), "grey").save("large/a.jpg")
    assert re.search(
        r"shrunk 3\.3 times.*--size 736x736.*--tile", urma(f"adapt --model {model} --images large").error
    )
    assert not Path("runs").exists()


def test_init_finds_how_many_channels_a_network_takes(urma):
    write_model(5)
    write_scenes("frames", 5, [(48, 32)] * 2)
    line = "init net.py:Net --weights net.safetensors --argument channels=5 --images frames --out new.toml"
    assert "--bits 12" in urma(line).error
    assert (done := urma(f"{line} --bits 12")).status == 0, done.err
    assert load_model("new.toml").channels == 5
