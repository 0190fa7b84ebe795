import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from support import tiny
from support.offline import skip_imagenet
from support.vendor import write_onnx
from urma.adapt import adapt, distil
from urma.adapt.models import students
from urma.adapt.models.model import load_model
from urma.adapt.training.student import Student
from urma.benchmarks import bench, candidates
from urma.data.images import Size
from urma.errors import InputError, UsageError
from urma.metrics.timings import Timing


@pytest.fixture
def vendor(tmp_path, monkeypatch):
    """Labels alone, with external data. One student is on offer."""
    skip_imagenet(monkeypatch)
    monkeypatch.setattr(students, "_LADDER", (("resnet18-011", 1.0),))
    return write_onnx(tmp_path / "vendor", "labels", external=True, shape=(1, 48, 64))


@pytest.fixture
def untimed(monkeypatch):
    @contextmanager
    def timer(*_):
        yield lambda one: Timing(one.name, str(one.size), 1, 2, "onnxruntime", "cpu", "fp32")

    monkeypatch.setattr(candidates, "timer", timer)


def test_labels_measure_the_new_network_against_the_file(vendor, untimed, city, tmp_path):
    labels = city["data"] / "tinytown/labels/train"
    run = adapt(vendor, **city, labels=labels, reference="none", steps=2, checks=1, out=tmp_path / "run")
    assert run.record["verdict"]["measured"]["before"] > 85
    assert "the ONNX file" in run.record["verdict"]["text"]


def test_an_onnx_file_teaches_a_new_network_that_bench_shows_beside_it(vendor, city, reference, tmp_path):
    run = adapt(vendor, **city, reference=reference, steps=30, lr=0.004, checks=1, out=tmp_path / "run")
    shutil.rmtree(vendor.parent)
    assert (run.product, run.record["format"]) == ("student", 2)
    assert run.record["budget"]["chosen"]["precision"] == "fp32"
    assert [check["step"] for check in run.record["verdict"]["checks"]] == [None, 30]
    assert "a new network, resnet18-011" in run.record["verdict"]["text"]
    frame, truth = tiny.scene(np.random.default_rng(7))
    assert (load_model(run).segment(frame, run.size) == truth).mean() > 0.8
    rows = {row.model: row for row in bench(run, city="tinytown").rows}
    assert (rows["source"].backend, rows["student"].backend) == ("onnxruntime", "torch")
    assert rows["source"].miou > 85


@pytest.mark.usefixtures("untimed")
def test_a_stopped_run_resumes_from_its_own_copy_and_a_poor_student_is_advised_against(
    vendor, city, tmp_path, monkeypatch, caplog
):
    options = {"reference": "none", "steps": 2, "lr": 1e-9, "checks": 1, "size": "48x32"}
    with monkeypatch.context() as patch:
        patch.setattr(Student, "step", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            adapt(vendor, **city, **options, out=tmp_path / "run")
    data = vendor.with_name("vendor.data")
    data.write_bytes(b"\1" + data.read_bytes()[1:])
    with pytest.raises(InputError, match="other inputs"):
        adapt(vendor, **city, **options, resume=True, out=tmp_path / "run")
    shutil.rmtree(vendor.parent)
    run = adapt(resume=True, out=tmp_path / "run")
    assert (run.size, run.record["verdict"]["outcome"]) == (Size(48, 32), "worse")
    assert "keep the original file" in run.record["verdict"]["text"]
    assert "takes only 64x48, so it will label blurred frames" in caplog.text


@pytest.mark.usefixtures("vendor", "untimed")
def test_a_traced_program_is_not_called_an_onnx_file(model_file, city, tmp_path, edit, caplog):
    program = torch.export.export(load_model(model_file).network, (torch.zeros(1, 3, 48, 64),))
    torch.export.save(program, model_file.with_name("net.pt2"))
    edit(model_file, 'tiny_net.py:Tiny"\nweights = "tiny.safetensors"\nhead = "head"', 'net.pt2"')
    run = adapt(model_file, **city, reference="none", steps=1, checks=1, size="48x32", out=tmp_path / "run")
    assert "which the file net.pt2 taught" in run.verdict["text"]
    assert "takes only 64x48" in caplog.text
    assert "ONNX" not in caplog.text + run.verdict["text"]


def test_distil_takes_an_onnx_teacher(vendor, city, model_file, tmp_path):
    run = distil(vendor, **city, student=model_file, steps=2, checks=1, out=tmp_path / "run")
    assert run.record["verdict"]["agreement"]["pixels"] > 90


@pytest.mark.parametrize(
    ("options", "said"),
    [({"method": "bn"}, "leave out --method"), ({"bn_amount": 1}, "leave out --bn-amount")],
)
def test_what_needs_the_networks_own_weights_is_refused(options, said, vendor, city, tmp_path):
    with pytest.raises(UsageError, match=said):
        adapt(vendor, **city, **options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
