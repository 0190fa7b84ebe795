"""With no back end named, a run is served by what bench found best. The reports are bench's own records."""

import json
import os
import shutil
import sys
import time
from dataclasses import replace
from datetime import datetime, timezone
from types import SimpleNamespace

import pytest

from support.fake_gpu_onnxruntime import install_onnxruntime_cuda
from support.graphs import INFO, write_onnx
from urma.benchmarks.entrants import Entry, _left_out
from urma.benchmarks.report.advice import Limits, advise
from urma.benchmarks.results import Latency, Report, Row, Skipped
from urma.runs.folder import create_run
from urma.runtime import Segmenter
from urma.runtime.backends.tensorrt.library import find_gpu
from urma.runtime.cuda.driver import Gpu
from urma.system import hardware
from urma.system.files import write_json

pytest.importorskip("openvino", reason="openvino is not installed")
pytestmark = pytest.mark.skipif(find_gpu() is not None, reason="the reports are of a machine with no GPU")
FILES = {"fp32": "model.onnx", "fp16": "model.fp16.onnx", "int8": "model.int8.onnx"}
USUAL, FAST_FP32, FAST_INT8 = ("fp32", "onnxruntime"), ("fp32", "openvino"), ("int8", "onnxruntime")
TIMES = {USUAL: 30, FAST_FP32: 20, FAST_INT8: 10, ("int8", "openvino"): 12, ("fp16", "openvino"): 5}


@pytest.fixture
def run(tmp_path):
    run = create_run(tmp_path / "run", "run", command="adapt", size=str(INFO.size), finished=True)
    for precision, name in FILES.items():
        write_onnx(run.export_folder / name, replace(INFO, precision=precision))
    return run.folder


def write_report(
    run, times=TIMES, *, city="a", miou=50.0, int8_loses=0.0, device="cpu", gpu=None, skipped=()
):
    rows = [
        Row(
            *(city, "adapted", backend, device, precision, file := f"export/{FILES[precision]}", "23x17", 1),
            *(miou and miou - int8_loses * (precision == "int8"), 3, {}, Latency(ms, ms, ms), 9),
            *(Latency(ms, ms, ms), 1, 1.0, (run / file).stat().st_size, None, None),
        )
        for (precision, backend), ms in times.items()
    ]
    now, machine = datetime.now(timezone.utc).isoformat(), hardware.describe() | {"gpu": gpu}
    advice = (advise(rows, Limits()),)
    report = Report(
        run, run / "bench", now, machine, hardware.versions(), {}, (), tuple(rows), skipped, advice
    )
    write_json(report.path(city), report.to_dict())
    return report.path(city)


def taken(path, **options):
    with Segmenter(path, **options) as segmenter:
        return segmenter.precision, segmenter.backend


def test_the_recommended_file_is_taken_within_what_the_options_allow(run, tmp_path):
    assert taken(run) == USUAL
    write_report(run)
    assert taken(run) == taken(run, device="cpu") == taken(run, precision="int8") == FAST_INT8
    assert taken(run, precision="fp32") == taken(run / "export/model.onnx") == FAST_FP32
    assert taken(run, backend="onnxruntime") == USUAL
    assert taken(shutil.move(run, tmp_path / "moved")) == FAST_INT8


def test_a_faster_file_is_not_taken_if_it_loses_accuracy_or_that_was_not_measured(run):
    for options in ({"int8_loses": 3}, {"miou": None}):
        write_report(run, **options)
        assert taken(run) == FAST_FP32


def test_a_report_with_miou_comes_before_a_newer_one_with_none(run):
    write_report(run, int8_loses=3, city="z")
    write_report(run, city="b")
    write_report(run, miou=None, city="c")
    assert taken(run) == FAST_INT8


def test_the_next_best_is_taken_where_the_best_cannot_load(run, monkeypatch):
    write_report(run, TIMES | {("int8", "openvino"): 6})
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert taken(run) == FAST_INT8


@pytest.mark.parametrize(
    "change",
    [
        lambda report: report["hardware"].update(processor="another"),
        lambda report: report["versions"].pop("openvino"),
        lambda report: report.update(format=2),
        lambda report: report.update(rows=7),
        lambda report: report.update(advice=[]),
        lambda report: report["rows"][0].update(file_bytes=1),
        lambda report: report["advice"][0].update(recommended=None),
    ],
)
def test_a_report_that_does_not_hold_here_is_passed_over(run, change):
    report = json.loads((path := write_report(run)).read_text())
    change(report)
    write_json(path, report)
    assert taken(run) == USUAL


def test_a_damaged_report_and_one_older_than_an_export_are_passed_over(run):
    write_report(run).write_text("{")
    assert taken(run) == USUAL
    write_report(run)
    os.utime(run / "export/model.int8.onnx", (time.time() + 5,) * 2)
    assert taken(run) == USUAL


def test_a_bench_of_one_back_end_does_not_choose_it(run):
    entry = Entry(str(run / "export/model.onnx"), "onnxruntime", "cpu", 1)
    reason = _left_out(SimpleNamespace(bare=False), entry, "cpu", "openvino")
    write_report(run, {FAST_FP32: 20}, skipped=(Skipped("onnxruntime", "cpu", "export/model.onnx", reason),))
    assert taken(run) == USUAL


def test_a_report_holds_for_its_own_kind_of_gpu(run, stand_in, monkeypatch):
    install_onnxruntime_cuda(monkeypatch, gpu := stand_in("cuda-bindings"))
    write_report(run, {USUAL: 4, ("fp16", "onnxruntime"): 5}, device="cuda", gpu=gpu.facts.name)
    assert taken(run) == USUAL
    gpu.facts = Gpu("Another GPU", "8.6")
    assert taken(run) == ("fp16", "onnxruntime")
