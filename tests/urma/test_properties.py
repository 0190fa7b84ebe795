"""Seeded properties of label decoding and of resizing there and back."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from support.layouts import save, save_deep
from urma import InputError
from urma.data.classes import Classes, load_classes
from urma.data.images import Size, resize_frame, resize_labels
from urma.data.labels import paint, read_labels
from urma.metrics.scores import confusion

sides = st.integers(1, 24)
shapes = st.tuples(sides, sides)
byte = st.integers(0, 255)
# From the data sets' own tables, in the order of Cityscapes' train ids. SYNTHIA lacks three.
PUBLISHED = {
    "cityscapes-ids": [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33],
    "cityscapes-train-ids": list(range(19)),
    "synthia-ids": [3, 4, 2, 21, 5, 7, 15, 9, 6, None, 1, 10, 17, 8, None, 19, None, 12, 11],
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "label.png"


@st.composite
def labelled(draw, last_id):
    """Any classes with one void row, a label's indices, and the ids that spell it."""
    ids = draw(st.lists(st.integers(0, last_id), min_size=4, max_size=12, unique=True))
    tints = st.tuples(byte, byte, byte).filter(lambda colour: len(set(colour)) > 1)
    colours = draw(st.lists(tints, min_size=len(ids) - 1, max_size=len(ids) - 1, unique=True))
    names = tuple(f"class {value}" for value in ids[:-1])
    classes = Classes(names, tuple(colours), tuple(ids[:-1]), (ids[-1],), ((0, 0, 0),))
    places = draw(arrays(np.uint8, shapes, elements=st.integers(0, len(names))))
    return classes, np.where(places == len(names), np.uint8(255), places), np.array(ids)[places]


@given(labelled(255), st.sampled_from(["L", "LA", "P", "RGB", "RGBA"]))
def test_ids_and_colours_decode_to_the_indices_that_they_were_made_from(path, example, mode):
    classes, truth, ids = example
    pixels = paint(truth, classes.colours) if mode.startswith("RGB") else ids.astype(np.uint8)
    labels, stray = read_labels(save(path, Image.fromarray(pixels).convert(mode)), classes)
    assert (labels.tolist(), stray) == (truth.tolist(), 0)


@given(labelled(65535))
def test_so_do_16_bit_ids(path, example):
    classes, truth, ids = example
    assert read_labels(save(path, ids.astype(np.uint16)), classes).labels.tolist() == truth.tolist()


@given(labelled(254), st.integers(0, 254))
def test_one_pixel_of_an_unknown_id_is_never_passed_over(path, example, value):
    classes, _, ids = example
    ids[-1, -1] = next(n % 255 for n in range(value, 999) if n % 255 not in classes.ids + classes.ignored_ids)
    with pytest.raises(InputError, match=f"has the values {ids[-1, -1]},"):
        read_labels(save(path, ids.astype(np.uint8)), classes)


@pytest.mark.parametrize("label_format", PUBLISHED)
@given(st.sampled_from(["cityscapes-19", "synthia-16", "cross-city-13"]), st.data())
def test_published_ids_reach_the_class_of_their_name(path, label_format, class_set, data):
    classes, table = load_classes(class_set), PUBLISHED[label_format]
    ids = data.draw(arrays(np.uint8, shapes, elements=st.integers(0, max(filter(None, table)))))
    if label_format == "synthia-ids":
        instances = data.draw(arrays(np.uint16, ids.shape))
        save_deep(path, np.stack([ids, instances, 0 * ids], -1))
    else:
        save(path, ids)
    names = dict(zip(table, load_classes("cityscapes-19").names, strict=True))
    expected = [classes.names.index(names[n]) if names.get(n) in classes.names else 255 for n in ids.flat]
    assert read_labels(path, classes, label_format).labels.ravel().tolist() == expected


@given(arrays(np.uint8, shapes), st.integers(0, 60), st.integers(0, 60))
def test_labels_survive_growing_and_shrinking_back(labels, wider, taller):
    size = Size.of(labels)
    grown = resize_labels(labels, Size(size.width + wider, size.height + taller))
    assert set(grown.flat) == set(labels.flat)
    np.testing.assert_array_equal(resize_labels(grown, size), labels, strict=True)


@given(st.integers(2, 200), st.integers(2, 200), st.data())
def test_shrinking_and_growing_back_moves_an_edge_by_half_a_coarse_pixel_at_most(width, coarse, data):
    edge = data.draw(st.integers(0, width))
    labels = (np.arange(width) >= edge).astype(np.uint8)[None]
    back = resize_labels(resize_labels(labels, Size(coarse, 1)), Size(width, 1))
    assert (np.diff(back.astype(int)) >= 0).all()
    assert abs(int((back == 0).sum()) - edge) <= width / coarse / 2 + 1


@given(shapes, shapes, st.tuples(byte, byte, byte), st.sampled_from(["bilinear", "bicubic"]))
def test_a_plain_frame_keeps_its_colour_there_and_back(shape, other, colour, resize):
    frame = np.full((*shape, 3), colour, np.uint8)
    there = resize_frame(frame, Size(*other), resize)
    assert Size.of(there) == other
    np.testing.assert_array_equal(resize_frame(there, Size.of(frame), resize), frame, strict=True)


@given(
    arrays(np.uint8, shapes, elements=st.sampled_from([0, 1, 2, 255])),
    arrays(np.uint8, shapes, elements=st.integers(0, 2)),
)
def test_the_confusion_matrix_counts_each_labelled_pixel_once_whatever_the_predictions_size(truth, said):
    assert confusion(truth, said, 3).sum(1).tolist() == [(truth == index).sum() for index in range(3)]
