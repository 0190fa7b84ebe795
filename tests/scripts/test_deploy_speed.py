import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from scripts import deploy_rivals, deploy_speed
from support import tiny
from urma.adapt import distil
from urma.adapt.models import students
from urma.benchmarks import measure as timing
from urma.export import engine, export
from urma.system import hardware


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(deploy_speed, "TURN_SECONDS", 0.002)
    monkeypatch.setattr(deploy_speed, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(deploy_rivals, "MATRIX_SIDE", 64)
    monkeypatch.setattr(deploy_speed, "MATRIX_SIDE", 64)
    monkeypatch.setattr(engine, "installed", list)


def measure(folder, *options):
    common = (
        "--data",
        folder / "data",
        "--city",
        "tinytown",
        "--device",
        "cpu",
        "--rounds",
        2,
        "--out",
        folder / "speed.json",
    )
    return CliRunner().invoke(deploy_speed.main, list(map(str, (*options, *common))))


def test_a_runs_files_are_timed_and_scored_against_the_baseline(tmp_path):
    run = tiny.adapted_run(tmp_path)
    assert "urma export --int8" in measure(tmp_path, "--run", run.folder).output
    export(run, int8=True, size="48x32")
    assert measure(tmp_path, "--run", run.folder).exit_code == 0
    result = json.loads((tmp_path / "speed.json").read_text())
    rows = {(row["file"], row["backend"], row["precision"]): row for row in result["rows"]}
    baseline, int8 = rows["baseline", "onnxruntime", "fp32"], rows["model.int8.onnx", "onnxruntime", "int8"]
    assert rows["model.onnx", "onnxruntime", "fp32"]["miou"] == pytest.approx(baseline["miou"], abs=0.05)
    assert int8["miou"] > 70
    ratio = statistics.median(baseline["calls_ms"]) / statistics.median(int8["calls_ms"])
    assert int8["ratio"] == pytest.approx(ratio, rel=0.05)
    in_torch = rows.pop(("plain torch", "torch", "fp32"))
    assert in_torch["miou"] == pytest.approx(baseline["miou"], abs=1)
    assert int8["torch_ratio"] == pytest.approx(in_torch["median_ms"] / int8["median_ms"])
    assert all(0 < row["outside_network_percent"] < 100 and row["frames_a_second"] for row in rows.values())
    assert result["gigaops_a_frame"] * 1e9 == pytest.approx(2 * 9 * (24 * 16 * 3 * 8 + 12 * 8 * 16 * (8 + 3)))
    share = 100 * int8["gigaops_a_second"] / result["matrix_gigaops_a_second"]["int8"]
    assert int8["matrix_rate_percent"] == pytest.approx(share)
    assert (result["processor"], result["frame_sizes"]) == (hardware.processor(), ["64x48"])


def test_an_architecture_gives_latency_alone_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setitem(deploy_speed.ARCHITECTURES, "deeplabv2-resnet18", ((1, 1, 1, 1), False))
    tiny.write_city(tmp_path / "data", "tinytown", labels=False)
    options = "--arch", "deeplabv2-resnet18", "--size", "32x32", "--frame-size", "50x40"
    assert "latency alone" in measure(tmp_path, *options).output
    result = json.loads((tmp_path / "speed.json").read_text())
    assert result["frame_sizes"] == ["50x40"]
    assert (result["weights"], {row["miou"] for row in result["rows"]}) == ("random", {None})
    assert {row["precision"] for row in result["rows"]} >= {"fp32", "int8"}


def test_a_student_is_timed_against_its_teacher_deployed_by_hand(tmp_path):
    model, data = tiny.write_model(tmp_path), tiny.write_city(tmp_path / "data", "tinytown").parent
    run = distil(
        model, student=model, size="32x24", data=data, city="tinytown", steps=1, out=tmp_path / "run"
    )
    export(run, int8=True, allow_worse=True)
    assert measure(tmp_path, "--run", run.folder).exit_code == 0
    result = json.loads((tmp_path / "speed.json").read_text())
    assert (result["weights"], result["size"], result["teacher"]["size"]) == ("student", "32x24", "64x48")
    baseline, student = (row["gigaops_a_second"] * row["network_ms"] for row in result["rows"][:3:2])
    assert baseline == pytest.approx(4 * student)
    assert result["ratio"] in [row["ratio"] for row in result["rows"][2:]]


def test_a_budgets_student_is_timed_untrained(tmp_path, monkeypatch):
    monkeypatch.setattr(students, "_LADDER", [("resnet18-011", 0.5)])
    monkeypatch.setattr(students, "_LARGER", [])
    monkeypatch.setattr(timing, "MAX_CALLS", 2)
    tiny.write_city(tmp_path / "data", "tinytown", labels=False)
    options = "--teacher", tiny.write_model(tmp_path), "--size", "64x48", "--speedup", 5
    monkeypatch.setattr(deploy_speed.Budget, "slack", lambda *_: 1)
    assert "latency alone" in measure(tmp_path, *options).output
    result = json.loads((tmp_path / "speed.json").read_text())
    (timed,) = result["timings"]
    assert (result["model"], result["size"]) == (timed["student"], timed["size"])
    assert (result["teacher"]["size"], result["features"]) == ("64x48", hardware.features())
    baseline, *_, last = result["rows"]
    assert last["cpu_ratio"] == pytest.approx(baseline["cpu_ms"] / last["cpu_ms"])


def test_a_newer_processor_passes_for_one_with_avx2_alone(tmp_path):
    if "avx512f" not in hardware.features() or "cpuid_fault" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs AVX-512 to hide, and a processor that can trap CPUID")
    source, library = Path(deploy_speed.__file__).with_name("hide_extensions.c"), tmp_path / "avx2.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    code = (
        "from numpy._core._multiarray_umath import __cpu_features__ as has\n"
        "print(has['AVX2'], has['AVX512F'], has['AVX512VNNI'])"
    )
    said = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"LD_PRELOAD": library})
    assert said.split() == [b"True", b"False", b"False"]
