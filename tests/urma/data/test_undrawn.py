from dataclasses import replace

import numpy as np
import pytest

from support import exports
from support.exports import CLASSES, TOOLS, coco_document, labelme_document, outline, save, truth
from urma.data.annotations import read_annotations
from urma.data.classes import IGNORE, Classes
from urma.errors import InputError

OBJECTS = Classes((*CLASSES.names, "background"), (*CLASSES.colours, (9, 9, 9)), (0, 1, 2, 3))
CAR, BACKGROUND = 2, 3
BOX = CAR, outline(0, 0, 9, 9)


@pytest.fixture
def read(tmp_path):
    frames = exports.frames(tmp_path / "frames", range(10))

    def read(document=None, classes=OBJECTS, label_format="auto"):
        if document:
            save(tmp_path / "export/frame 0.json", document)
        return [
            each.labels() for each in read_annotations(tmp_path / "export", classes, frames, label_format)
        ]

    return read


def drawn(*shapes):
    return labelme_document(
        [dict(zip(("label", "shape_type", "points"), one, strict=True)) for one in shapes]
    )


@pytest.mark.parametrize("write", TOOLS)
def test_what_any_tool_leaves_undrawn_is_background_unless_the_user_says_otherwise(read, tmp_path, write):
    write(tmp_path / "export", [1], False)
    assert np.array_equal(read(), [truth(1).clip(max=BACKGROUND)])
    assert np.array_equal(read(label_format="undrawn:void"), [truth(1)])
    assert np.array_equal(read(label_format="undrawn:Car"), [truth(1).clip(max=CAR)])


def test_an_image_with_nothing_drawn_is_a_label(read):
    assert (read(coco_document({0: [BOX], 1: []}))[1] == BACKGROUND).all()
    assert (read(drawn())[0] == BACKGROUND).all()


def test_an_export_of_mostly_untouched_frames_is_asked_about(read):
    document = coco_document({number: [BOX] * (number == 0) for number in range(10)})
    with pytest.raises(InputError, match=r"90% of its frames undrawn.*undrawn:background"):
        read(document)
    assert len(read(document, label_format="undrawn:background")) == 10


def test_rounds_that_each_list_every_frame_add_up(read, tmp_path):
    save(tmp_path / "export/second.json", coco_document({0: [], 1: [BOX]}))
    assert [labels[0, 0] for labels in read(coco_document({0: [BOX], 1: []}))] == [CAR, CAR]


def test_a_box_with_no_outline_is_not_background(read):
    document = coco_document({0: [BOX, (CAR, [])]})
    document["annotations"][1]["bbox"] = [5, 5, 9, 9]
    assert read(document)[0].diagonal()[[6, 12, 20]].tolist() == [CAR, IGNORE, BACKGROUND]


def test_strokes_on_the_background_show_that_the_rest_is_unlabelled_and_a_hole_does_not(read):
    car = "car", "rectangle", [[0, 0], [12, 12]]
    assert read(drawn(car, ("background", "rectangle", [[30, 4], [33, 8]])))[0][-1, -1] == IGNORE
    assert read(drawn(car, ("_background_", "rectangle", [[4, 4], [8, 8]])))[0][-1, -1] == BACKGROUND


def test_lines_alone_are_asked_about(read):
    with pytest.raises(InputError, match=r"lines and points.*undrawn:background.*undrawn:void"):
        read(drawn(("car", "line", [[0, 0], [12, 12]])))


def test_of_two_classes_the_one_that_is_never_drawn_is_the_background(read):
    two = replace(CLASSES, names=("car", "street"), ids=(0, 1))
    assert read(drawn(("car", "rectangle", [[0, 0], [3, 3]])), two)[0][-1, -1] == 1
