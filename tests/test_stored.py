"""What each format version wrote still opens whole.

Each numbered folder of tests/stored holds a tiny generated city, a model file, a finished run with its ONNX
exports, a run that was stopped at step 4 of 8, and the labels that the export gave the test frame.
"""

import shutil
from pathlib import Path

import pytest

from support.stored import distance, resume
from urma.adapt import adapt
from urma.adapt.models.model import load_model
from urma.benchmarks import bench
from urma.data.images import read_frame
from urma.export import export
from urma.runtime import Segmenter

FOLDERS = sorted(path for path in Path(__file__).with_name("stored").iterdir() if path.name.isdecimal())


@pytest.fixture(autouse=True, params=FOLDERS, ids=lambda folder: f"format-{folder.name}")
def stored(request, cwd):
    shutil.copytree(request.param, cwd, dirs_exist_ok=True)


def share_as_then(path):
    with Segmenter(path, backend="onnxruntime") as segment:
        assert segment.info.names == ("road", "sky", "car")
        labels = segment(read_frame(Path("data/tinytown/images/test/000.png")))
    return (labels == read_frame(Path("labels.png"))[..., 0]).mean()


@pytest.mark.parametrize("name", ["model.onnx", "model.fp16.onnx", "model.int8.onnx"])
def test_an_export_gives_the_labels_that_it_gave(name):
    assert share_as_then(f"finished/export/{name}") > 0.99


def test_a_run_is_benched_with_its_exports():
    rows = bench(
        "finished", city="tinytown", data="data", backend="onnxruntime", device="cpu", memory=False
    ).rows
    assert {(row.model, row.precision) for row in rows} >= {("source", "fp32"), ("adapted", "int8")}
    assert min(row.miou for row in rows) > 75


def test_a_run_is_exported_again():
    shutil.rmtree("finished/export")
    export("finished")
    assert share_as_then("finished/export/model.onnx") > 0.998


def test_a_stopped_run_ends_near_the_finished_one():
    run = resume(adapt, "model/model.toml", data="data", city="tinytown", out="stopped")
    assert distance(run.adapted_weights, "finished/adapted.safetensors", run.source_weights) < 0.5


@pytest.mark.parametrize("delimiter", ",;")
def test_a_class_file_with_a_quote_left_open_still_opens_in_its_run(delimiter):
    path = Path("finished/model/classes.csv")
    head, first, *rest = path.read_text().splitlines()
    typed = "\n".join(['"My classes', f"{head},note", f'{first},"high" only', *rest]).replace(",", delimiter)
    path.write_text(typed)
    assert load_model("finished").classes.names == ("road", "sky", "car")
    assert path.with_suffix(".csv.original").read_text() == typed
