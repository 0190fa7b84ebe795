import itertools

import pytest

from urma.system.prefetch import prefetch


def test_results_keep_their_order_and_read_a_bounded_way_ahead():
    endless = itertools.count()
    assert list(itertools.islice(prefetch(lambda n: n * n, endless), 5)) == [0, 1, 4, 9, 16]
    assert 5 < next(endless) <= 5 + 8


def test_a_failed_load_is_raised_in_its_turn():
    results = prefetch(int, ["1", "x", "3"])
    assert next(results) == 1
    with pytest.raises(ValueError, match="'x'"):
        next(results)
