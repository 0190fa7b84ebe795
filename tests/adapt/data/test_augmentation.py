import numpy as np

from urma.adapt.data.augmentation import random_view, recolour
from urma.data.images import Size

LABELS = np.repeat(np.repeat(np.arange(12, dtype=np.uint8).reshape(3, 4), 16, 0), 16, 1)
FRAME = np.stack([LABELS * 20] * 3, -1)


def views(scales, count=20):
    rngs = (np.random.default_rng(seed) for seed in range(count))
    return [random_view(FRAME, LABELS, Size(64, 48), scales, rng) for rng in rngs]


def test_padding_is_ignored_and_not_class_zero():
    for frame, labels in views((0.5, 0.5)):
        assert frame.shape == (48, 64, 3)
        assert (labels == 255).mean() == 0.75
        assert (labels == 0).sum() == 8 * 8


def test_labels_stay_on_their_pixels_at_any_scale():
    for frame, labels in views((0.5, 1.5)):
        assert (frame[..., 0] == labels * 20)[labels != 255].mean() > 0.6  # edges are blended


def test_some_views_are_mirrored_and_some_are_not():
    assert {tuple(labels[0, ::16]) for _, labels in views((1, 1))} == {(0, 1, 2, 3), (3, 2, 1, 0)}


def test_recolouring_varies_the_colours_and_moves_no_pixel():
    changed = [recolour(FRAME, 0.4, np.random.default_rng(seed)) for seed in range(10)]
    assert len({frame.tobytes() for frame in changed}) == 10
    for frame in changed:
        assert all(len(np.unique(frame[class_ == LABELS], axis=0)) == 1 for class_ in range(12))
        assert np.corrcoef(frame.mean(2).ravel(), LABELS.ravel())[0, 1] > 0.9
    assert np.array_equal(recolour(FRAME, 0, np.random.default_rng(0)), FRAME)
