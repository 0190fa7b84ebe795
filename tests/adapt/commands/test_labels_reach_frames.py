"""Which labels a run takes, and of which frames. Every camera here names its files 000.png and on."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from safetensors.torch import load_file, save_file

from support import tiny
from urma.adapt import adapt, distil, pick, train
from urma.adapt.compute.devices import Compute
from urma.adapt.data import merging
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.labelled import Example, Labelled, kept_examples
from urma.benchmarks import bench
from urma.data.annotations import read_annotations
from urma.data.annotations.archives import unpacked
from urma.data.classes import IGNORE, load_classes
from urma.data.images import read_frame, write_image
from urma.errors import InputError

FAST = {"steps": 2, "device": "cpu", "reference": "none", "decoders": 0, "batch_norm": "set", "bn_amount": 0}
FRONT, REAR = 0, 1


def scene(camera, number):
    return tiny.scene(np.random.default_rng([camera, number]))


def frames(folder, camera, numbers=range(8)):
    for number in numbers:
        write_image(folder / f"{number:03}.png", scene(camera, number)[0])
    return folder


def masks(folder, camera, numbers, change=lambda labels: labels):
    for number in numbers:
        write_image(folder / f"{number:03}.png", change(scene(camera, number)[1]))
    return folder


def strokes(labels, row=4):
    drawn = np.full_like(labels, IGNORE)
    drawn[row] = labels[row]
    return drawn


def numbers_of(picked):
    return [int(image.stem[-3:]) for image in picked.images]


def taught(run):
    return {each.name: each for each in kept_examples(run.label_folder)}


def assert_taught(run, camera, numbers):
    found = {(each.frame.tobytes(), each.labels.tobytes()) for each in taught(run).values()}
    assert found == {tuple(each.tobytes() for each in scene(camera, number)) for number in numbers}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    home = tmp_path_factory.mktemp("cameras")
    model = tiny.write_model(home / "tiny")
    return adapt(model, images=frames(home / "front", FRONT), **FAST, out=home / "first")


@pytest.fixture
def first(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "first")


@pytest.fixture
def go_on(first, tmp_path):
    return lambda model=first, out="next", **options: adapt(model, **FAST | options, out=tmp_path / out)


@pytest.fixture
def away(tmp_path):
    """Neither in nor beside any folder of picks."""
    return tmp_path / "downloads/today"


@pytest.mark.parametrize("is_gone", [False, True])
def test_masks_of_picked_frames_reach_those_and_not_their_namesakes(first, go_on, tmp_path, away, is_gone):
    numbers = numbers_of(pick(first, images=frames(tmp_path / "rear", REAR), count=4, out=tmp_path / "picks"))
    if is_gone:
        shutil.rmtree(tmp_path / "picks")
    assert_taught(go_on(labels=masks(away, REAR, numbers)), REAR, numbers)
    assert_taught(go_on(labels=masks(away, FRONT, numbers), out="front"), FRONT, numbers)


def test_strokes_that_could_be_of_either_camera_are_refused_until_they_lie_with_one(
    first, go_on, tmp_path, away
):
    numbers = numbers_of(pick(first, images=frames(tmp_path / "rear", REAR), count=3, out=tmp_path / "picks"))
    with pytest.raises(InputError, match=r"could be the label of .*front.*picks"):
        go_on(labels=masks(away, REAR, numbers, strokes))
    found = taught(go_on(labels=shutil.move(away, tmp_path / "picks")))
    assert all(np.array_equal(found[f"{each:03}.png"].frame, scene(REAR, each)[0]) for each in numbers)


@pytest.mark.parametrize("option", ["labels", "validation"])
def test_masks_that_do_not_fit_the_frames_of_their_names_are_refused(go_on, away, option):
    with pytest.raises(InputError, match="do not fit the frames of their names"):
        go_on(**{option: masks(away, REAR, range(6))})


def test_the_picture_that_comes_with_a_label_wins_over_a_namesake_that_resembles_it(go_on, away):
    frame, labels = scene(FRONT, 0)
    frame[:8, :8], labels[:8, :8] = (190, 50, 40), 2
    write_image(away / "images/000.png", frame)
    write_image(away / "labels/000.png", labels)
    assert np.array_equal(taught(go_on(labels=away))["000.png"].frame, frame)


def test_clips_with_the_same_names_are_kept_apart(go_on, tmp_path, away):
    for camera in FRONT, REAR:
        frames(tmp_path / f"clips/clip{camera}", camera, range(4))
        masks(away / f"clip{camera}", camera, range(2))
    done = go_on(images=tmp_path / "clips", labels=away)
    assert done.record["labelled_frames"] == [f"clip{one}/00{two}.png" for one in "01" for two in "01"]


def test_a_namesake_of_a_labelled_frame_still_gets_pseudo_labels():
    store = FrameStore.of((scene(camera, 0)[0] for camera in (FRONT, REAR)), Compute(torch.device("cpu")))
    store = FrameStore(store.rows, store.size, names=["000.png"] * 2)
    assert Labelled([Example("000.png", *scene(REAR, 0))]).others(store, [0, 1]) == [0]


def test_a_test_frame_is_found_among_the_many_of_one_file(go_on, city, away):
    images = [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b.png"}]
    shapes = [
        {"id": at, "image_id": at, "category_id": 1, "segmentation": [[0, 0, 30, 0, 30, 30]]} for at in (1, 2)
    ]
    frames(away, REAR, [0]).joinpath("000.png").rename(away / "b.png")
    shutil.copy(city["data"] / "tinytown/images/test/000.png", away / "a.png")
    export = {"images": images, "annotations": shapes, "categories": [{"id": 1, "name": "car"}]}
    (away / "coco.json").write_text(json.dumps(export))
    with pytest.raises(InputError, match="test split"):
        go_on(**city, labels=away)


def as_zip(drafts, found, away):
    away.mkdir(parents=True)
    return shutil.copy(drafts, away / "corrected.zip")


def as_folder(drafts, found, away):
    return shutil.copytree(unpacked(drafts) / "SegmentationClass", away)


def as_class_values(drafts, found, away):
    for each in found:
        write_image(away / each.frame.name, each.labels())
    return away


def renamed_with_pictures(drafts, found, away):
    for at, each in enumerate(found):
        write_image(away / f"images/shot{at}.png", read_frame(each.frame))
        write_image(away / f"labels/shot{at}.png", each.labels())
    return away


def as_polygons(drafts, found, away):
    """A box around each row's run of one class, half a pixel off."""
    away.mkdir(parents=True)
    for each in found:
        shapes = [
            {"label": each.classes.names[row[run[0]]], "shape_type": "rectangle",
             "points": [[int(run[0]) + 0.6, top], [int(run[-1]) + 1.6, top + 1]]}
            for top, row in enumerate(each.labels())
            for run in np.split(np.arange(len(row)), np.flatnonzero(np.diff(row)) + 1)
        ]  # fmt: skip
        document = {"shapes": shapes, "imagePath": each.frame.name, "imageWidth": 64, "imageHeight": 48}
        (away / f"{each.frame.stem}.json").write_text(json.dumps(document))
    return away


@pytest.fixture
def drafted(first, tmp_path):
    picked = pick(first, count=3, out=tmp_path / "picks")
    return picked.drafts, read_annotations(picked.drafts, load_classes(first / "model/classes.csv"), [])


@pytest.mark.parametrize("saved", [as_zip, as_folder, as_class_values, renamed_with_pictures, as_polygons])
def test_drafts_are_no_labels_in_any_form(go_on, drafted, tmp_path, away, saved):
    labels = saved(*drafted, away)
    shutil.rmtree(tmp_path / "picks")
    for option in "labels", "validation":
        with pytest.raises(InputError, match="only the model's own drafts"):
            go_on(**{option: labels})


def test_drafts_are_known_with_no_record_and_are_not_scored(model_file, first, drafted, away):
    with pytest.raises(InputError, match="own drafts"):
        adapt(
            model_file, images=drafted[0].parent / "images", labels=as_zip(*drafted, away), out=away / "run"
        )
    with pytest.raises(InputError, match="own drafts"):
        bench(first, data=renamed_with_pictures(*drafted, away / "set"), city="set")


def test_only_the_corrected_drafts_are_learnt(go_on, drafted, away, caplog):
    path = min(as_folder(*drafted, away).iterdir())
    with Image.open(path) as image:
        (text := PngInfo()).add_text(*next(iter(image.text.items())))
        image.paste((0, 0, 142), (0, 0, 3, 3))
        image.save(path, pnginfo=text)  # as an editor does that keeps the text
    assert go_on(labels=away).record["labelled_frames"] == [path.name]
    assert "Left out 2 of the model's own drafts" in caplog.text


def test_true_masks_that_a_perfect_model_also_drafts_are_learnt(model_file, go_on, tmp_path, away):
    weights = load_file(path := model_file.with_name("tiny.safetensors"))
    save_file(weights | {key: 10**6 * weights[key] for key in ("head.weight", "head.bias")}, path)
    sure = go_on(model_file, "sure", images=frames(tmp_path / "front", FRONT), lr=0)
    drafts = pick(sure, count=3, out=tmp_path / "picks").drafts
    found = read_annotations(drafts, load_classes(model_file.with_name("classes.csv")), [])
    assert len(go_on(sure, labels=as_class_values(drafts, found, away)).record["labelled_frames"]) == 3
    with zipfile.ZipFile(drafts) as archive:
        archive.extractall(tmp_path / "unpacked")
    with pytest.raises(InputError, match="own drafts"):
        go_on(sure, "again", labels=tmp_path / "unpacked")


def test_labels_and_the_mask_outlast_a_folder_that_grows_shrinks_and_moves(go_on, model_file, tmp_path):
    write_image(bonnet := tmp_path / "bonnet.png", np.uint8(255 * (np.indices((48, 64))[0] > 42)))
    front = frames(tmp_path / "front", FRONT)
    one = go_on(images=front, labels=masks(tmp_path / "early", FRONT, range(3)), ignore=bonnet, out="one")
    frames(front, FRONT, [8])
    two = go_on(one, "two", labels=masks(tmp_path / "late", FRONT, [3, 8]))
    for gone in one, tmp_path / "early", tmp_path / "late", front:
        shutil.rmtree(gone)
    three = go_on(two, "three", images=frames(tmp_path / "moved", FRONT, [7, 9, 10]))
    student = distil(three, student=model_file, steps=2, reference="none", out=tmp_path / "student")
    for run in two, three, student:
        assert run.record["labelled_frames"] == ["000.png", "001.png", "002.png", "003.png", "008.png"]
        assert run.ignore_mask.read_bytes() == two.ignore_mask.read_bytes()
    assert two.record["verdict"]["measured"]["frames"] == ["003.png", "008.png"]
    assert three.record["verdict"]["estimate"] and student.record["verdict"]["estimate"]


def test_an_earlier_cameras_labels_are_kept_beside_their_namesakes(go_on, tmp_path):
    one = go_on(labels=masks(tmp_path / "early", FRONT, [0, 1]), out="one")
    two = go_on(one, images=frames(tmp_path / "rear", REAR), labels=masks(tmp_path / "late", REAR, [0]))
    assert {name: each.learnt for name, each in taught(two).items()} == {
        "000.png": False, "000.png (2)": True, "001.png": True,
    }  # fmt: skip


def test_a_later_mask_replaces_an_earlier_one_and_strokes_are_drawn_over_it(go_on, tmp_path):
    early = masks(tmp_path / "early", FRONT, range(3))
    late = masks(tmp_path / "late", FRONT, [0], lambda labels: labels % 2)
    masks(masks(late, FRONT, [3]), FRONT, [1], lambda labels: strokes(np.full_like(labels, 2)))
    expected = [scene(FRONT, number)[1] for number in range(4)]
    expected[0] %= 2
    expected[1][4] = 2
    for run in go_on(labels=[early, late]), go_on(go_on(labels=early, out="one"), "two", labels=late):
        found = sorted(kept_examples(run.label_folder), key=lambda each: each.name)
        assert np.array_equal([each.labels for each in found], expected)


def test_a_fixed_cameras_like_frames_each_keep_their_label_and_are_held_out_together():
    frame, labels = scene(FRONT, 0)
    merged = merging.Merged(FrameStore.of([frame], Compute(torch.device("cpu"))), None)
    merged.add([Example("a.png", frame, labels), Example("c.png", *scene(FRONT, 1))])
    merged.add([Example("b.png", frame ^ 1, labels)])
    assert [[each.name for each in one] for one in Labelled(merged.examples).held_out_copies()] == [
        ["a.png", "b.png"], ["c.png"],
    ]  # fmt: skip


def test_the_limit_holds_for_all_the_labels_together(go_on, tmp_path, monkeypatch):
    early, late = masks(tmp_path / "early", FRONT, [0, 1]), masks(tmp_path / "late", FRONT, [2, 3])
    monkeypatch.setattr(merging, "MOST_FRAMES", 3)
    for model, labels in (tmp_path / "first", [early, late]), (go_on(labels=early, out="one"), late):
        with pytest.raises(InputError, match="Over 3 frames"):
            go_on(model, labels=labels)


def test_masks_of_0_and_255_teach_a_model_of_two_classes(model_file, go_on, tmp_path, away):
    weights = load_file(path := model_file.with_name("tiny.safetensors"))
    save_file(weights | {key: weights[key][::2].clone() for key in ("head.weight", "head.bias")}, path)
    model_file.with_name("tiny_net.py").write_text(tiny.CODE.replace("classes=3", "classes=2"))
    model_file.with_name("classes.csv").write_text("id,name\n0,background\n1,car\n")
    labels = masks(away, FRONT, range(3), lambda labels: np.uint8(255 * (labels == 2)))
    done = go_on(model_file, images=frames(tmp_path / "front", FRONT), labels=labels)
    assert np.array_equal(taught(done)["000.png"].labels, scene(FRONT, 0)[1] == 2)


def test_learnt_frames_neither_validate_nor_measure(go_on, model_file, city, tmp_path, away):
    one = go_on(labels=masks(away, FRONT, range(3)), out="one")
    with pytest.raises(InputError, match="has learnt the label of every frame"):
        go_on(one, validation=away)
    trained = train(model=model_file, **city, steps=1, device="cpu", out=tmp_path / "trained")
    verdict = go_on(trained, **city, labels=city["data"] / "tinytown/labels/train").record["verdict"]
    assert "No gain is measured" in verdict["text"]


def test_labels_outlast_a_run_whose_method_uses_none(go_on, tmp_path, away):
    one = go_on(labels=masks(away, FRONT, range(3)), out="one")
    between = adapt(one, method="bn", judge="none", out=tmp_path / "between")
    shutil.rmtree(one)
    assert_taught(go_on(between), FRONT, range(3))
