import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from support.layouts import CLASSES, TREES, save, scene, write_tree
from urma import InputError, UsageError
from urma.data import cityscapes
from urma.data.classes import load_classes
from urma.data.datasets import find_cities, find_city, find_footage
from urma.data.folders import all_footage


@pytest.fixture
def classes(tmp_path):
    (tmp_path / "classes.csv").write_text(CLASSES)
    return load_classes(tmp_path / "classes.csv")


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return [root / name for name in names]


@pytest.mark.parametrize("name", TREES)
def test_every_layout_gives_the_same_frames_and_labels(tmp_path, classes, name):
    train, test = write_tree(tmp_path / name, name)
    for data in tmp_path, tmp_path / name:
        city = find_city(data, name.upper())
        assert (city.footage(), city.frames("test")) == (train, test)
    for split, frames in ("train", train), ("test", test):
        pairs, unpaired = city.labelled(split)
        assert ([pair.image for pair in pairs], unpaired) == (frames, [])
        for number, pair in enumerate(pairs):
            np.testing.assert_array_equal(pair.read(classes)[1].labels, scene(number)[1], strict=True)


@pytest.mark.parametrize("name", TREES)
def test_any_layout_as_a_folder_of_frames_gives_no_label_reference_or_test_frame(tmp_path, name):
    train, test = write_tree(tmp_path, name)
    assert (find_footage(tmp_path), set(all_footage(tmp_path))) == (train, {*train, *test})
    assert find_footage(test[0].parent) == test


def test_test_frames_are_left_out_only_where_they_are_a_split(tmp_path):
    drives = touch(tmp_path / "drives", "test1/a.png", "test2/a.png")
    assert find_footage(tmp_path / "drives") == drives
    frames = touch(tmp_path / "voc", "JPEGImages/a.png", "JPEGImages/b.png", "ImageSets/Segmentation/val.txt")
    frames[2].write_text("b\n")
    assert find_footage(tmp_path / "voc") == frames[:1]
    touch(tmp_path / "town", "images/test/a.png")
    with pytest.raises(InputError, match="holds only test frames"):
        find_footage(tmp_path / "town")


def test_a_set_with_no_splits_holds_out_the_same_frames_as_it_grows(tmp_path):
    def held_out(count):
        touch(tmp_path / "set", *(f"{kind}/{n}.png" for kind in ("images", "labels") for n in range(count)))
        train, test = ({*find_city(tmp_path, "set").labelled(split).pairs} for split in ("train", "test"))
        return {int(pair.image.stem) for pair in test - train}

    few, many = held_out(30), held_out(100)
    assert few == many & {*range(30)} and 10 < len(many) < 30


@pytest.mark.parametrize("name", sorted(TREES.keys() - {"plain", "flat", "Rome", "gta5"}))
def test_a_data_set_goes_by_its_own_name_whatever_its_folders(tmp_path, name):
    train, _ = write_tree(tmp_path / "download", name)
    assert find_city(tmp_path, name.replace("-", "_")).footage() == train


def test_labels_beside_their_frames_are_not_frames(tmp_path):
    frames = touch(tmp_path, "a.jpg", "b_leftImg8bit.png", "old_city.jpg")
    touch(tmp_path, "a_mask.png", "a_eval.png", "b_gtFine_color.png", "Masks/a.png")
    assert find_footage(tmp_path) == frames


@pytest.mark.parametrize("folder", ["labels", "labels/test", "x"])
def test_a_folder_of_labels_is_refused_as_frames(tmp_path, folder):
    touch(tmp_path, "labels/test/a.png", "x/a_gtFine_labelIds.png")
    with pytest.raises(InputError, match="holds only labels"):
        find_footage(tmp_path / folder)


def test_cityscapes_towns_are_cities_and_its_test_labels_are_never_paired(tmp_path, caplog):
    train, val = write_tree(tmp_path, "cityscapes")
    berlin = touch(
        tmp_path, "leftImg8bit/test/berlin/b_leftImg8bit.png", "gtFine/test/berlin/b_gtFine_labelIds.png"
    )
    assert [city.name for city in find_cities(tmp_path)] == [tmp_path.name, "aachen", "berlin", "lindau"]
    assert find_city(tmp_path, "cityscapes").frames("test") == val
    assert [pair.image for pair in find_city(tmp_path, "Lindau").labelled("test").pairs] == val
    assert (find_city(tmp_path, "aachen").footage(), find_city(tmp_path, "berlin").footage()) == (
        train,
        berlin[:1],
    )
    assert not caplog.text
    with pytest.raises(InputError, match="only in the split that is scored"):
        find_city(tmp_path, "lindau").footage()
    with pytest.raises(InputError, match=r"lindau has no train images\. These have: aachen"):
        find_city(tmp_path, "lindau").labelled("train")
    with pytest.raises(InputError, match=r"berlin has no val images\. These have: lindau"):
        find_city(tmp_path, "berlin").labelled("test")


def test_foggy_frames_beside_clear_ones_have_their_own_names_and_share_the_labels(tmp_path):
    _, clear = write_tree(tmp_path / "cs", "cityscapes")
    _, dense = write_tree(tmp_path / "cs", "foggy-cityscapes")
    thin = [shutil.copy(path, path.with_name(path.name.replace("0.02", "0.005"))) for path in dense]
    expected = {
        "cityscapes": clear,
        "lindau": clear,
        "foggy-lindau": dense + thin,
        "foggy-cityscapes": dense + thin,
        "foggy-cityscapes-0.02": dense,
    }
    for name, frames in expected.items():
        city = find_city(tmp_path, name)
        pairs, unpaired = city.labelled("test")
        assert ({pair.image for pair in pairs}, unpaired) == (set(frames), [])
        assert find_city(tmp_path, city.name) == city  # as a run remembers it


def test_a_condition_of_two_data_sets_must_be_told_apart(tmp_path):
    frames = {name: write_tree(tmp_path / name, name)[0] for name in ("acdc", "dark-zurich")}
    assert find_city(tmp_path / "acdc", "night").footage() == frames["acdc"]
    assert find_city(tmp_path, "dark-zurich-night").footage() == frames["dark-zurich"]
    with pytest.raises(UsageError, match="could be acdc-night and dark-zurich-night"):
        find_city(tmp_path, "night")


def test_archives_that_were_unpacked_into_folders_of_their_own_are_one_data_set(tmp_path):
    write_tree(tmp_path, "cityscapes")
    for name in "leftImg8bit", "gtFine":
        shutil.move(tmp_path / name, tmp_path / f"{name}_trainvaltest" / name)
    assert len(find_city(tmp_path, "lindau").labelled("test").pairs) == 2


def test_a_cityscapes_label_with_no_frame_is_listed_once(tmp_path):
    _, val = write_tree(tmp_path, "cityscapes")
    val[0].unlink()
    [alone] = find_city(tmp_path, "cityscapes").labelled("test").unpaired
    assert alone.name == "lindau_000_gtFine_labelIds.png"


def test_gta5_in_a_folder_of_any_name_is_known_by_its_palette(tmp_path, classes):
    write_tree(tmp_path / "game", "gta5")
    palette = np.zeros((256, 3), np.uint8)
    for value, colour in cityscapes.CLASSES.values():
        palette[value] = colour
    pair = find_city(tmp_path, "game").labelled("train").pairs[0]
    with pytest.raises(InputError, match="--label-format cityscapes-ids"):
        pair.read(classes)
    with Image.open(pair.label) as stored:
        image = stored.resize((64, 33))
    image.putpalette(palette.tobytes())
    save(pair.label, image)
    labels = pair.read(classes)[1].labels
    assert (labels.shape, labels[[0, 0, 20, 30], [0, 30, 12, 0]].tolist()) == ((33, 64), [255, 1, 2, 0])


def test_a_given_label_format_wins_over_the_layouts_with_a_warning(tmp_path, caplog):
    write_tree(tmp_path, "bdd100k")
    assert find_city(tmp_path, "bdd100k").labelled("test", "class-ids").pairs[0].label_format == "class-ids"
    assert "say cityscapes-train-ids" in caplog.text


def test_splits_of_other_names_are_never_taken_for_a_set_with_none(tmp_path):
    touch(
        tmp_path / "ayr", *(f"{k}/{s}/a.png" for k in ("images", "labels") for s in ("training", "testing"))
    )
    with pytest.raises(InputError, match="train does not exist"):
        find_city(tmp_path, "ayr").labelled("train")


def test_accents_match_however_a_file_system_composed_them(tmp_path):
    apart = unicodedata.normalize("NFD", "Zürich")
    touch(tmp_path / apart, f"images/test/{apart}.jpg", "labels/test/Zürich.png")
    pairs, unpaired = find_city(tmp_path, "zürich").labelled("test")
    assert (len(pairs), unpaired) == (1, [])
