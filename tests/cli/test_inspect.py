import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import tiny
from support.layouts import CLASSES, TREES, save, scene, write_tree
from support.videos import corner_frame, write_clip
from urma.data import spot_checks


@pytest.fixture
def found(urma):
    def run(line):
        result = urma(f"inspect {line} --json")
        assert result.status == 0, result.err
        return json.loads(result.out)["cities"]

    return run


@pytest.fixture
def town(cwd):
    write_tree(cwd / "data/ayr", "plain")
    (cwd / "data/classes.csv").write_text(CLASSES)
    return cwd / "data/ayr"


@pytest.mark.parametrize("name", TREES)
def test_every_layout_shows_its_counts_sizes_and_class_shares(found, urma, cwd, name):
    write_tree(cwd / name, name)
    (cwd / "classes.csv").write_text(CLASSES)
    [city] = found("--data .")
    assert (city["name"], city["problems"]) == (name, [])
    scoring = TREES[name].scoring
    assert [split["name"] for split in city["splits"]] == (["train", scoring] if scoring else ["all"])
    for split in city["splits"]:
        assert (split["frames"]["count"], split["frames"]["sizes"]) == (2, {"32x16": 2})
        shares = {name: share * 5.12 for name, share in split["labels"]["shares"].items() if share}
        assert shares == pytest.approx({"road": 260, "sky": 184, "car": 60})  # of 512 pixels
    assert "50.78%" in urma("inspect --data .").out


def test_with_no_classes_the_values_are_shown(found, town):
    (town.parent / "classes.csv").unlink()
    labels = found("--data data")[0]["splits"][0]["labels"]
    assert (labels["classes"], list(labels["shares"]), labels["forms"]) == (
        None,
        ["0", "1", "2", "3"],
        {"grey": 2},
    )


def test_each_problem_is_named_and_none_hides_another(found, town):
    frame, truth = scene(0)
    save(town / "images/test/lonely.png", frame)
    save(town / "labels/test/lindau_000.png", truth[:, :16])
    save(town / "labels/test/lindau_001.png", np.full_like(truth, 26))
    (town / "labels/train/aachen_000.png").unlink()
    save(town / "labels/train/aachen_000.jpg", truth)
    (town / "images/train/aachen_001.png").write_bytes(b"")
    (town / "images/train/phone.HEIC").touch()
    text = "\n".join(found("--data data")[0]["problems"])
    for cause in "lonely.png", "is 16x16, but", "values 26", "lossy", "aachen_001.png is empty", "1 .heic":
        assert cause in text


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "bmp"])
def test_a_file_cut_short_is_found_among_many_though_few_are_decoded(found, cwd, monkeypatch, suffix):
    monkeypatch.setattr(spot_checks, "MOST", 4)
    monkeypatch.setattr(spot_checks, "HEADERS", 10)
    first = save(
        cwd / f"frames/000.{suffix}", np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8)
    )
    for number in range(1, 200):
        os.link(first, first.with_stem(f"{number:03}"))
    first.with_stem("101a").write_bytes(first.read_bytes()[:-200])
    frames = found("--images frames")[0]["splits"][0]["frames"]
    assert (frames["count"], frames["decoded"], frames["broken"]) == (201, 5, [f"frames/101a.{suffix}"])
    assert found("--images frames --every-file")[0]["splits"][0]["frames"]["decoded"] == 201


def test_a_video_shows_how_many_frames_it_gives(found, urma, cwd):
    write_clip(cwd / "clips/a.mp4", [corner_frame()] * 30)
    [video] = found("--images clips --video-rate 2")[0]["splits"][0]["videos"]
    assert (video["size"], video["rate"], video["taken"]) == ("48x32", 10, 6)
    assert "about 3 frames" in urma("inspect --images clips/a.mp4").out


def test_data_is_inspected_without_torch(town):
    code = "import sys; from urma.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    assert b"ayr" in subprocess.check_output([sys.executable, "-c", code, "inspect", "--data", "data"])


def test_a_model_is_described(urma, cwd):
    from support import tiny

    tiny.write_model(cwd)
    assert json.loads(urma("inspect --model model.toml --json").out)["classes"] == ["road", "sky", "car"]
    assert "3: road, sky, car" in urma("inspect --model model.toml").out


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "one of --data"),
        ("--data data --model m.toml", 2, "one of --data"),
        ("--data data --label-format cityscape-ids", 2, "Did you mean 'cityscapes-ids'"),
        ("--data data --city rio", 1, "Cities found: ayr"),
        ("--data data/ayr/images/train", 1, "pass --images"),
        ("--images absent", 1, "does not exist"),
    ],
)
def test_a_bad_request_gets_one_message(urma, town, line, status, message):
    result = urma(f"inspect {line}")
    assert (result.status, message in result.error) == (status, True)


@pytest.mark.parametrize(
    ("line", "names"), [("", ["ayr"]), ("--data data", ["ayr", "bath"]), ("--images data/bath", ["bath"])]
)
def test_the_defaults_file_gives_one_thing_to_inspect(found, town, line, names):
    write_tree(town.parent / "bath", "plain")
    Path("urma.toml").write_text('model = "m.toml"\ndata = "data"\ncity = "ayr"\n')
    assert [city["name"] for city in found(line)] == names


def test_strict_makes_a_problem_the_exit_status(urma):
    model = tiny.write_model(Path("tiny"))
    frames = tiny.write_city(Path("data"), "town") / "images" / "train"
    lines = f"inspect --model {model}", f"inspect --images {frames} --json"
    assert [urma(f"{line} --strict").status for line in lines] == [0, 0]
    model.write_text(tiny.MODEL.replace("scale = 255", "scale = 1"))
    (frames / "000.png").write_text("no image")
    assert [urma(line).status for line in lines] == [0, 0]
    for line in lines:
        result = urma(f"{line} --strict")
        assert result.status == 1
        assert "Found 1 problem" in result.error
    assert json.loads(result.out)["cities"][0]["problems"]
