from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from support import exports
from support.exports import CLASSES, CVAT_COLOURS, LABELMAP, recoded, save, truth
from urma.data.annotations import read_annotations
from urma.data.classes import IGNORE
from urma.errors import InputError

BY_LINE = {0: 2, 1: 3, 2: 1}


@pytest.fixture
def read(tmp_path):
    frames = exports.frames(tmp_path / "frames", [0])

    def read(mask, legend=LABELMAP, classes=CLASSES, name="labelmap.txt"):
        if legend:
            save(tmp_path / "export" / name, legend)
        path = save(tmp_path / "export/frame 0.png", "")
        (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(path)
        return read_annotations(path.parent, classes, frames)[0].labels()

    return read


def test_a_labelmap_reads_colours_line_numbers_and_a_renumbered_palette(read):
    colours, lines = recoded(truth(0), CVAT_COLOURS), recoded(truth(0), BY_LINE)
    for mask in colours, lines, np.dstack([lines] * 3), Image.fromarray(colours).quantize(4):
        assert np.array_equal(read(mask), truth(0))


def test_a_labelmap_with_no_colours_has_pascal_vocs(read):
    mask = recoded(truth(0), {0: (0, 128, 0), 1: (128, 128, 0), 2: (128, 0, 0), IGNORE: (224, 224, 192)})
    assert np.array_equal(read(mask, "background:::\ncar:::\nroad:::\nsky:::\n"), truth(0))


def test_a_labelmap_as_notepad_saves_it_is_the_same(read):
    typed = "\ufeff" + LABELMAP.replace(",", ", ").replace("::\n", " \r\n\r\n") + "sign: stop:9,9,9::"
    assert np.array_equal(read(recoded(truth(0), CVAT_COLOURS), typed), truth(0))


def test_a_class_file_among_the_masks_joins_them_by_name(read):
    legend = "id,name\n0,void\n1,car\n2,road\n3,sky\n"
    assert np.array_equal(read(recoded(truth(0), BY_LINE), legend, name="classes.csv"), truth(0))


@pytest.mark.parametrize(("place", "name"), [(0, "background"), (3, "Background"), (1, "__bg__")])
def test_cvats_background_is_the_models_wherever_it_stands(read, place, name):
    names = [*CLASSES.names[:place], name, *CLASSES.names[place:]]
    classes = replace(CLASSES, names=tuple(names), ids=(0, 1, 2, 3))
    assert set(read(recoded(truth(0), CVAT_COLOURS), classes=classes)[truth(0) == IGNORE]) == {place}


def test_strokes_on_black_or_on_a_transparent_layer_leave_the_rest_blank(read):
    strokes, blank = recoded(truth(0), dict(enumerate(CLASSES.colours))), truth(0) == IGNORE
    layer = np.dstack([strokes, np.full_like(truth(0), 255)])
    layer[blank] = 255, 255, 255, 0
    for mask in strokes, layer:
        assert np.array_equal(read(mask, None), truth(0))


def test_a_blurred_edge_is_ignored_but_a_small_stroke_of_an_unknown_colour_is_refused(read, caplog):
    mask = recoded(truth(0), CVAT_COLOURS)
    mask[0, :20] = 9, 20, 30
    assert (read(mask)[0, :20] == IGNORE).all() and "no class's colour" in caplog.text
    mask[:4, :4], mask[0, 4:] = (9, 20, 30), CVAT_COLOURS[1]
    with pytest.raises(
        InputError, match=r"frame 0\.png is in colours .*\(9, 20, 30\)\. Add them to .*labelmap"
    ):
        read(mask)


@pytest.mark.parametrize(
    ("legend", "message"),
    [
        (LABELMAP + "bus:255,204,51::", "cannot tell Car and bus apart"),
        (LABELMAP + "bus:256,0,0::", "line 6, is no class"),
        (LABELMAP + "bus:1,2::", "line 6, is no class"),
    ],
)
def test_a_faulty_labelmap_is_refused(read, legend, message):
    with pytest.raises(InputError, match=message):
        read(recoded(truth(0), CVAT_COLOURS), legend)


@pytest.mark.parametrize(
    ("name", "legend"),
    [
        ("obj_class_to_machine_color.json", {"car": [1] * 3, "road": [2] * 3, "sky": [3] * 3}),
        ("label_colors.txt", "0 0 0 background\n9 9 9 car\n1 2 3 road\n4 5 6 sky\n"),
        ("label_colors.txt", "9 9 9 car\r\n1 2 3 road\r\n4 5 6 sky\r\n"),
    ],
)
def test_supervisely_and_cvats_cityscapes_number_classes_by_their_legends(read, name, legend):
    lines = recoded(truth(0), BY_LINE)
    for mask in lines, np.dstack([lines] * 3):
        assert np.array_equal(read(mask, legend, name=name), truth(0))


def test_a_black_and_white_mask_is_read_through_a_legend_of_two(read):
    labels = read(255 * np.uint8(truth(0) == 2), "id,name\n0,road\n1,car\n", name="classes.csv")
    assert np.array_equal(labels, 2 * (truth(0) == 2))


def test_one_pixel_of_an_unlisted_value_is_refused(read):
    mask = recoded(truth(0), BY_LINE)
    mask[3, 3] = 4
    with pytest.raises(InputError, match=r"frame 0\.png has the values 4"):
        read(mask)
