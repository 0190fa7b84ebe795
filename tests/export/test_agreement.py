import numpy as np
import pytest

from urma.data.classes import IGNORE
from urma.export.agreement import LIMITS, forgiven, shortfalls, without_near_ties

NAMES = ("road", "sky", "rider")


def missed(matrix, precision="fp16"):
    return shortfalls(np.array(matrix), NAMES, LIMITS[precision])


def test_small_class_that_is_lost_fails_though_nearly_all_pixels_agree():
    (message,) = missed([[10**6, 0, 0], [0, 10**6, 0], [300, 0, 0]])
    assert "0.0% for rider" in message


def test_small_class_that_is_invented_fails():
    (message,) = missed([[10**6, 0, 300], [0, 10**6, 0], [0, 0, 0]])
    assert "0.0% for rider" in message


def test_a_few_pixels_are_forgiven_in_a_tiny_class():
    assert missed([[10**6, 0, 0], [0, 10**6, 0], [32, 0, 0]], "fp32") == []
    assert missed([[10**6, 0, 0], [0, 10**6, 0], [33, 0, 0]], "fp32") != []


def test_errors_spread_over_the_classes_fail_overall():
    (message,) = missed([[9900, 100, 0], [100, 9900, 0], [0, 0, 0]])
    assert message == "99.00% of pixels agree, where the limit is 99.5%"


def test_fp32_is_held_to_more_than_fp16():
    matrix = [[9980, 20, 0], [20, 9980, 0], [0, 0, 0]]
    assert missed(matrix, "fp16") == []
    assert missed(matrix, "fp32") != []


def test_near_ties_are_forgiven_but_never_more_than_half_of_a_class():
    labels = np.uint8([[0, 0, 0, 0], [1, 1, 1, 1]])
    leads = np.float32([[0.1, 0.6, 3, 4], [0.01, 0.02, 0.03, 0.04]])
    assert without_near_ties(labels, leads, 0.5).tolist() == [[IGNORE, 0, 0, 0], [IGNORE, IGNORE, 1, 1]]


@pytest.mark.parametrize(
    ("every", "clear", "reason"),
    [
        (
            [40, 0, 0],
            [20, 0, 0],
            "40 of its 40 pixels differ, 20 of them in near ties, and each class is forgiven 60",
        ),
        ([50, 0, 50], [50, 0, 50], "50 of its 100 pixels differ, and each class is forgiven 60"),
        ([400, 0, 600], [0, 0, 500], "400 of its 1,000 pixels differ, 400 of them in near ties"),
        ([10, 0, 990], [10, 0, 990], None),
    ],
)
def test_a_class_that_passes_below_the_limit_is_given_its_reason(every, clear, reason):
    matrix, judged = (np.array([[10**6, 0, 0], [0, 10**6, 0], rider]) for rider in (every, clear))
    assert missed(judged, "int8") == []
    assert forgiven(matrix, judged, NAMES, LIMITS["int8"]) == ({"rider": reason} if reason else {})
