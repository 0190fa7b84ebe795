"""Every layout through train, adapt and bench, and scoring through a mapping."""

import json
import shutil
from functools import partial

import numpy as np
import pytest

from support import exports, tiny
from support.layouts import TREES, save, scene, write_tree
from urma import InputError, benchmarks, cli
from urma.adapt import adapt, train
from urma.adapt.models.model import load_model
from urma.benchmarks import measure
from urma.data.classes import load_classes
from urma.metrics.scores import class_iou, confusion

bench = partial(benchmarks.bench, memory=False, device="cpu")
QUICK = {"method": "urma", "steps": 1, "device": "cpu"}


@pytest.fixture(autouse=True)
def few_timed_calls(monkeypatch):
    monkeypatch.setattr(measure, "MAX_CALLS", 2)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("model"))


def run_all(model, folder, name):
    write_tree(folder / "data" / name, name)
    where = {"data": folder / "data", "city": name}
    source = train(model=model, **where, steps=1, batch=2, device="cpu", out=folder / "source")
    run = adapt(source, **where, **QUICK, out=folder / "run")
    if not TREES[name].scoring:  # its two frames were both learnt
        with pytest.raises(InputError, match="has no splits, and the model was trained on it"):
            bench(run, city=name)
        return run, None
    return run, bench(run, city=name)


@pytest.fixture(scope="module")
def plain(model, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measure, "MAX_CALLS", 2)
        found = run_all(model, folder := tmp_path_factory.mktemp("plain"), "plain")
    shutil.rmtree(folder / "source")  # other tests score the two scenes that it was trained on
    return found


@pytest.fixture(scope="module")
def matrix(plain):
    """The source model's, on the two scenes."""
    segment = load_model(plain[0], "source").segment
    return sum(confusion(truth, segment(frame, plain[0].size), 3) for frame, truth in map(scene, range(2)))


@pytest.mark.parametrize("name", sorted(TREES.keys() - {"plain"}))
def test_every_layout_trains_adapts_and_scores_as_the_plain_one(model, plain, matrix, tmp_path, name):
    run, report = run_all(model, tmp_path, name)
    assert run.adapted_weights.read_bytes() == plain[0].adapted_weights.read_bytes()
    if report is None:
        return
    assert list(report.row(name, "source").iou.values()) == class_iou(matrix)
    assert (report.cities[0].frames, report.cities[0].unpaired) == (2, ())


@pytest.mark.parametrize("write", [exports.cvat, exports.coco_runs])
def test_a_tools_zip_serves_train_validation_and_bench(model, plain, tmp_path, write):
    write(tmp_path / "town", [0, 2], True)
    archive, segment = exports.zipped(tmp_path / "town"), load_model(plain[0], "source").segment
    wanted = sum(confusion(exports.truth(n), segment(exports.picture(n), plain[0].size), 3) for n in (0, 2))
    (mapping := tmp_path / "mapping.csv").write_text(
        "model,labels\n" + "void,unused" * (write != exports.cvat)
    )
    for more in {}, {"mapping": mapping}:
        report = bench(plain[0], data=tmp_path, city="town", reports=tmp_path / "reports", **more)
        by_name = {name.lower(): iou for name, iou in report.row("town", "source").iou.items()}
        assert by_name == dict(zip(exports.CLASSES.names, class_iou(wanted), strict=True))
    source = train(model=model, data=archive, city="town", steps=1, batch=2, device="cpu", out=tmp_path / "a")
    run = adapt(
        source, data=plain[0].record["data"], city="plain", validation=archive, **QUICK, out=tmp_path / "b"
    )
    assert (source.record["frames"], run.record["verdict"]["basis"]) == (2, "validation")


def test_a_cityscapes_training_town_gets_speed_alone_and_names_the_scored_towns(plain, tmp_path, caplog):
    write_tree(tmp_path, "cityscapes")
    report = bench(plain[0], data=tmp_path, city=["aachen", "lindau"], reports=tmp_path / "reports")
    assert [coverage.frames for coverage in report.cities] == [0, 2]
    assert "aachen has no val labels" in caplog.text
    assert "one of lindau" in caplog.text


def test_the_labels_of_any_scored_split_are_refused_as_validation(model, tmp_path):
    _, val = write_tree(tmp_path / "cs", "cityscapes")
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/images").symlink_to(val[0].parent)
    (tmp_path / "linked/labels").symlink_to(tmp_path / "cs/gtFine/val/lindau")
    with pytest.raises(InputError, match="holds test labels"):
        adapt(model, images=val[0].parent, validation=tmp_path / "linked", **QUICK, out=tmp_path / "run")


def test_labels_of_other_classes_are_scored_through_a_mapping(plain, matrix, tmp_path, capsys):
    for number in range(2):
        frame, truth = scene(number)
        theirs = np.array([10, 30, 10, 99], np.uint8)[truth.clip(0, 3)]
        theirs[:, 16:][theirs[:, 16:] == 30] = 40
        save(tmp_path / f"ayr/images/test/{number}.png", frame)
        save(tmp_path / f"ayr/labels/test/{number}.png", theirs)
    (tmp_path / "classes.csv").write_text("id,name\n10,ground\n30,clear\n40,cloud\n99,logo\n")
    (tmp_path / "map.csv").write_text(
        "model,labels\nroad,ground\ncar,ground\nsky,clear\nsky,cloud\nvoid,logo\n"
    )
    line = [
        "bench",
        plain[0].folder,
        "--data",
        tmp_path,
        "--city",
        "ayr",
        "--no-memory",
        "--reports",
        tmp_path,
    ]
    assert cli.main(list(map(str, line))) == 1
    assert "--label-classes and --mapping" in capsys.readouterr().err
    assert cli.main(list(map(str, [*line, "--mapping", tmp_path / "map.csv"]))) == 0
    assert "ground scores the model's road and car against the labels' ground." in capsys.readouterr().out
    report = json.loads((tmp_path / "ayr/report.json").read_text())
    ground = matrix[np.ix_([0, 2], [0, 2])].sum()
    expected = {"ground": 100 * ground / (matrix.sum() - matrix[1, 1]), "sky": class_iou(matrix)[1]}
    assert report["rows"][0]["iou"] == pytest.approx(expected)
    assert report["cities"][0]["mapping"]["sky"] == {"model": ["sky"], "labels": ["clear", "cloud"]}


def test_a_published_set_brings_its_own_classes_to_a_mapping(plain, matrix, tmp_path):
    write_tree(tmp_path / "Rome", "Rome")
    where = {"data": tmp_path, "city": "rome", "mapping": tmp_path / "map.csv", "reports": tmp_path}
    (tmp_path / "map.csv").write_text("model,labels\ncar,bus\n")
    with pytest.raises(InputError, match="no counterpart for the labels' sidewalk, building, traffic light"):
        bench(plain[0], **where)
    rest = set(load_classes("cross-city-13").names) - {"road", "sky", "car", "bus"}
    (tmp_path / "map.csv").write_text("model,labels\ncar,bus\n" + "".join(f"void,{name}\n" for name in rest))
    assert list(bench(plain[0], **where).rows[0].iou.values()) == class_iou(matrix)


def test_masks_of_0_and_255_are_refused_for_a_model_with_more_classes(plain, tmp_path):
    frame, truth = scene(3)
    save(tmp_path / "ayr/images/test/a.png", frame)
    save(tmp_path / "ayr/labels/test/a.png", (truth == 2).astype(np.uint8) * 255)
    with pytest.raises(InputError, match="only 0 and 255"):
        bench(plain[0], data=tmp_path, city="ayr", reports=tmp_path)
