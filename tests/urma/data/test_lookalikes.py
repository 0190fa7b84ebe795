import pytest

from support.exports import CVAT_COLOURS, picture, recoded, save, truth
from urma.data.datasets import find_footage

KINDS = {
    "frame": picture,
    "overlay": lambda number: picture(number) // 2 + 60,
    "ids": truth,
    "colours": lambda number: recoded(truth(number), CVAT_COLOURS),
}
TREES = {
    "labelme2voc": {
        "JPEGImages/{}.jpg": "frame",
        "SegmentationClass/{}.png": "ids",
        "SegmentationObject/{}.png": "ids",
        "SegmentationClassVisualization/{}.jpg": "overlay",
        "SegmentationObjectVisualization/{}.jpg": "overlay",
    },
    "labelme's boxes": {"JPEGImages/{}.jpg": "frame", "AnnotationsVisualization/{}.jpg": "overlay"},
    "mapillary": {
        "images/{}.jpg": "frame",
        "v2.0/instances/{}.png": "ids",
        "v2.0/panoptic/{}.png": "colours",
    },
    "labelme's one": {"{}/img.png": "frame", "{}/label.png": "ids", "{}/label_viz.png": "overlay"},
    "coco": {"images/a/{}.jpg": "frame", "Visualization/{}.jpg": "overlay", "panoptic_a/{}.png": "colours"},
    "segnet": {"train/{}.png": "frame", "trainannot/{}.png": "ids"},
    "camvid": {"stills/{}.png": "frame", "approved/{}_L.png": "colours"},
    "supervisely": {"img/{}.jpg": "frame", "masks_machine/{}.png": "ids", "masks_human/{}.png": "overlay"},
    "urma predict": {"{}.jpg": "frame", "out/{}.png": "ids", "out/{}_overlay.png": "overlay"},
    "any folder name": {"bilder/{}.jpg": "frame", "masken/{}.png": "ids", "bilder/{}.png": "colours"},
    "colour masks": {"{}.jpg": "frame", "{}_color.png": "colours"},
    "two cameras": {"{}.png": "frame", "{}_color.png": "frame"},
    "stereo": {"left/{}.png": "frame", "right/{}.png": "frame", "left/{}_L.png": "frame"},
    "words of labels": {"day/{}.png": "frame", "to_label/{}.png": "frame", "semantic/images/{}.png": "frame"},
    "no namesakes": {"day/a{}.png": "frame", "segmentation/b{}.png": "frame"},
}


@pytest.mark.parametrize("name", TREES)
def test_frames_are_taken_and_what_was_made_from_them_is_not(tmp_path, name):
    made = {
        save(tmp_path / pattern.format(number), KINDS[kind](number)): kind
        for pattern, kind in TREES[name].items()
        for number in range(4)
    }
    assert set(find_footage(tmp_path)) == {path for path, kind in made.items() if kind == "frame"}
