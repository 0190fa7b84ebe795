"""The network here names each pixel by its nearest class colour, so a test paints the predictions."""

import json
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from support.fake_gpu import FakeGpu
from support.fake_gpu_cuda import DRIVERS
from support.fake_gpu_tensorrt import install_tensorrt, write_engine
from support.graphs import INFO, write_onnx
from support.painted import save, stripes, unchanged_run
from urma import benchmarks, cli
from urma.benchmarks import measure
from urma.cli.terminal import out
from urma.data.classes import load_classes
from urma.data.labels import paint
from urma.errors import InputError, UrmaError, UsageError
from urma.export import export
from urma.runs.folder import open_run
from urma.runtime.backends.tensorrt.library import find_gpu

CLASSES = "id,name,red,green,blue\n0,road,255,0,0\n1,[bold]car,0,255,0\n2,sky,0,0,255\n3,tram,255,255,255\n"
COLOURS = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)

bench = partial(benchmarks.bench, memory=False)  # which would start a process for each row


def write_pair(city, stem, predicted, truth):
    save(city / "images/test" / f"{stem}.png", paint(predicted, COLOURS))
    save(city / "labels/test" / f"{stem}.png", truth)


def write_town(city):
    write_pair(city, "a", stripes(0, 0, 1, 2), stripes(0, 1, 1, 255))
    write_pair(city, "b", stripes(0, 0, 0, 1), stripes(0, 0, 0, 2))
    save(city / "images/train/a.png", paint(stripes(0, 1, 2, 3), COLOURS))


@pytest.fixture(autouse=True)
def few_timed_calls(monkeypatch):
    monkeypatch.setattr(measure, "MAX_CALLS", 5)


def main(args):
    return cli.main([*map(str, args), *["--no-memory"] * (args[0] == "bench")])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    write_town(folder / "data/town")
    (folder / "classes.csv").write_text(CLASSES)
    run = unchanged_run(folder, folder / "classes.csv", "town")
    export(run, fp16=True)
    return run


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original.folder, tmp_path / "run")


@pytest.fixture
def city(tmp_path):
    write_town(tmp_path / "data/other")
    return tmp_path / "data/other"


def test_every_row_has_the_scores_worked_out_by_hand(run):
    # In stripes: road has 4 hits and 1 false alarm, car 1 hit, 1 miss and 1 false alarm, and sky 1 miss.
    # The sky that is predicted over ignored pixels counts nowhere, and nobody mentions a tram.
    report = bench(run, city="town", device="cpu")
    assert [(row.model, row.backend, row.precision) for row in report.rows] == [
        ("source", "torch", "fp32"),
        ("adapted", "torch", "fp32"),
        ("adapted", "onnxruntime", "fp32"),
        ("adapted", "openvino", "fp32"),
        *[("adapted", "openvino", "bf16")] * (not any("no bf16" in one.reason for one in report.skipped)),
        ("adapted", "onnxruntime", "fp16"),
        ("adapted", "openvino", "fp16"),
    ]
    for row in report.rows:
        assert row.iou == pytest.approx({"road": 80, "[bold]car": 100 / 3, "sky": 0, "tram": None})
        assert (row.miou, row.classes_in_mean) == (pytest.approx(340 / 9), 3)
        assert 0 < row.latency_ms.p50 <= row.latency_ms.p95 <= row.latency_ms.p99
        assert 0 < row.network_ms.p50 <= row.network_ms.p99
        assert row.file_bytes == (run / row.file).stat().st_size
    assert report.advice[0].recommended in [row for row in report.rows[2:] if row.precision != "fp16"]
    assert all(row.noise_ms > 0 for row in report.rows)


def test_source_and_adapted_rows_come_from_their_own_weights(run):
    weights = load_file(run / "adapted.safetensors")
    weights["network.head.bias"][0] = 100  # everything is road: 4 stripes of the 7 that count
    save_file(weights, run / "adapted.safetensors")
    report = bench(run, city="town")
    assert report.row("town", "source").iou["road"] == pytest.approx(80)
    assert report.row("town", "adapted").iou["road"] == pytest.approx(400 / 7)


def test_a_label_is_scored_at_its_own_size(run, city):
    write_pair(city, "b", stripes(0, 0, 0, 1), stripes(0, 0, 0, 2).repeat(2, 0).repeat(2, 1))
    assert bench(run, city="other", data=city.parent).rows[0].iou["road"] == pytest.approx(100 * 13 / 14)


def test_report_file_says_what_the_scores_rest_on(run, city):
    colours = paint(stripes(0, 0, 0, 2), COLOURS)
    colours[0, :3] = 9, 99, 9
    save(city / "labels/test/b.png", colours)
    save(city / "images/test/lonely.png", colours)
    save(city / "labels/test/spare.png", stripes(0, 0, 0, 0))
    bench(run, city="other", data=city.parent)
    written = json.loads((run / "bench/other/report.json").read_text())
    assert written["format"] == 1
    assert written["cities"] == [
        {
            "city": "other",
            "folder": str(city.resolve()),
            "frames": 2,
            "unpaired": ["images/test/lonely.png", "labels/test/spare.png"],
            "stray_pixels": 3,
            "mapping": None,
            "masks": [],
            "ignored_percent": 0,
            "unlabelled": 1,
            "learnt": 0,
        }
    ]
    assert written["hardware"]["processor"]
    assert written["versions"]["torch"].startswith(torch.__version__.partition("+")[0])
    row = written["rows"][0]
    assert {"city", "model", "backend", "device", "precision", "miou", "iou"} <= row.keys()
    assert (list(row["latency_ms"]), row["threads"]) == (["p50", "p95", "p99"], torch.get_num_threads())


@pytest.mark.skipif(find_gpu() is not None, reason="this machine has a GPU")
def test_back_ends_that_cannot_run_are_skipped_with_a_reason_and_have_no_row(run):
    report = bench(run, city="town")
    assert {(one.backend, one.device) for one in report.skipped} & {("tensorrt", "cuda"), ("tensorrt", None)}
    assert ("onnxruntime", "cuda") in {(one.backend, one.device) for one in report.skipped}
    assert all(one.reason for one in report.skipped)
    assert {row.device for row in report.rows} == {"cpu"}


def test_a_run_with_no_export_is_scored_in_torch(run):
    shutil.rmtree(run / "export")
    report = bench(run, city="town")
    assert [row.backend for row in report.rows] == ["torch", "torch"]
    assert {one.backend for one in report.skipped if "urma export" in one.reason} == {
        "onnxruntime",
        "openvino",
        "tensorrt",
    }
    assert [one.backend for one in report.skipped if "urma[rtx]" in one.reason] == ["tensorrt"]


def test_exports_are_scored_where_torch_is_absent(run):
    code = "import sys; sys.modules['torch'] = None; from urma.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "bench", run, "--city", "town", "--device", "cpu", "--json"]
    command += ["--backend", "onnxruntime"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [(row["backend"], round(row["miou"], 1)) for row in report["rows"]] == [("onnxruntime", 37.8)] * 2
    assert "urma[adapt]" in report["skipped"][0]["reason"]


def test_each_city_gets_its_own_file(run, city):
    write_town(city.parent / "town")
    report = bench(run, city=["Other", "town", "OTHER"], data=city.parent)
    assert [coverage.city for coverage in report.cities] == ["other", "town"]
    for name in ("other", "town"):
        rows = json.loads((run / "bench" / name / "report.json").read_text())["rows"]
        assert [row["city"] for row in rows] == [name] * (len(report.rows) // 2)


def test_the_given_data_folder_wins_over_the_runs_own(run, tmp_path):
    write_pair(tmp_path / "data/town", "a", stripes(0, 1, 2, 3), stripes(0, 1, 2, 3))
    assert bench(run, city="town", data=tmp_path / "data").rows[0].miou == 100


def test_an_unknown_city_lists_the_cities_found(run, city):
    with pytest.raises(InputError, match=r"no city 'rome'.*Cities found: other.*Cross-City"):
        bench(run, city="rome", data=city.parent)


def test_a_run_made_from_plain_frames_asks_for_data(run):
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"data": None}))
    with pytest.raises(UsageError, match="--data"):
        bench(run, city="town")


@pytest.mark.parametrize("kind", ["images", "labels"])
def test_a_broken_file_in_the_last_city_refuses_all_scoring_and_keeps_the_old_report(run, city, kind):
    old = bench(run, city="town").path("town")
    before = old.read_bytes()
    write_town(city.parent / "town")
    for stem in "ab":
        path = city / kind / "test" / f"{stem}.png"
        path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(InputError, match=rf"{kind}.test.a\.png.*cannot be scored: b\.png"):
        bench(run, city=["town", "other"], data=city.parent)
    assert old.read_bytes() == before
    assert not (run / "bench/other").exists()


def test_labels_that_are_all_ignored_are_refused(run, tmp_path):
    write_pair(tmp_path / "data/void", "a", stripes(0, 1, 2, 3), stripes(255, 255, 255, 255))
    with pytest.raises(InputError, match="nothing to score"):
        bench(run, city="void", data=tmp_path / "data")


def test_a_damaged_export_is_an_error_and_not_a_skip(run):
    (run / "export/model.onnx").write_bytes(b"not a graph")
    with pytest.raises(InputError, match=r"model\.onnx"):
        bench(run, city="town")
    assert not (run / "bench").exists()


def test_memory_does_not_grow_with_the_number_of_frames(run, tmp_path):
    shutil.rmtree(run / "export")
    large = stripes(0, 1, 2, 3).repeat(16, 0).repeat(16, 1)
    peaks = []
    for count in (12, 72):
        for index in range(count):
            write_pair(tmp_path / "data/big", index, large, large)
        tracemalloc.start()
        bench(run, city="big", data=tmp_path / "data")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 30 * large.nbytes  # keeping only the labels would add twice that


def test_cross_city_works_as_typed(tmp_path, monkeypatch):
    classes, rome = load_classes("cross-city-13"), tmp_path / "data/Rome"
    road, sky, car = (classes.names.index(name) for name in ("road", "sky", "car"))
    frame = paint(stripes(road, sky, car, car), classes.colours)
    save(rome / "Images/Train/pano_00001_0_0.jpg", frame)
    save(rome / "Images/Test/pano_00002_2_180.png", frame)
    save(rome / "Labels/Test/pano_00002_2_180_eval.png", stripes(7, 23, 7, 17))  # poles are not among the 13
    save(rome / "Labels/Test/pano_00002_2_180_city.png", frame)
    shutil.copytree(unchanged_run(tmp_path, "cross-city-13", "rome").folder, tmp_path / "runs/rome-1")
    monkeypatch.chdir(tmp_path)
    assert main(["export", "--fp16"]) == main(["bench", "--city", "rome"]) == 0
    written = json.loads((tmp_path / "runs/rome-1/bench/rome/report.json").read_text())
    assert written["cities"][0]["unpaired"] == []
    assert len(written["rows"]) >= 4
    for row in written["rows"]:
        assert row["iou"] == dict.fromkeys(classes.names) | {"road": 50, "sky": 100, "car": 0}
        assert row["miou"] == 50

    save(tmp_path / "data/plain/images/test/a.png", frame)
    save(tmp_path / "data/plain/labels/test/a.png", stripes(7, 23, 7, 17))
    with pytest.raises(InputError, match="--label-format cityscapes-ids"):
        bench(city="plain")
    assert bench(city="plain", label_format="cityscapes-ids").rows[0].miou == 50


def test_with_json_standard_output_is_the_report_and_nothing_else(run, capsys):
    assert main(["bench", str(run), "--city", "town", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads((run / "bench/town/report.json").read_text())


def test_tables_fit_80_columns_and_keep_class_names_as_text(run, capsys, monkeypatch):
    monkeypatch.setattr(out, "width", 80)
    monkeypatch.chdir(run.parent)
    assert main(["bench", "run", "--city", "town", "--device", "cpu", "--backend", "onnxruntime"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert max(len(line) for line in lines if "urma predict" not in line) <= 80
    assert lines[-4].startswith("  urma predict run/export/model.")
    assert lines[-2:] == ["Wrote run/bench/town/report.json", "Wrote run/bench/town/report.html"]
    words = [line.split() for line in lines]
    assert ["[bold]car", "33.3", "33.3", "+0.0", "33.3", "33.3"] in words
    assert ["tram", *"-----"] in words
    assert ["adapted", "onnxruntime", "cpu", "fp16", "37.8"] in [line[:5] for line in words]
    assert any("3 of 4 classes" in line for line in lines)


def test_load_time_and_memory_are_each_entrants_own(run):
    ballast = np.ones(600 * 10**6, np.uint8)  # in this process, and so in no row
    (run / "export/model.fp16.onnx").unlink()
    code = next((run / "model").rglob("net.py"))
    code.write_text(code.read_text() + "\nimport time, torch\ntime.sleep(0.2)\ntorch.ones(10**8).sum()\n")
    source, _, exported = bench(run, city="town", device="cpu", backend="onnxruntime", memory=True).rows
    assert source.load_ms > 200
    assert exported.load_ms > 0
    assert 10**7 < exported.peak_memory_bytes < 4 * 10**8 < source.peak_memory_bytes
    assert exported.peak_memory_bytes < ballast.nbytes


def test_a_failed_memory_probe_costs_only_its_own_figures(run, monkeypatch, caplog):
    monkeypatch.setattr(sys, "executable", "absent-python")
    row = bench(run, city="town", memory=True, backend="onnxruntime").rows[-1]
    assert (row.load_ms, row.peak_memory_bytes, round(row.miou, 1)) == (None, None, 37.8)
    assert "No load time or memory" in caplog.text


def test_threads_reach_every_back_end_and_torch_gets_its_own_back(run):
    before = torch.get_num_threads()
    assert {row.threads for row in bench(run, city="town", threads=before + 1).rows} == {before + 1}
    assert torch.get_num_threads() == before


def test_each_int8_file_runs_only_on_the_hardware_that_it_is_for(run):
    for name in ("model.int8.onnx", "model.int8-trt.onnx"):
        shutil.copy(run / "export/model.onnx", run / "export" / name)
    report = bench(run, city="town")
    assert {(row.file, row.device) for row in report.rows if row.file.endswith(("8.onnx", "trt.onnx"))} == {
        ("export/model.int8.onnx", "cpu")
    }
    assert "It is made for TensorRT." in {one.reason for one in report.skipped}


@pytest.mark.parametrize("left", ["images/test", "images/train"])
def test_a_city_with_no_labels_gets_speed_alone(run, city, left, capsys):
    shutil.rmtree(city / "labels")
    shutil.rmtree(city / ({"images/test", "images/train"} - {left}).pop())
    (city / left / "0.png").touch()
    line = ["bench", run, "--city", "other", "--data", city.parent, "--backend", "onnxruntime"]
    assert main(line) == 0
    assert "other: no scores" in capsys.readouterr().out
    rows = json.loads((run / "bench/other/report.json").read_text())["rows"]
    assert {(row["miou"], len(row["iou"]), row["latency_ms"]["p50"] > 0) for row in rows} == {(None, 0, True)}
    assert main([*line, "--min-miou", 0]) == 1
    assert "--min-miou cannot be checked" in capsys.readouterr().err


def test_misplaced_labels_are_an_error_and_not_a_city_without_any(run, city):
    (city / "labels/test").rename(city / "labels/val")
    with pytest.raises(InputError, match="Put the test labels there"):
        bench(run, city="other", data=city.parent)


@pytest.mark.parametrize(
    ("limits", "status"),
    [("--min-miou 37 --max-latency 1e6", 0), ("--min-miou 38", 1), ("--max-latency 1e-6", 1)],
)
def test_limits_set_the_status_and_the_report_is_still_given(run, capsys, limits, status):
    assert (
        main(["bench", run, "--city", "town", "--backend", "onnxruntime", "--json", *limits.split()])
        == status
    )
    printed = capsys.readouterr()
    assert json.loads(printed.out)["passed"] == (status == 0)
    assert ("Error: In town, nothing meets" in printed.err) == (status == 1)


@pytest.mark.parametrize("option", ["--min-miou=nan", "--threads=0", "--backend=abacus", "--device=abacus"])
def test_a_bad_option_is_a_usage_error(run, option):
    assert main(["bench", run, "--city", "town", option]) == 2


def test_a_bare_file_is_scored_from_its_own_metadata_with_no_torch(run, city, cwd):
    shutil.copy(run / "export/model.onnx", "my model.onnx")
    colours = paint(stripes(0, 1, 1, 255), COLOURS)
    save(city / "labels/test/a.png", colours)
    code = "import sys; sys.modules.update(torch=None, onnx=None); import urma.cli; sys.exit(urma.cli.main())"
    options = ["--city", "other", "--data", city.parent, "--backend", "onnxruntime", "--device", "cpu"]
    subprocess.run([sys.executable, "-c", code, "bench", "my model.onnx", *options], check=True)
    (row,) = json.loads(Path("bench/my model.onnx/other/report.json").read_text())["rows"]
    assert (row["file"], row["model"], round(row["miou"], 1)) == ("my model.onnx", "source", 37.8)
    assert row["peak_memory_bytes"] > row["file_bytes"]


def test_a_file_inside_a_run_uses_the_runs_data_and_leaves_its_report_alone(run, cwd):
    report = bench(run / "export/model.fp16.onnx", city="town", reports="elsewhere")
    assert {(row.precision, round(row.miou, 1)) for row in report.rows} == {("fp16", 37.8)}
    assert (Path("elsewhere/town/report.json").is_file(), (run / "bench").exists()) == (True, False)


def test_a_bare_file_reads_label_ids_as_the_data_folders_class_file_spells_them(run, city, cwd):
    shutil.copy(run / "export/model.onnx", "model.onnx")
    (city.parent / "classes.csv").write_text(CLASSES.replace("3,tram", "7,tram"))
    write_pair(city, "b", stripes(3, 3, 3, 3), stripes(7, 7, 7, 7))
    assert bench("model.onnx", city="other", data=city.parent).rows[0].iou["tram"] == 100
    with pytest.raises(InputError, match="same names in the same order"):
        bench("model.onnx", city="other", data=city.parent, classes="cityscapes-19")
    with pytest.raises(UsageError, match="--data"):
        bench("model.onnx", city="other")


def test_another_tools_file_is_scored_only_once_its_classes_are_given(city, cwd):
    foreign = partial(bench, write_onnx(cwd / "a.onnx", None, shape=(1, 16, 16, 3)), city="other", data=city)
    assert foreign().rows[0].miou is None
    Path("four.csv").write_text(CLASSES)
    assert foreign(classes="four.csv").rows[0].iou["road"] == pytest.approx(80)
    Path("two.csv").write_text("id,name\n0,road\n1,car\n2,void\n")
    with pytest.raises(InputError, match="gave the label 2"):
        foreign(classes="two.csv")


def test_throughput_counts_every_frame_of_a_batch(city, cwd, monkeypatch):
    monkeypatch.setattr(measure, "timed", lambda task: (task(), 0.25)[1])
    path = write_onnx(cwd / "a.onnx", replace(INFO, batch=3), shape=(3, 17, 23, 3))
    row = bench(path, city="other", data=city).rows[0]
    assert (row.batch, row.throughput_fps, row.latency_ms.p50) == (3, 12, 250)


@pytest.mark.skipif(find_gpu() is not None, reason="this machine has a GPU")
def test_an_engine_with_no_gpu_says_so(run, cwd):
    (cwd / "a.engine").write_bytes(b"ftrt")
    with pytest.raises(UrmaError, match=r"a\.engine"):
        bench("a.engine", city="town", data=open_run(run).record["data"])
    assert not Path("bench").exists()


def test_a_bare_engine_scores_as_its_onnx_file_does_on_a_stand_in_gpu(city, cwd, monkeypatch):
    graph, gpu = write_onnx(cwd / "a.onnx"), FakeGpu()
    expected = bench(graph, city="other", data=city, device="cpu").rows[0].iou
    gpu.module = next(iter(DRIVERS.values()))(monkeypatch, gpu)
    install_tensorrt(monkeypatch, gpu)
    report = bench(write_engine(graph, gpu.facts), city="other", data=city)
    assert [(row.backend, row.device, row.iou) for row in report.rows] == [("tensorrt", "cuda", expected)]
    assert (report.hardware["gpu"], gpu.held()) == (gpu.facts.name, [])


def test_a_report_replaces_only_one_of_the_same_model_and_frames(run, city, tmp_path):
    def reports_after(name, images):
        bench(run / "export" / name, images=images, reports=tmp_path / "reports", backend="onnxruntime")
        return sorted(path.name for path in tmp_path.glob("reports/test/*.json"))

    frames = city / "images/test"
    elsewhere = shutil.copytree(frames, tmp_path / "night/test")
    other = shutil.copytree(run, tmp_path / "other") / "export/model.onnx"
    assert reports_after("model.onnx", frames) == reports_after("model.onnx", frames) == ["report.json"]
    assert reports_after("model.onnx", elsewhere) == ["report.1.json", "report.json"]
    assert reports_after(other, elsewhere) == ["report.1.json", "report.2.json", "report.json"]
