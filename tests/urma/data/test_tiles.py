import numpy as np
import pytest

from urma.data.images import Size
from urma.data.tiles import Thresholds, blended, labels_of

TILE = Size(32, 16)


def whole(frame, network):
    found = None
    for window, part in blended(frame, TILE, lambda tiles: map(network, tiles)):
        found = np.full((len(part), *frame.shape[:2]), np.nan) if found is None else found
        assert np.isnan(found[:, window[0], window[1]]).all()
        found[:, window[0], window[1]] = part
    return found


@pytest.mark.parametrize("shape", [(5, 7), (16, 32), (17, 33), (9, 100), (29, 57), (61, 130)])
def test_a_network_that_looks_at_single_pixels_gives_what_one_pass_would(shape):
    frame = np.random.default_rng(0).random((*shape, 4), np.float32)
    found = whole(frame, lambda tile: np.moveaxis(tile, 2, 0))
    np.testing.assert_allclose(found, np.moveaxis(frame, 2, 0), atol=1e-6)


def test_tiles_that_disagree_leave_no_seam():
    opinions = iter(np.resize(np.float32([0, 1]), 100))
    [found] = whole(np.zeros((16, 200, 1)), lambda _: np.full((1, 16, 32), next(opinions)))
    assert np.ptp(found) == pytest.approx(1)
    assert np.abs(np.diff(found)).max() < 0.21


def test_what_a_network_says_at_a_tiles_border_hardly_counts():
    def network(tile):
        return np.pad(np.zeros((1, 14, 30), np.float32), [(0, 0), (1, 1), (1, 1)], constant_values=1)

    assert whole(np.zeros((70, 150, 1)), network)[0, 1:-1, 1:-1].max() < 0.1


def test_sigmoids_name_a_class_only_past_its_threshold():
    road, car = np.float32([0.2, 0.4, 0.4, 0.6]), np.float32([0.7, 0.7, 0.95, 0.82])
    probabilities = np.stack([1 - np.maximum(road, car), road, car])[:, None]
    assert labels_of(probabilities, Thresholds((1, 0.3, 0.8), 0)).tolist() == [[0, 1, 2, 1]]
