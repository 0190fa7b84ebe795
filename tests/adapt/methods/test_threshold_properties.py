"""Seeded properties of the class-balanced thresholds."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from urma.adapt.teachers.thresholds import LEVELS, assign, histogram, rank, threshold_levels

logits = arrays(
    np.float32,
    st.tuples(st.integers(2, 6), st.integers(1, 6), st.integers(2, 12)),
    elements=st.floats(-12, 12, width=32),
    fill=st.nothing(),
)
shares = st.floats(0.01, 1)


def ranked(values):
    ranking = rank(torch.from_numpy(values).softmax(0))
    return ranking, histogram(ranking, len(values))


@given(logits, shares)
def test_each_class_keeps_its_share_and_no_higher_threshold_would(values, share):
    ranking, counts = ranked(values)
    levels = threshold_levels(counts, share)
    labels = assign(ranking, levels, relabel=False)
    for index, level in enumerate(levels):
        own = ranking[..., 2][ranking[..., 0] == index]
        assert (labels == index).sum() == (own >= level).sum() >= share * len(own)
        assert not len(own) or (own > level).sum() < share * len(own)


@given(logits, shares, shares, st.booleans())
def test_a_larger_share_never_takes_a_label_away(values, one, other, relabel):
    ranking, counts = ranked(values)
    few, many = (assign(ranking, threshold_levels(counts, share), relabel) for share in sorted((one, other)))
    assert (many[few != 255] != 255).all()


@given(logits, shares, st.floats(0.1, 1))
def test_no_threshold_passes_the_cap_and_every_label_reaches_its_threshold(values, share, cap):
    ranking, counts = ranked(values)
    levels = threshold_levels(counts, share, cap)
    labels, probabilities = assign(ranking, levels), torch.from_numpy(values).softmax(0).numpy()
    assert LEVELS[levels].max() <= cap
    for index, level in enumerate(levels):
        assert (probabilities[index][labels == index] >= LEVELS[level] - 1e-6).all()


@given(logits, st.integers(1, 11))
def test_the_counts_do_not_depend_on_how_pixels_are_shared_among_frames(values, cut):
    ranking, counts = ranked(values)
    parts = (histogram(part, len(values)) for part in np.split(ranking, [cut], 1))
    np.testing.assert_array_equal(sum(parts), counts)
