import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from urma.metrics.scores import class_iou, confusion, mean_iou

pixels = st.lists(
    st.tuples(st.sampled_from([0, 1, 2, 254, 255]), st.sampled_from([0, 1, 2, 254])), min_size=1, max_size=40
)


def matrix_of(pairs, classes=255):
    truth, predicted = np.array(pairs, np.uint8).T
    return confusion(truth[None], predicted[None], classes)


def test_scores_worked_out_on_paper():
    matrix = matrix_of([(0, 0), (0, 0), (0, 1), (1, 1), (1, 2), (255, 3)], classes=4)
    assert matrix.tolist() == [[2, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]]
    assert class_iou(matrix) == pytest.approx([200 / 3, 100 / 3, 0, None])
    assert mean_iou(matrix) == pytest.approx(100 / 3)


def test_predictions_are_scored_at_the_labels_size():
    truth = np.array([[0, 0, 0, 1]] * 2, np.uint8)
    assert confusion(truth, np.array([[0, 1]], np.uint8), 2).tolist() == [[4, 2], [0, 2]]


@given(pixels)
def test_iou_is_the_overlap_of_two_sets_of_pixels(pairs):
    scores = class_iou(matrix_of(pairs))
    for index in (0, 1, 2, 254):
        true = {at for at, (truth, _) in enumerate(pairs) if truth == index}
        said = {at for at, (truth, predicted) in enumerate(pairs) if predicted == index and truth != 255}
        assert scores[index] == pytest.approx(
            100 * len(true & said) / len(true | said) if true | said else None
        )


@given(pixels, pixels)
def test_frames_add_up_as_if_they_were_one(first, second):
    np.testing.assert_array_equal(matrix_of(first) + matrix_of(second), matrix_of(first + second))
