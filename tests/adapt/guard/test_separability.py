import numpy as np
import pytest
import torch

from urma.adapt.guard.separability import principal_components
from urma.adapt.guard.separability import separability as in_components
from urma.data.classes import IGNORE

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(0, 3, (6, 4, 4)).repeat(4, 1).repeat(4, 2).astype(np.uint8)
FEATURES = torch.tensor(RNG.normal(0, 1, (3, 24))[TRUTH] + RNG.normal(0, 0.5, (*TRUTH.shape, 24))).half()


def separability(labels, features, classes):
    return in_components(torch.from_numpy(labels), principal_components(features), classes).miou


def with_mistakes(share, class_=None):
    rng = np.random.default_rng(1)
    wrong = rng.integers(0, 3, TRUTH.shape) if class_ is None else class_
    return np.where(rng.random(TRUTH.shape) < share, wrong, TRUTH).astype(np.uint8)


def test_it_falls_with_the_share_of_mistakes():
    right, some, many = (separability(with_mistakes(share), FEATURES, 3) for share in (0, 0.2, 0.6))
    assert right > 99
    assert right > some + 15 > many + 30


def test_one_class_everywhere_scores_least():
    assert separability(0 * TRUTH, FEATURES, 3) == pytest.approx(100 / 3)


def test_losing_a_class_that_was_noise_is_a_gain_and_losing_a_real_one_a_loss():
    right = separability(TRUTH, FEATURES, 4)
    assert separability(with_mistakes(0.05, class_=3), FEATURES, 4) < right
    assert separability(TRUTH.clip(max=1), FEATURES, 4) < right - 20


def test_no_frame_is_scored_by_a_fit_to_its_own_labels():
    by_frame = np.arange(6, dtype=np.uint8)[:, None, None] + 0 * TRUTH
    telling = 5 * torch.eye(6)[torch.from_numpy(by_frame).long()]
    assert separability(by_frame, telling, 6) == 0


def test_ignored_pixels_count_nowhere():
    labels = TRUTH.copy()
    labels[:, 12:] = IGNORE
    features = FEATURES.clone()
    features[:, 12:] = FEATURES[:, :4]
    assert separability(labels, features, 3) > 99
    assert separability(0 * labels + IGNORE, features, 3) == 0
