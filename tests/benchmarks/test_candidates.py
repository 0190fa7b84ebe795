"""Real exports of a built-in student, timed. What is asserted holds whatever the times are."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from support import tiny
from support.offline import skip_imagenet
from support.vendor import write_onnx
from urma.adapt import distil
from urma.adapt.models import students
from urma.benchmarks import measure, stopwatch, time_candidates, write_candidates
from urma.benchmarks.stopwatch import Bare, Stopwatch, Way, ways
from urma.cli import main
from urma.data.images import read_frame
from urma.errors import InputError, UnavailableError, UsageError
from urma.export import engine_from_onnx
from urma.metrics.timings import Timing, read_timings
from urma.runtime.onnx_metadata import read_info

STUDENT = "resnet18-011-at-32x32"


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measure, "MAX_CALLS", 2)
        patch.setattr(students, "_LADDER", [("resnet18-011", 0.5)])
        patch.setattr(students, "_LARGER", [])
        skip_imagenet(patch)
        yield {"model": tiny.write_model(folder), "images": tiny.write_city(folder, "town") / "images/train"}


@pytest.fixture(scope="module")
def written(teacher):
    folder = teacher["model"].with_name("candidates")
    line = "distil", teacher["model"], "--images", teacher["images"], "--candidates", folder
    assert main(list(map(str, line))) == 0
    return folder


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written, tmp_path / "copied")


def test_a_device_with_no_torch_times_the_folder_and_distil_takes_its_file(teacher, folder, cwd):
    code = (
        "import sys; sys.modules.update(torch=None, onnx=None)\n"
        "from urma.benchmarks import measure; from urma.cli import main\n"
        "measure.MAX_CALLS = 2; sys.exit(main(sys.argv[1:]))"
    )
    subprocess.run([sys.executable, "-c", code, "time", folder, "--backend", "onnxruntime"], check=True)
    found = read_timings(folder / "timings.json")
    (timing,) = found.timings
    assert (timing.student, timing.size, timing.backend) == ("resnet18-011", "32x32", "onnxruntime")
    assert found.teacher["camera"] == "64x48"
    run = distil(**teacher, latency=2 * timing.ms, timings=folder / "timings.json", steps=1)
    assert run.record["budget"]["chosen"]["ms"] == timing.ms


def test_python_needs_no_timer_and_a_budget_out_of_reach_leaves_no_run(teacher, cwd):
    given = teacher | {"model": write_onnx(cwd / "vendor")}
    with pytest.raises(InputError, match=r"on offer: resnet18-011 at 32x32 .* in int8, .* as the teacher"):
        distil(**given, speedup=1000, backend="onnxruntime", export_precision="int8")
    assert [path.name for path in cwd.iterdir()] == ["vendor"]


def test_timings_with_no_teacher_serve_a_latency_alone(teacher, folder, cwd):
    shutil.rmtree(folder / "teacher")
    timings = time_candidates(folder, backend="onnxruntime", device="cpu", precision="int8")
    with pytest.raises(UsageError, match="Use --latency"):
        distil(**teacher, speedup=2, timings=timings)


@pytest.mark.parametrize(("name", "precision"), [("model.fp16", "fp16"), ("model.int8-trt", "int8")])
def test_a_built_in_student_builds_an_engine(name, precision, folder):
    pytest.importorskip("tensorrt_rtx")
    assert read_info(path := folder / STUDENT / f"{name}.onnx").precision == precision
    assert engine_from_onnx(path).stat().st_size > path.stat().st_size / 2


def test_a_folder_that_is_taken_or_incomplete_is_refused(teacher, folder):
    with pytest.raises(InputError, match="is not empty"):
        write_candidates(folder, **teacher)
    (folder / STUDENT / "model.int8.onnx").unlink()
    with pytest.raises(InputError, match=r"has no model\.int8\.onnx"):
        time_candidates(folder, device="cpu", precision="int8")
    (folder / "candidates.json").write_text(json.dumps({"format": 1, "teacher": {}, "students": []}))
    with pytest.raises(InputError, match="is damaged"):
        time_candidates(folder)
    with pytest.raises(InputError, match=r"has no candidates\.json"):
        time_candidates(folder / "teacher")


@pytest.mark.parametrize(("teacher_ms", "swing", "turns", "warnings"), [(50, 1, 2, 0), (500, 2, 1, 1)])
def test_a_slow_teacher_is_timed_once_and_unsteady_times_are_owned_up_to_once(
    teacher_ms, swing, turns, warnings, written, monkeypatch, caplog
):
    counts = []

    def interleave(groups, _):
        counts.append(len(groups))
        return [{"frame": [0.01] * 6 + [0.01 * swing] * 4}, {"frame": [teacher_ms / 1000] * 10}][
            : len(groups)
        ]

    monkeypatch.setattr(stopwatch, "interleave", interleave)
    with ExitStack() as stack:
        way = Way("onnxruntime", "cpu", "fp32")
        watch = Stopwatch(Bare(list), read_frame(written / "frame.png"), [way], 1, stack)
        timings = [watch.time("student", (written / STUDENT).joinpath) for _ in range(2)]
    assert [timing.speedup for timing in timings] == [pytest.approx(teacher_ms / 10)] * 2
    assert (counts.count(2), caplog.text.count("The times vary by 50%")) == (turns, warnings)


@pytest.mark.parametrize("small", [5000, UnavailableError("It does not fit")], ids=["slow", "too large"])
def test_a_small_device_stops_before_the_students_that_are_beyond_it(small, folder, monkeypatch, caplog):
    times = {"dinov2-base": ZeroDivisionError(), "dinov2-small": small, "resnet18-111": 50, "resnet18-011": 9}

    def time(_self, name, _files):
        if isinstance(times[name], Exception):
            raise times[name]
        return Timing(name, "32x32", times[name], None, "onnxruntime", "cpu", "fp32")

    monkeypatch.setattr(Stopwatch, "time", time)
    index = json.loads((folder / "candidates.json").read_text())
    index["students"] = [{"name": name, "size": "32x32"} for name in times]
    (folder / "candidates.json").write_text(json.dumps(index))
    with caplog.at_level("INFO", "urma"):
        found = read_timings(time_candidates(folder, backend="onnxruntime", device="cpu")).timings
    assert [timing.ms for timing in found] == [5000] * (small == 5000) + [50, 9]
    assert "and any larger student" in caplog.text


def test_a_precision_that_a_back_end_only_imitates_is_timed_only_if_named():
    assert {way.precision for way in ways("onnxruntime", "cpu", None)} == {"fp32", "int8"}
    assert {way.precision for way in ways("onnxruntime", "cuda:1", None)} == {"fp32", "fp16"}
    assert ways("onnxruntime", "cpu", "fp16") == [Way("onnxruntime", "cpu", "fp16")]
    assert Way("tensorrt", "cuda", "int8").file == "model.int8-trt.onnx"
    with pytest.raises(UsageError, match="Nothing runs with tensorrt in bf16"):
        ways("tensorrt", None, "bf16")
