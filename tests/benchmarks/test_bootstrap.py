import random

import numpy as np
import pytest

from urma.benchmarks import bootstrap
from urma.benchmarks.bootstrap import gain_interval
from urma.metrics.scores import mean_iou


def matrices(frames):
    """Frames × models × 4 × 4. Frames differ in size and difficulty, and the last class is in one alone."""
    rng = np.random.default_rng(3)
    counts = np.zeros((frames, 2, 4, 4), np.int64)
    for at in range(frames):
        pixels, skill = rng.integers(50, 3000), rng.uniform(0.3, 0.8)
        for model, true in np.ndindex(2, 4 if at == 0 else 3):
            right = skill + 0.1 * model
            odds = (1 - right) * np.array([1, 1, 1, 0]) / 3 + right * np.eye(4)[true]
            counts[at, model, true] = rng.multinomial(pixels, odds)
    return counts


def interval(counts):
    hits = counts.diagonal(0, 2, 3)
    return gain_interval(hits, counts.sum(2) + counts.sum(3) - hits)


def by_matrices(counts, draws):
    gains = sorted(mean_iou(counts[draw, 1].sum(0)) - mean_iou(counts[draw, 0].sum(0)) for draw in draws)
    return np.quantile(gains, [0.025, 0.975])


def test_the_same_draws_give_the_interval_of_summed_confusion_matrices():
    counts = matrices(9)
    draws = np.random.default_rng(bootstrap.SEED).integers(9, size=(bootstrap.RESAMPLES, 9))
    assert interval(counts) == pytest.approx(by_matrices(counts, draws), abs=1e-9)


def test_another_generator_gives_nearly_the_same_interval():
    counts, rng = matrices(30), random.Random(1)
    low, high = by_matrices(counts, [rng.choices(range(30), k=30) for _ in range(4000)])
    assert interval(counts) == pytest.approx((low, high), abs=0.05 * (high - low))


def test_pairing_leaves_equal_models_no_interval_however_the_frames_differ():
    assert interval(matrices(9)[:, [0, 0]]) == (0, 0)


def test_ignored_frames_are_not_drawn_and_one_frame_gives_no_interval():
    counts = matrices(4)
    assert interval(np.concatenate([0 * counts, counts])) == interval(counts)
    assert interval(np.concatenate([0 * counts, counts[:1]])) is None
