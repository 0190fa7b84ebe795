from collections import Counter

import numpy as np

from support.crops import cropped, labels_of, painted
from urma.adapt.data.sampler import Sampler
from urma.adapt.settings import Cropping
from urma.data.classes import IGNORE
from urma.data.images import Size

CROP = Size(32, 32)


def with_patch(class_, side):
    labels = np.zeros((96, 192), np.uint8)
    labels[3 : 3 + side, 189 - side : 189] = class_
    return labels


def test_rare_classes_are_drawn_most_and_from_frames_that_hold_them():
    samples = painted(with_patch(3, 2), with_patch(1, 20))
    drawn, _, _, pasted = Sampler(samples, CROP, Cropping(batch=300, paste=1), 0).draw(0)
    counts = Counter(zip((each.number for each in drawn[300:]), pasted, strict=True))
    assert counts.keys() <= {(0, 0), (1, 0), (1, 1), (0, 3)}
    assert counts[1, 1] > 1.5 * (counts[0, 0] + counts[1, 0] + counts[0, 3])


def test_frames_with_no_label_have_no_rare_class():
    samples = painted(np.full((48, 64), IGNORE, np.uint8))
    assert not cropped(samples, CROP, rare=1, paste=1)[1].weights.any()


def test_a_crop_around_a_rare_class_holds_it():
    labels = with_patch(2, 4)
    samples = painted(np.where(labels, labels, IGNORE))
    _, targets = cropped(samples, CROP, rare=1, min_scale=0.75)
    assert (labels_of(targets) == 2).flatten(1).any(1).all()


def test_an_epoch_takes_each_frame_once_and_a_step_is_drawn_alike_whatever_came_before():
    samples = painted(*[with_patch(1, 4)] * 6)
    one, other = (Sampler(samples, CROP, Cropping(batch=2, colour=0.4), 0) for _ in range(2))
    drawn = [one.draw(step) for step in range(6)]
    order = [sample.number for step in drawn for sample in step[0]]
    assert sorted(order[:6]) == sorted(order[6:]) == [*range(6)]
    assert order[:6] != order[6:]
    assert other.draw(4)[1:] == drawn[4][1:]
