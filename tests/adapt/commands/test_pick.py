import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from support import tiny
from support.videos import write_clip
from urma.adapt import adapt, pick
from urma.adapt.compute.devices import Compute
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.model import load_model
from urma.adapt.picks.cvat import writing_drafts
from urma.cli import main
from urma.data.annotations import read_annotations
from urma.data.classes import Classes
from urma.data.images import read_frame, write_image
from urma.data.labels import paint
from urma.errors import InputError, UsageError
from urma.runs.locks import holding

FRAMES, WITH_CAR = 16, 9


def street(number):
    """Each has its own shadows, and one alone has a car."""
    rng = np.random.default_rng(number)
    frame = np.full((48, 64, 3), (90, 90, 95), float)
    frame[: rng.integers(14, 24)] = 140, 180, 235
    if number == WITH_CAR:
        frame[26:42, 20:42] = 190, 50, 40
    shadows = np.kron(rng.uniform(-20, 20, (6, 8)), np.ones((8, 8)))
    return (frame + shadows[..., None]).astype(np.uint8)


def write_streets(folder, numbers):
    for number in numbers:
        write_image(folder / f"street {number}.v2.png", street(number))
    return folder


def names(picked):
    return {image.name for image in picked.images}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("picking")
    write_streets(home / "data/town/images/train", range(FRAMES))
    write_streets(home / "data/town/images/test", range(50, 53))
    options = {"steps": 1, "reference": "none", "device": "cpu", "out": home / "run"}
    return adapt(tiny.write_model(home / "tiny"), data=home / "data", city="town", **options)


@pytest.fixture
def own(run):
    return Path(run.record["data"], "town/images/train")


def test_the_command_hands_over_frames_drafts_and_a_sheet(run, own, cwd, capsys):
    assert main(["pick", str(run.folder), "--count", "3", "--out", "picks"]) == 0
    assert "picks/drafts-1.zip" in capsys.readouterr().out
    images, model = sorted(Path("picks/images").iterdir()), load_model(run)
    predictor = Predictor(model, Compute(torch.device("cpu")))
    assert len(images) == 3
    assert read_frame(Path("picks/sheet-1.jpg")).shape[1] > 800
    with zipfile.ZipFile("picks/drafts-1.zip") as drafts:
        listed = drafts.read("ImageSets/Segmentation/default.txt").decode().splitlines()
        assert sorted(listed) == [image.stem for image in images]
        assert drafts.read("labelmap.txt").decode().splitlines()[:2] == [
            "background:0,0,0::",
            "road:128,64,128::",
        ]
        for image in images:
            assert image.read_bytes() == (own / image.name).read_bytes()
            assert image.read_bytes() == drafts.read(f"JPEGImages/{image.name}")
            mask = Image.open(io.BytesIO(drafts.read(f"SegmentationClass/{image.stem}.png")))
            assert np.array_equal(
                mask, paint(predictor.segment(read_frame(image), run.size), model.classes.colours)
            )


def test_the_frame_with_the_rare_class_is_picked_from_pseudo_labels_or_the_models_own(
    run, tmp_path, monkeypatch
):
    calls, logits = [], Predictor.logits
    monkeypatch.setattr(Predictor, "logits", lambda *given: calls.append(1) or logits(*given))
    assert names(pick(run, count=1, out=tmp_path / "own")) == {f"street {WITH_CAR}.v2.png"}
    assert len(calls) == 1
    others = write_streets(tmp_path / "others", range(8, 8 + FRAMES))  # as many, in another order
    assert names(pick(run, count=1, out=tmp_path / "new", images=others)) == {f"street {WITH_CAR}.v2.png"}


def test_a_run_with_few_pseudo_labels_still_looks_at_every_frame(run, tmp_path):
    short = shutil.copytree(run, tmp_path / "short")
    for path in sorted(short.glob("pseudo-labels/*.png"))[4:]:
        path.unlink()
    assert names(pick(short, count=1, out=tmp_path / "picks")) == {f"street {WITH_CAR}.v2.png"}


def test_picking_again_adds_other_frames_until_none_is_left(run, tmp_path, caplog):
    first = pick(run, count=3, out=tmp_path)
    drafts = first.drafts.read_bytes()
    first.images[0].unlink()
    second = pick(run, count=100, out=tmp_path)
    assert len(second.images) == FRAMES - 3
    assert f"Picked only {FRAMES - 3}" in caplog.text
    assert not names(first) & names(second)
    assert first.drafts.read_bytes() == drafts != second.drafts.read_bytes()
    with pytest.raises(InputError, match="No frame of town is left"):
        pick(run, count=1, out=tmp_path)


def test_labelled_frames_and_their_copies_are_passed_over(run, tmp_path):
    frames = write_streets(tmp_path / "frames", range(3))
    write_image(frames / "again.png", street(1) + 1)
    write_image(tmp_path / "masks/street 1.v2.png", np.zeros((48, 64), np.uint8))
    picked = pick(run, count=4, out=tmp_path / "picks", images=frames, labels=tmp_path / "masks")
    assert names(picked) == {"street 0.v2.png", "street 2.v2.png"}


def test_frames_whose_labels_the_run_learnt_from_are_passed_over(run, own, tmp_path):
    first = pick(run, count=3, out=tmp_path / "first")
    options = {"steps": 2, "reference": "none", "device": "cpu", "out": tmp_path / "taught"}
    for image in first.images:
        write_image(tmp_path / "masks" / image.name, np.zeros((48, 64), np.uint8))
    taught = adapt(run, images=own, labels=tmp_path / "masks", size="96x48", **options)
    rest = pick(taught, count=100, out=tmp_path / "second")
    assert names(rest) == {path.name for path in own.iterdir()} - names(first)


def test_a_labelled_frame_is_told_from_its_namesake(run, tmp_path):
    grain = np.random.default_rng(0).integers(0, 4, (48, 64, 3), np.uint8)
    for number, time in enumerate(("day", "night")):
        write_image(tmp_path / "frames" / time / "0.png", np.minimum(street(number), 250) + grain)
    write_image(tmp_path / "masks/day/0.png", np.zeros((48, 64), np.uint8))
    picked = pick(run, count=2, out=tmp_path / "picks", images=tmp_path / "frames", labels=tmp_path / "masks")
    assert names(picked) == {"night-0.png"}


def test_drafts_read_back_as_they_were_whatever_the_classes_names_and_colours(tmp_path):
    classes = Classes(("#2 lane", "sign:stop", "Straße", "=1+1"), ((0, 0, 0), *[(9, 9, 9)] * 3), (0, 1, 2, 3))
    labels = np.arange(48 * 64).reshape(48, 64).astype(np.uint8) % 4
    write_image(image := tmp_path / "street 1.v2.png", street(1))
    with writing_drafts(tmp_path / "drafts.zip", classes) as add:
        add(image, labels)
    (found,) = read_annotations(tmp_path / "drafts.zip", classes, [image])
    assert found.known == image and np.array_equal(found.labels(), labels)


def test_a_stored_folder_is_added_to(run, tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "stored/picks-1", tmp_path, dirs_exist_ok=True)
    picked = pick(run, count=1, out=tmp_path)
    assert picked.drafts.name == "drafts-2.zip"
    assert names(picked) != {f"street {WITH_CAR}.v2.png"}


def test_test_frames_are_never_picked(run, own, tmp_path):
    picked = pick(run, count=100, out=tmp_path / "all", images=own.parent)
    assert names(picked) == {path.name for path in own.iterdir()}
    with pytest.raises(InputError, match="holds test frames"):
        pick(run, count=1, out=tmp_path / "none", images=own.parent / "test")


def test_a_video_gives_one_frame_of_each_stop(run, tmp_path):
    stops = [1] * 6 + [2] * 2 + [3] * 4
    clip = write_clip(tmp_path / "drive.mp4", [street(number) for number in stops], rate=1)
    picked = pick(run, count=5, out=tmp_path / "picks", images=clip)
    [record] = json.loads((tmp_path / "picks/picks.json").read_text())["rounds"]
    seconds = [frame["milliseconds"] // 1000 for frame in record["frames"]]
    assert [stops[second] for second in seconds] == [1, 2, 3]
    for image, second in zip(picked.images, seconds, strict=True):
        assert image.name == f"drive-{1000 * second:08}ms.png"
        assert np.array_equal(read_frame(image), street(stops[second]))
    with pytest.raises(InputError, match="No frame"):
        pick(run, count=1, out=tmp_path / "picks", images=clip)


def test_names_that_clash_are_kept_apart_and_a_broken_frame_is_passed_over(run, tmp_path, caplog):
    grain = np.random.default_rng(0).integers(0, 4, (48, 64, 3), np.uint8)  # or they are as flat as masks
    for number, name in enumerate(["a/0.png", "b/0.png", "b/0.jpg", "b/1.png"]):
        write_image(tmp_path / "frames" / name, np.minimum(street(number), 250) + grain)
    (tmp_path / "frames/broken.png").write_text("no image")
    picked = pick(run, count=4, out=tmp_path / "picks", images=tmp_path / "frames")
    assert names(picked) == {"a-0.png", "b-0.jpg", "b-0-1.png", "1.png"}
    assert "broken.png" in caplog.text


@pytest.mark.parametrize("count", [0, -1, 501])
def test_a_count_out_of_range_is_refused(run, tmp_path, count):
    with pytest.raises(UsageError, match="from 1 to 500"):
        pick(run, count=count, out=tmp_path / "picks")
    assert not (tmp_path / "picks").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "mine", "did not write it"),
        ("picks.json", '{"format": 1, "rounds": [3]}', "damaged"),
        ("picks.json", '{"format": 2}', "Upgrade urma"),
    ],
)
def test_a_folder_that_is_not_picks_own_is_left_alone(run, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        pick(run, count=1, out=tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: content}


def test_two_calls_cannot_fill_one_folder(run, tmp_path):
    with holding(tmp_path), pytest.raises(InputError, match="Another command"):
        pick(run, count=1, out=tmp_path)


def test_what_is_handed_over_names_no_position_and_no_path(run, tmp_path):
    tags, out = Image.Exif(), shutil.copytree(Path(__file__).parents[2] / "stored/picks-1", tmp_path / "out")
    tags[0x8825] = {1: "N", 2: (10.0, 20.0, 30.0)}
    Image.fromarray(street(0)).save(tmp_path / "phone.jpg", exif=tags)
    picked = pick(run, count=1, out=out, images=tmp_path / "phone.jpg")
    with zipfile.ZipFile(picked.drafts) as drafts:
        assert drafts.read("JPEGImages/phone.jpg") == picked.images[0].read_bytes()
    assert b"Exif" not in picked.images[0].read_bytes()
    assert "/" not in (out / "picks.json").read_text()


def test_another_cameras_frames_are_picked_beside_their_namesakes(run, tmp_path):
    first = pick(run, count=100, out=tmp_path / "picks")
    kept = [image.read_bytes() for image in first.images[1:]]
    first.images[0].unlink()
    for number, image in enumerate(first.images[:2]):
        write_image(tmp_path / "rear" / image.name, street(70 + number))
    second = pick(run, count=2, out=tmp_path / "picks", images=tmp_path / "rear")
    assert names(second) == {f"rear-{image.name}" for image in first.images[:2]}
    assert [image.read_bytes() for image in first.images[1:]] == kept


def test_many_frames_get_several_sheets_and_none_is_taken_for_a_label(run, tmp_path):
    frames = write_streets(tmp_path / "frames", range(26))
    assert len(pick(run, count=26, out=tmp_path / "picks", images=frames).images) == 26
    assert {path.name for path in tmp_path.glob("picks/*.jpg")} == {"sheet-1.jpg", "sheet-1-2.jpg"}
    with pytest.raises(InputError, match="only the model's own drafts"):
        read_annotations(tmp_path / "picks", load_model(run).classes, [])
