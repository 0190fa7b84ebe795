from collections import Counter

import numpy as np

from urma.adapt.data.augmentation import random_view
from urma.adapt.methods.rare_classes import RareClasses, paste
from urma.data.images import Size


def test_rare_classes_are_drawn_most_and_from_frames_that_hold_them():
    rare = RareClasses({4: np.array([90_000, 0, 0, 1]), 7: np.array([9000, 1000, 0, 0])})
    rng = np.random.default_rng(0)
    drawn = Counter(rare.draw(rng) for _ in range(500))
    assert drawn.keys() <= {(4, 0), (7, 0), (7, 1), (4, 3)}
    assert drawn[7, 1] > 3 * (drawn[4, 0] + drawn[7, 0] + drawn[4, 3])


def test_frames_with_no_label_have_no_rare_class():
    assert not RareClasses({})
    assert not RareClasses({0: np.zeros(3, np.int64)})


def test_a_crop_around_a_rare_class_holds_it():
    labels = np.zeros((96, 192), np.uint8)
    labels[3:7, 185:189] = 2
    for seed in range(20):
        rng = np.random.default_rng(seed)
        assert 2 in random_view(np.stack([labels] * 3, -1), labels, Size(32, 32), (0.75, 1.5), rng, 2)[1]


def test_paste_moves_one_class_with_its_pixels():
    onto = np.zeros((1, 3, 3), np.uint8), np.array([[0, 255, 0]], np.uint8)
    source = np.full((1, 3, 3), 9, np.uint8), np.array([[1, 2, 255]], np.uint8)
    frame, labels = paste(onto, source, 2)
    assert (labels.tolist(), frame[0, :, 0].tolist()) == ([[0, 2, 0]], [0, 9, 0])
