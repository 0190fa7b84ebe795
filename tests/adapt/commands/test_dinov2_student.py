"""A DINOv2 student is a run like any other."""

import shutil
from contextlib import nullcontext
from functools import partial

import numpy as np
import onnx
import pytest

from support import tiny
from support.offline import shrink_dinov2
from urma.adapt import adapt, distil
from urma.adapt.models.model import load_model
from urma.adapt.training.student import Student
from urma.benchmarks import bench, measure
from urma.data.images import Size
from urma.export import engine, export
from urma.metrics.timings import Timing
from urma.runtime import Segmenter


@pytest.fixture(scope="module")
def run_distil(tmp_path_factory, reference):
    folder = tmp_path_factory.mktemp("dinov2")
    tiny.write_city(folder / "data", "tinytown")
    usual = {"data": folder / "data", "city": "tinytown", "batch": 2, "checks": 1, "device": "cpu"}
    with pytest.MonkeyPatch.context() as patch:
        shrink_dinov2(patch, reference)
        yield partial(distil, tiny.write_model(folder / "tiny"), **usual)


@pytest.fixture(scope="module")
def run(run_distil, tmp_path_factory):
    """As a generous budget chooses it."""

    def timer(*_):
        def time(one):
            return Timing(one.name, str(one.size), 99 if "base" in one.name else 1, 1, "", "cuda", "fp16")

        return nullcontext(time)

    return run_distil(latency=50, timer=timer, steps=20, lr=2e-4, out=tmp_path_factory.mktemp("run"))


def test_it_learns_from_cleaned_labels(run):
    assert (run.record["student"], run.record["reference"]) == ("dinov2-small", "facebook/dinov2-small")
    frame, truth = tiny.scene(np.random.default_rng(7))
    assert (load_model(run).segment(frame, run.size) == truth).mean() > 0.9


def test_it_is_exported_in_every_precision_and_benched(run, monkeypatch):
    monkeypatch.setattr(measure, "MAX_CALLS", 2)
    exported = export(run, fp16=True, int8=True)
    assert sum(file.name.endswith(".engine") for file in exported.files) == 2 * bool(engine.installed())
    rows = bench(run, device="cpu", memory=False).rows
    assert {row.backend for row in rows if row.precision == "int8"} == {row.backend for row in rows} - {
        "torch"
    }
    assert min(row.miou for row in rows) > 80
    resized = [
        node for node in onnx.load(exported.folder / "model.fp16.onnx").graph.node if node.op_type == "Resize"
    ]
    assert len(resized) == 3  # the frame, the features and the scores, but no position embeddings


def test_its_export_takes_other_sizes_and_batches(run, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "installed", list)
    export(run, dynamic=True, batch_size="dynamic", out=tmp_path / "export")
    frame, _ = tiny.scene(np.random.default_rng(7), (90, 50))
    with Segmenter(tmp_path / "export/model.onnx", backend="onnxruntime", device="cpu") as segmenter:
        assert (segmenter(frame) == load_model(run).segment(frame, Size(90, 50))).mean() > 0.995


def test_it_learns_from_labels_and_resumes_to_the_same_weights(run_distil, run, tmp_path, monkeypatch):
    labels = shutil.copytree(f"{run.record['data']}/tinytown/labels/train", tmp_path / "labels")
    options, steps, step = (
        {"student": "dinov2-small", "labels": labels, "steps": 4},
        iter(range(99)),
        Student.step,
    )
    whole = run_distil(**options, out=tmp_path / "whole")
    monkeypatch.setattr(Student, "step", lambda *given: 1 / 0 if next(steps) == 3 else step(*given))
    with pytest.raises(ZeroDivisionError):
        run_distil(**options, out=tmp_path / "broken")
    resumed = distil(out=tmp_path / "broken", resume=True)
    assert resumed.record["verdict"]["basis"] == "labels"
    assert resumed.student_weights.read_bytes() == whole.student_weights.read_bytes()


def test_it_is_adapted_at_its_own_rate_and_teaches_with_no_probe(run, model_file, tmp_path):
    adapted = adapt(run, steps=2, checks=1, guard=False, decoders=1, out=tmp_path / "adapted")
    settings = adapted.record["settings"]
    assert settings["lr"] * settings["backbone_rate"] == pytest.approx(5e-5)
    before, after = (load_model(each).network.backbone.blocks[0].query.weight for each in (run, adapted))
    assert not before.equal(after)
    taught = distil(run, student=model_file, steps=1, checks=1, out=tmp_path / "taught")
    assert taught.record["reference"] == "none"
    assert taught.record["verdict"]["agreement"]["pixels"] > 85
