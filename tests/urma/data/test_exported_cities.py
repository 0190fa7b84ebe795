import numpy as np
import pytest

from support import exports
from support.exports import CLASSES, TOOLS, save, truth
from urma.data.datasets import find_cities, find_city
from urma.errors import InputError
from urma.inspection import inspect


def labels(city, split):
    return [pair.read(CLASSES)[1].labels for pair in city.labelled(split).pairs]


@pytest.mark.parametrize("write", TOOLS)
@pytest.mark.parametrize("packed", [False, True])
def test_an_export_with_its_images_is_a_city(tmp_path, write, packed):
    write(folder := tmp_path / "town", [0, 2], True)
    for data in tmp_path, exports.zipped(folder) if packed else folder:
        city = find_city(data, "Town")
        assert len(city.footage()) == 2 and not city.split_name("test")
        assert np.array_equal(labels(city, "test"), [truth(0), truth(2)])
        (facts,) = inspect(data=data, city="town").cities
        found = facts.splits[0].labels
        assert (facts.problems, found.count, found.shares["sky"]) == ([], 2, 100 * 10 / 32)


@pytest.mark.parametrize("write", [exports.plain, exports.labelme_folders, *TOOLS])
@pytest.mark.parametrize("place", ["test", "test.zip", "test/job.zip"])
def test_an_export_may_stand_for_a_splits_labels(tmp_path, write, place):
    frames = exports.frames(tmp_path / "town/images/test", range(3))
    write(folder := tmp_path / "town/labels" / place.removesuffix(".zip"), [0, 2], False)
    if place.endswith(".zip"):
        exports.zipped(folder)
    city = find_city(tmp_path, "town")
    assert city.labelled("test").unpaired == [frames[1]]
    assert np.array_equal(labels(city, "test"), [truth(0), truth(2)])


def test_masks_outrank_the_json_that_lies_beside_them(tmp_path):
    exports.frames(tmp_path / "town/images/test", [0])
    exports.labelme(tmp_path / "town/labels/test", [0], False)
    mask = save(tmp_path / "town/labels/test/frame 0.png", truth(1))
    assert [pair.label for pair in find_city(tmp_path, "town").labelled("test").pairs] == [mask]


@pytest.mark.parametrize("place", ["labels/test", "labels", ""])
def test_a_class_file_in_a_city_spells_its_masks(tmp_path, place):
    exports.frames(tmp_path / "town/images/test", [0])
    save(tmp_path / "town" / place / "classes.csv", "id,name\n0,void\n1,car\n2,road\n3,sky\n")
    save(tmp_path / "town/labels/test/frame 0.png", exports.recoded(truth(0), {0: 2, 1: 3, 2: 1}))
    assert np.array_equal(labels(find_city(tmp_path, "town"), "test"), [truth(0)])


def test_roboflows_project_name_is_no_class(tmp_path):
    document = exports.coco_document({0: [(2, exports.outline(0, 0, 9, 9))]})
    document["categories"] = [
        {"id": 0, "name": "my-streets", "supercategory": "none"},
        {"id": 7, "name": "car", "supercategory": "my-streets"},
    ]
    exports.frames(tmp_path / "town", [0])
    save(tmp_path / "town/_annotations.coco.json", document)
    assert list(inspect(data=tmp_path, city="town").cities[0].splits[0].labels.shares) == ["car"]


def roboflow(folder):
    for number, split in enumerate(("train", "test", "valid")):
        exports.roboflow(folder / split, [number], True)


def coco(folder):
    for number, split in enumerate(("Train", "Validation")):
        exports.coco(folder, [number], True, split)


def voc(folder):
    exports.cvat(folder, [0, 1], True)
    for number, split in enumerate(("train", "val")):
        save(folder / f"ImageSets/Segmentation/{split}.txt", f"frame {number}\r\n")


@pytest.mark.parametrize("write", [roboflow, coco, voc])
def test_the_tools_splits_are_kept_apart(tmp_path, write):
    write(tmp_path / "town")
    for data in tmp_path, tmp_path / "town":
        (city,) = find_cities(data)
        assert np.array_equal([labels(city, "train"), labels(city, "test")], [[truth(0)], [truth(1)]])
        assert len(city.footage()) == 1 and city.footage() != city.frames("test")


def test_an_export_with_only_a_training_split_is_scored_whole(tmp_path, caplog):
    caplog.set_level("INFO")
    exports.roboflow(tmp_path / "town/train", [1], True)
    city = find_city(exports.zipped(tmp_path / "town"), "town")
    assert not city.split_name("test") and np.array_equal(labels(city, "test"), [truth(1)])
    assert "frames: train/frame-1_png.rf.5e1f1_mask.png" in caplog.text  # and no temporary path


def test_an_export_with_no_images_says_how_to_give_them(tmp_path):
    exports.cvat(tmp_path / "town", [0], False)
    with pytest.raises(InputError, match="Export it with its images"):
        find_city(tmp_path, "town").labelled("test")


def test_faulty_labels_do_not_keep_a_city_from_being_adapted_to(tmp_path):
    frames = exports.frames(tmp_path / "town/images", [0, 1])
    save(tmp_path / "town/images/frame 0.json", '{"shapes": [')
    city = find_city(tmp_path, "town")
    assert city.footage() == frames
    with pytest.raises(InputError, match="not valid JSON"):
        city.labelled("test")
