"""Several runs in one report. Their networks name each pixel by its nearest class colour."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from support.painted import save, stripes, unchanged_run
from support.videos import write_clip
from urma import benchmarks, cli
from urma.adapt import adapt
from urma.benchmarks import measure
from urma.data.labels import paint
from urma.errors import InputError, UsageError
from urma.runs.folder import open_run

CLASSES = "id,name,red,green,blue\n0,road,255,0,0\n1,car,0,255,0\n2,sky,0,0,255\n"
COLOURS = (255, 0, 0), (0, 255, 0), (0, 0, 255)
UNCHANGED = {"method": "urma", "steps": 0, "size": "16x16"}

bench = partial(benchmarks.bench, memory=False, device="cpu")


@pytest.fixture(autouse=True)
def quick(monkeypatch, cwd):
    monkeypatch.setattr(measure, "MAX_CALLS", 5)


def never_says(run, class_):
    """The adapted model then calls that class's pixels road."""
    weights = load_file(run.adapted_weights)
    weights["network.head.bias"][class_] = -9
    weights["network.head.bias"][0] += 0.1
    save_file(weights, run.adapted_weights)
    return run


@pytest.fixture
def first(cwd):
    for split in "train", "test":
        save(cwd / f"data/town/images/{split}/a.png", paint(stripes(0, 0, 1, 2), COLOURS))
    save(cwd / "data/town/labels/test/a.png", stripes(0, 0, 1, 2))
    (cwd / "classes.csv").write_text(CLASSES)
    return never_says(unchanged_run(cwd, cwd / "classes.csv", "town"), 1)


def another(model, out, **options):
    return adapt(model, data="data", city="town", out=out, **UNCHANGED | options)


def scores(report):
    return {standing.name: round(standing.miou, 1) for standing in report.models}


def test_runs_share_one_report_and_their_source_appears_once(first, cwd):
    second = another("net.toml", "<b>")
    report = bench([first, second, first])
    assert scores(report) == {"source": 100, "run adapted": 55.6, "<b> adapted": 100}
    assert [row.run for row in report.rows] == [str(first.folder), str(first.folder), "<b>"]
    assert report.models[0].runs == (str(first.folder), "<b>")
    assert [round(gain.points, 1) for gain in report.gains] == [-44.4, 0]
    assert report.page("town").resolve() == cwd / "bench/run+b/town/report.html"
    assert "&lt;b&gt; adapted" in report.page("town").read_text()


def test_a_plain_folder_gives_shares_agreement_and_pictures(first, cwd, capsys):
    never_says(another("net.toml", "second"), 2)
    line = ["bench", "run", "second", "--images", "data/town/images/train", "--no-memory"]
    assert cli.main(line) == 0
    said = capsys.readouterr().out
    report = json.loads((cwd / "bench/run+second/train/report.json").read_text())
    assert {row["miou"] for row in report["rows"]} == {None}
    assert report["models"][1]["shares"] == {"road": 75, "car": 0, "sky": 25}
    assert report["models"][1]["agreement"] == {"source": 75, "run adapted": 100, "second adapted": 50}
    assert "3 second adapted 75.0 50.0 100.0" in " ".join(said.split())
    assert (cwd / "bench/run+second/train/report.html").read_text().count("<img") == 5


def test_the_first_source_outlives_every_earlier_run(first):
    second = another(first, "second")
    assert scores(bench([second, first])) == {"second adapted": 55.6, "source": 100, "run adapted": 55.6}
    shutil.rmtree(first.folder)
    third = another(second, "third", size="32x32")
    shutil.rmtree(second.folder)
    report = bench(shutil.move(third.folder, "moved"))
    assert (report.models[-1].name, report.models[-1].size, report.models[-1].miou) == (
        "first source",
        "16x16",
        100,
    )
    assert (report.row("town", "source").file, report.gain("town").points) == ("source.safetensors", 0)
    assert "first source" in report.page("town").read_text()


def test_a_run_with_no_copy_finds_the_first_source_where_it_was(first):
    third = another(another(first, "second"), "third")
    for run in third, open_run("second"):
        shutil.rmtree(run.original_folder)
    assert scores(bench(third))["first source"] == 100
    shutil.rmtree("second")
    another("net.toml", "second")  # only the folder's name is the same
    assert list(scores(bench(third))) == ["source", "adapted"]


def test_runs_with_other_classes_are_compared_on_those_that_all_have(first, cwd):
    (cwd / "other").mkdir()
    shutil.copytree("data", "other/data")
    (cwd / "other/classes.csv").write_text(
        "id,name,red,green,blue\n0,Sky,0,0,255\n1,bus,0,255,0\n2,road,255,0,0\n"
    )
    other = unchanged_run(cwd / "other", cwd / "other/classes.csv", "town")
    report = bench([first, other], city="town")
    assert [row.iou for row in report.rows] == [{"road": 100, "sky": 100}] * 4
    assert "classes differ" in report.page("town").read_text()
    shares = bench([first, other], images="data/town/images").models[-1].shares
    assert shares == {"road": 50, "sky": 25, "any other class": 25}


def test_a_runs_mask_is_used_unasked_and_for_every_run_beside_it(first, cwd):
    save(cwd / "mask.png", stripes(0, 0, 255, 0))
    masked = never_says(another("net.toml", "masked", ignore="mask.png"), 1)
    report = bench(masked)
    assert scores(report) == {"source": 100, "adapted": 100}
    assert "25.0% of each frame is ignored" in report.page("town").read_text()
    assert scores(bench([first, masked]))["run adapted"] == 100
    assert scores(bench(first, ignore="mask.png"))["adapted"] == 100
    assert scores(bench(masked, ignore="none"))["adapted"] == 55.6
    assert bench(masked, images="data/town/images").disagreements[0].percent == 0

    save(cwd / "wide/a.png", np.zeros((16, 48, 3), np.uint8))
    assert bench(masked, images="wide").cities[0].masks == ()
    with pytest.raises(InputError, match="aspect ratio"):
        bench(masked, images="wide", ignore="mask.png")


def test_several_cities_default_to_the_runs_own_and_share_a_table(first):
    shutil.copytree("data/town", "data/village")
    second = adapt("net.toml", data="data", city=["town", "village"], out="second", **UNCHANGED)
    report = bench([first, second])
    assert [coverage.city for coverage in report.cities] == ["town", "village"]
    assert "village,run adapted,66.67,0.00,100.00,55.56" in report.table(".csv").read_text()
    assert "town, village" in bench(second).page("town").read_text()


def test_a_long_video_is_sampled_from_end_to_end(first, cwd, monkeypatch):
    monkeypatch.setattr("urma.benchmarks.splits.SAMPLED_FRAMES", 4)
    frames = [paint(stripes(*[class_] * 4), COLOURS) for class_ in [0] * 10 + [2] * 10]
    report = bench(first, images=write_clip(cwd / "drive.mp4", frames, rate=1))
    assert report.disagreements[0].frames == 4
    assert report.models[0].shares == {"road": 50, "car": 0, "sky": 50}


def test_folders_of_one_name_get_a_report_each_and_no_scores(first):
    shutil.copytree("data", "copy")
    report = bench(first, images=["data/town/images", "copy/town/images"])
    assert [coverage.city for coverage in report.cities] == ["images", "images-2"]
    with pytest.raises(InputError, match="--min-miou cannot be checked"):
        bench(first, images="copy", min_miou=50)
    with pytest.raises(UsageError, match="either"):
        bench(first, images="copy", city="town")
