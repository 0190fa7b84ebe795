"""Scores and gates that must not flatter a model. The network names a pixel by its nearest class colour."""

import json
import shutil
from functools import partial

import numpy as np
import pytest

from support import exports
from support.painted import save, stripes, unchanged_run
from urma import InputError, UsageError, benchmarks
from urma.adapt import train
from urma.benchmarks import measure
from urma.data.images import Size, resize_frame
from urma.data.labels import paint

CLASSES = "id,name,red,green,blue\n10,road,255,0,0\n20,sky,0,255,0\n30,car,0,0,255\n"
COLOURS = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def scene(number):
    return stripes(*(number // 3**place % 3 for place in range(4)))


def write(city, numbers, split="test"):
    for number in numbers:
        save(city / "images" / split / f"{number}.png", paint(scene(number), COLOURS))
        save(city / "labels" / split / f"{number}.png", 10 + 10 * scene(number))
    return city


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fair")
    write(folder / "data/town", [1], "train")
    (folder / "classes.csv").write_text(CLASSES)
    return unchanged_run(folder, folder / "classes.csv", "town")


@pytest.fixture
def bench(monkeypatch, tmp_path):
    monkeypatch.setattr(measure, "MAX_CALLS", 2)
    return partial(benchmarks.bench, memory=False, device="cpu", reports=tmp_path / "reports")


def test_pairs_of_arrays_are_scored_by_class_index_with_dice_beside_iou(run, bench):
    pairs = ((paint(stripes(0, 0, 1, 1), COLOURS), stripes(0, 1, 1, 255).astype(int)) for _ in range(2))
    report = bench(run, pairs=pairs)
    row = json.loads(report.path("arrays").read_text())["rows"][0]
    assert row["iou"] == {"road": 50, "sky": 50, "car": None}
    assert [*row["dice"].values(), row["mean_dice"]] == pytest.approx([200 / 3, 200 / 3, None, 200 / 3])
    assert "66.7" in report.page("arrays").read_text()
    with pytest.raises(UsageError, match=r"frame of pairs\[0\] runs from -1 to -1, so it looks normalised"):
        bench(run, pairs=[(-np.ones((16, 16, 3)), scene(0))])


def test_a_gate_of_one_or_less_is_a_fraction(run, bench):
    pairs = [(paint(stripes(0, 0, 1, 1), COLOURS), stripes(0, 1, 1, 255))]
    assert [bench(run, pairs=pairs, min_miou=gate).passed for gate in (0.5, 0.6, 1)] == [True, False, False]


@pytest.mark.parametrize(("kind", "missing"), [("labels", 1), ("labels", 3), ("images", 3)])
def test_a_gate_fails_where_many_frames_are_not_scored(run, bench, tmp_path, kind, missing):
    city = write(tmp_path / "ayr", range(12))
    for number in range(missing):
        (city / kind / f"test/{number}.png").unlink()
    (advice,) = bench(run, data=tmp_path, city="ayr", min_miou=50).advice
    assert advice.unmet is None if missing == 1 else "3 of 12 test frames" in advice.unmet


def test_with_no_background_class_a_mostly_undrawn_test_set_is_asked_about(run, bench, tmp_path):
    save(tmp_path / "ayr/images/test/frame 0.png", np.full((32, 48, 3), COLOURS[2], np.uint8))
    document = exports.coco_document({0: [(2, exports.outline(0, 0, 24, 16))]})
    exports.save(tmp_path / "ayr/labels/test/coco.json", document)
    with pytest.raises(InputError, match=r"75% of its pixels undrawn.*undrawn:road"):
        bench(run, data=tmp_path, city="ayr")
    assert bench(run, data=tmp_path, city="ayr", label_format="undrawn:road").rows[0].iou["car"] == 25


def test_the_datas_class_file_may_number_the_same_classes_otherwise(run, bench, tmp_path):
    save(tmp_path / "ayr/images/test/a.png", paint(scene(5), COLOURS))
    save(tmp_path / "ayr/labels/test/a.png", 30 - 10 * scene(5))
    (tmp_path / "classes.csv").write_text("id,name\n10,car\n20,sky\n30,road\n")
    assert bench(run, data=tmp_path, city="ayr").rows[0].miou == 100


def test_a_set_with_no_splits_is_scored_whole_unless_the_model_was_trained_on_it(run, bench, tmp_path):
    where = {"data": write(tmp_path / "set", range(1, 21), ""), "city": "set"}
    assert bench(run, **where).cities[0].frames == 20
    trained = train(model=run.model_file, **where, steps=1, batch=2, device="cpu", out=tmp_path / "trained")
    (coverage,) = bench(trained, **where).cities
    assert (coverage.learnt, coverage.frames) == (trained.record["frames"], 20 - coverage.learnt)
    write(tmp_path / "moved", range(1, 21))
    with pytest.raises(InputError, match="was trained on frames of moved"):
        bench(trained, data=tmp_path, city="moved")


def test_frames_whose_labels_a_run_learnt_are_left_out_under_any_name(run, bench, tmp_path):
    taught = shutil.copytree(run.folder, tmp_path / "taught")
    save(taught / "labelled/images/000000.png", resize_frame(paint(scene(5), COLOURS), Size(24, 24)))
    write(tmp_path / "ayr", [4, 5, 6])
    (coverage,) = bench(taught, data=tmp_path, city="ayr").cities
    assert (coverage.frames, coverage.learnt) == (2, 1)
    write(tmp_path / "bath", [5])
    with pytest.raises(InputError, match="seen the label of every frame"):
        bench(taught, data=tmp_path, city="bath")
