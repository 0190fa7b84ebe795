"""Seeded properties of the class-balanced thresholds."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from urma.adapt.teachers.thresholds import assign, histogram, probabilities_of, rank, thresholds_of

logits = arrays(
    np.float32,
    st.tuples(st.integers(2, 6), st.integers(1, 6), st.integers(2, 12)),
    elements=st.floats(-12, 12, width=32),
    fill=st.nothing(),
)
shares = st.floats(0.01, 1)


def ranked(values, relabel=True):
    ranking = rank(torch.from_numpy(values).softmax(0)[None], 1 + relabel)
    return ranking, histogram(ranking, len(values))


@given(logits, shares)
def test_each_class_keeps_its_share_and_no_higher_threshold_would(values, share):
    ranking, counts = ranked(values, relabel=False)
    thresholds = thresholds_of(counts, share)
    labels = assign(ranking, thresholds)
    for index, threshold in enumerate(thresholds):
        own = probabilities_of(ranking)[ranking[:, 0] == index]
        assert int((labels == index).sum()) == int((own >= threshold).sum()) >= share * len(own)
        assert not len(own) or int((own > threshold).sum()) < share * len(own)


@given(logits, shares, shares, st.booleans())
def test_a_larger_share_never_takes_a_label_away(values, one, other, relabel):
    ranking, counts = ranked(values, relabel)
    few, many = (assign(ranking, thresholds_of(counts, share)) for share in sorted((one, other)))
    assert (many[few != 255] != 255).all()


@given(logits, shares, st.floats(0.1, 1))
def test_no_threshold_passes_the_cap_and_every_label_reaches_its_threshold(values, share, cap):
    ranking, counts = ranked(values)
    thresholds = thresholds_of(counts, share, cap)
    [labels], probabilities = assign(ranking, thresholds), torch.from_numpy(values).softmax(0)
    assert thresholds.max() <= cap
    for index, threshold in enumerate(thresholds):
        assert (probabilities[index][labels == index] >= threshold - 1e-6).all()


@given(logits, st.integers(1, 11))
def test_the_counts_do_not_depend_on_how_pixels_are_shared_among_frames(values, cut):
    ranking, counts = ranked(values)
    assert sum(histogram(part, len(values)) for part in ranking.tensor_split([cut], -1)).equal(counts)
