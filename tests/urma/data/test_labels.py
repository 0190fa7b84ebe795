import numpy as np
import pytest
from PIL import Image

from support.layouts import save, save_deep
from urma import InputError
from urma.data.classes import Classes, load_classes
from urma.data.labels import paint, read_labels
from urma.data.pairs import pair_up

CLASSES = Classes(
    ("lane", "tree", "van"), ((200, 0, 0), (0, 200, 0), (0, 0, 200)), (0, 1, 2), (9,), ((0, 0, 0),)
)
TWO = ("lane", "paint"), ((0, 0, 0), (255, 255, 255))
TRUTH = np.tile(np.array([0, 1, 2, 255, 2], np.uint8), (20, 2))


def palette(labels):
    image = Image.fromarray(labels)
    image.putpalette([0, 0, 200] * 256)  # reading by colour would give van everywhere
    return image


@pytest.fixture
def read(tmp_path):
    def read(image, classes=CLASSES, label_format="auto", name="label.png"):
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(tmp_path / name)
        return read_labels(tmp_path / name, classes, label_format)

    return read


FORMS = {
    "grey": Image.fromarray(TRUTH),
    "grey and alpha": Image.fromarray(TRUTH).convert("LA"),
    "16 bits": Image.fromarray(TRUTH.astype(np.uint16)),
    "palette": palette(TRUTH),
    "indices in RGB": Image.fromarray(TRUTH).convert("RGB"),
    "RGB": Image.fromarray(paint(TRUTH, CLASSES.colours)),
    "RGBA": Image.fromarray(paint(TRUTH, CLASSES.colours)).convert("RGBA"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_label_gives_the_same_indices(read, form):
    labels, stray = read(FORMS[form])
    assert (labels.dtype, labels.tolist(), stray) == (np.uint8, TRUTH.tolist(), 0)


def test_sparse_ids_become_output_indices_and_void_is_ignored(read):
    classes = Classes(CLASSES.names, CLASSES.colours, (3, 40, 1000), (0,))
    assert read(np.array([[1000, 3, 0, 40]], np.uint16), classes).labels.tolist() == [[2, 0, 255, 1]]


def test_a_few_stray_colours_are_ignored_and_counted(read):
    picture = paint(TRUTH, CLASSES.colours)
    picture[0, :2] = (100, 100, 0)
    labels, stray = read(picture)
    assert (labels[0, :3].tolist(), stray) == ([255, 255, 2], 2)


def test_many_stray_colours_are_named(read):
    picture = paint(TRUTH, CLASSES.colours)
    picture[:5] = (100, 90, 0)
    with pytest.raises(InputError, match=r"25.0% of .*label\.png.*\(100, 90, 0\)"):
        read(picture)


def test_jpeg_labels_are_refused(read):
    with pytest.raises(InputError, match="lossy labels cannot be scored"):
        read(TRUTH, name="label.jpg")


def test_a_colour_that_is_slightly_off_is_its_class(read):
    picture = paint(TRUTH, CLASSES.colours)
    picture[TRUTH == 2] = 1, 0, 202
    assert read(picture).labels.tolist() == TRUTH.tolist()


@pytest.mark.parametrize("where", [np.s_[3:7, 3:7], np.s_[:, 9]], ids=["patch", "line"])
def test_a_small_class_of_an_unknown_colour_is_named(read, where):
    picture = np.full((64, 64, 3), CLASSES.colours[0], np.uint8)
    picture[where] = 0, 0, 190
    with pytest.raises(InputError, match=r"\(0, 0, 190\)"):
        read(picture)


def test_with_two_classes_white_is_the_second_unless_the_class_file_ignores_it(read):
    mask, two = np.array([[0, 255]], np.uint8), Classes(TWO[0], CLASSES.colours[:2], (0, 1))
    for image in mask, mask > 0, 257 * mask.astype(np.uint16), np.dstack([mask] * 3):
        assert read(image, two).labels.tolist() == [[0, 1]]
    assert read(mask[:, 1:], two).labels.tolist() == [[1]]
    assert read(np.uint8([[0, 1, 90, 200, 255]]), two).labels.tolist() == [[0, 0, 0, 1, 1]]
    assert read(np.uint8([[0, 1, 255]]), two).labels.tolist() == [[0, 1, 255]]
    assert read(mask, Classes(*TWO, (0, 255))).labels.tolist() == [[0, 1]]
    assert read(mask, Classes(*TWO, (0, 1), (255,))).labels.tolist() == [[0, 255]]
    with pytest.raises(InputError, match="only 0 and 255, but there are 3 classes"):
        read(mask)


@pytest.mark.parametrize("classes", [CLASSES, Classes(*TWO, (0, 1))])
def test_255_stays_ignored_where_the_other_labels_use_it_so(tmp_path, classes):
    for name, values in ("a", [0, 255]), ("b", [1, 255]):
        for kind in "images", "labels":
            save(tmp_path / kind / f"{name}.png", np.uint8([values]))
    first, _ = pair_up(tmp_path / "images", tmp_path / "labels").pairs
    assert first.read(classes)[1].labels.tolist() == [[0, 255]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cityscapes-19", [255, 0, 3, 9, 10, 13, 18]),
        ("synthia-16", [255, 0, 3, 255, 9, 12, 15]),
        ("cross-city-13", [255, 0, 255, 255, 6, 9, 12]),
    ],
)
def test_cityscapes_ids_map_to_each_built_in_set(read, name, expected):
    ids = np.array([[0, 7, 12, 22, 23, 26, 33]], np.uint8)
    assert read(ids, load_classes(name), "cityscapes-ids").labels.tolist() == [expected]


def test_cityscapes_colours_outside_the_set_are_ignored_and_not_stray(read):
    labels, stray = read(np.array([[(0, 0, 142), (0, 0, 70)]], np.uint8), load_classes("cross-city-13"))
    assert (labels.tolist(), stray) == ([[9, 255]], 0)


def test_label_ids_where_train_ids_are_expected_name_the_flag(read):
    with pytest.raises(InputError, match=r"values 21, 23 and 26.*13 classes.*--label-format cityscapes-ids"):
        read(np.array([[7, 21, 23, 26]], np.uint8), load_classes("cross-city-13"))


def test_values_past_the_last_class_are_listed(read):
    with pytest.raises(InputError, match=r"values 3 and 77.*class file"):
        read(np.array([[0, 3, 77]], np.uint8))


def test_cityscapes_ids_need_cityscapes_classes(read):
    with pytest.raises(InputError, match="not all Cityscapes"):
        read(TRUTH, label_format="cityscapes-ids")


@pytest.mark.parametrize("channels", [3, 4])
def test_ids_in_16_bit_rgb_are_never_read_as_zeros(tmp_path, channels):
    pixels = np.array([[(1, 900, 0, 65535), (2, 7, 0, 65535)]])
    path = save_deep(tmp_path / "label.png", pixels[..., :channels])
    assert read_labels(path, CLASSES, "class-ids").labels.tolist() == [[1, 2]]
    assert read_labels(path, load_classes("cityscapes-19"), "synthia-ids").labels.tolist() == [[10, 2]]
    with pytest.raises(InputError, match=r"16-bit RGB.*--label-format synthia-ids"):
        read_labels(path, CLASSES)


@pytest.mark.parametrize(("form", "scale"), [("RGB", 257), ("RGB", 256), ("indices in RGB", 1)])
def test_colours_and_grey_indices_in_16_bit_rgb_give_the_same_indices(tmp_path, form, scale):
    path = save_deep(tmp_path / "label.png", np.array(FORMS[form], np.uint16) * scale)
    assert read_labels(path, CLASSES).labels.tolist() == TRUTH.tolist()


@pytest.mark.parametrize(
    ("name", "lossy", "exact"),
    [("a.webp", {}, {"lossless": True}), ("a.tiff", {"compression": "jpeg"}, {"compression": "tiff_lzw"})],
)
def test_formats_that_may_be_lossy_are_read_only_when_they_are_not(tmp_path, name, lossy, exact):
    FORMS["RGB"].save(tmp_path / name, **exact)
    assert read_labels(tmp_path / name, CLASSES).labels.tolist() == TRUTH.tolist()
    FORMS["RGB"].save(tmp_path / name, **lossy)
    with pytest.raises(InputError, match="lossy labels cannot be scored"):
        read_labels(tmp_path / name, CLASSES)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_whole_numbers_in_a_wide_tiff_are_ids(read, dtype):
    assert read(TRUTH.astype(dtype), name="label.tiff").labels.tolist() == TRUTH.tolist()
    with pytest.raises(InputError, match="the values -1"):
        read(np.array([[0, -1]], dtype), name="label.tiff")


def test_a_stray_grey_in_a_label_of_one_grey_class_is_a_stray_pixel(read):
    picture = np.full((10, 10, 3), 70, np.uint8)
    picture[0, 0] = 35
    labels, stray = read(picture, load_classes("cityscapes-19"))
    assert (labels[0, :2].tolist(), stray) == ([255, 2], 1)


def test_label_ids_are_not_taken_for_train_ids(read):
    with pytest.raises(InputError, match=r"values 26, but cityscapes-train-ids end.*cityscapes-ids"):
        read(np.array([[7, 26]], np.uint8), load_classes("cityscapes-19"), "cityscapes-train-ids")


def test_train_ids_past_a_smaller_sets_last_class_name_their_format(read):
    with pytest.raises(InputError, match=r"values 13 and 18.*cityscapes-train-ids if road is 0"):
        read(np.array([[0, 13, 18]], np.uint8), load_classes("cross-city-13"))
