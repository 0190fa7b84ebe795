import os

import numpy as np
import pytest

from urma import InputError, UsageError
from urma.data.classes import load_classes
from urma.data.datasets import CROSS_CITY_URL, Pair, find_city, find_frames
from urma.data.images import write_image


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return [root / name for name in names]


def test_frames_are_found_in_any_case_and_depth_without_litter(tmp_path):
    frames = touch(tmp_path, "a.JPG", "day 1/x.png", "día 2/x.png", "東京.webp")
    touch(tmp_path, "._a.JPG", ".DS_Store", "Thumbs.db", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.png")
    assert find_frames(tmp_path) == frames


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "elsewhere/a.png", "frames/b.png")
    (tmp_path / "frames/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "frames/loop").symlink_to(tmp_path / "frames")
    assert find_frames(tmp_path / "frames") == [tmp_path / "frames/b.png", tmp_path / "frames/more/a.png"]


def test_a_folder_that_cannot_be_listed_is_named(tmp_path, monkeypatch, caplog):
    def scandir(path, real=os.scandir):  # chmod would not stop root
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    frames = touch(tmp_path, "a.png", "locked/b.png")
    monkeypatch.setattr(os, "scandir", scandir)
    assert find_frames(tmp_path) == frames[:1]
    assert "locked" in caplog.text


def test_missing_and_empty_folders_are_told_apart(tmp_path):
    with pytest.raises(InputError, match="has no images"):
        find_frames(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        find_frames(tmp_path / "absent")


def test_a_city_matches_in_any_case_and_may_be_the_data_folder(tmp_path):
    frames = touch(tmp_path, "Rome/Images/Train/a.jpg")
    assert find_city(tmp_path, "rome").frames("train") == frames
    assert find_city(tmp_path / "Rome", "ROME").frames("train") == frames


def test_a_linked_city_given_as_the_data_folder_keeps_the_links_name(tmp_path):
    touch(tmp_path, "download-17/images/train/a.jpg")
    (tmp_path / "rome").symlink_to(tmp_path / "download-17")
    assert find_city(tmp_path / "rome", "rome").name == "rome"


def test_an_unknown_city_lists_those_found_and_where_cross_city_is(tmp_path):
    touch(tmp_path, "ayr/images/test/a.png", "bath/images/test/a.png", "notes/a.txt")
    with pytest.raises(InputError, match=f"Cities found: ayr and bath.*{CROSS_CITY_URL}"):
        find_city(tmp_path, "rome")


def test_a_test_split_is_enough_for_scoring(tmp_path):
    image, label = touch(tmp_path, "ayr/images/test/a.b.jpg", "ayr/labels/test/a.b.png")
    city = find_city(tmp_path, "ayr")
    assert city.labelled("test") == ([Pair(image, label, "auto")], [])
    with pytest.raises(InputError, match="train does not exist"):
        city.frames("train")
    with pytest.raises(UsageError, match="Unknown label format"):
        city.labelled("test", "ids")


def test_cross_city_pairs_by_eval_and_passes_over_its_pictures(tmp_path):
    images = touch(tmp_path / "Rome/Images/Test", "pano_1_0.jpg", "pano_2_0.png")
    labels = touch(tmp_path / "Rome/Labels/Test", "pano_1_0_eval.png", "pano_2_0_eval.png")
    touch(tmp_path / "Rome/Labels/Test", "pano_1_0_city.png", "pano_1_0_bgr.png", "pano_2_0_visual.jpg")
    pairs = [Pair(image, label, "cityscapes-ids") for image, label in zip(images, labels, strict=True)]
    assert find_city(tmp_path, "rome").labelled("test") == (pairs, [])


def test_files_with_no_partner_are_named_and_counted(tmp_path, caplog):
    touch(tmp_path / "ayr", "images/test/x/a.png", "labels/test/x/a.png")
    alone = touch(tmp_path / "ayr", "images/test/y/a.png", "labels/test/old_city.png")
    assert find_city(tmp_path, "ayr").labelled("test").unpaired == alone
    assert "Left out 2" in caplog.text


@pytest.mark.parametrize(
    ("images", "message"), [(["b.png"], "No image in .* has a label"), (["a.png", "a.jpg"], "same stem")]
)
def test_files_that_cannot_be_paired_are_refused(tmp_path, images, message):
    touch(tmp_path / "ayr", "labels/test/a.png", *(f"images/test/{name}" for name in images))
    with pytest.raises(InputError, match=message):
        find_city(tmp_path, "ayr").labelled("test")


def test_a_label_may_differ_in_size_but_not_in_shape(tmp_path):
    pair, classes = Pair(tmp_path / "frame.png", tmp_path / "label.png", "auto"), load_classes("synthia-16")
    write_image(pair.image, np.zeros((10, 20, 3), np.uint8))
    write_image(pair.label, np.zeros((20, 40), np.uint8))
    assert pair.read(classes)[1].labels.shape == (20, 40)
    write_image(pair.label, np.zeros((20, 20), np.uint8))
    with pytest.raises(InputError, match=r"label\.png is 20x20, but .*frame\.png is 20x10"):
        pair.read(classes)
