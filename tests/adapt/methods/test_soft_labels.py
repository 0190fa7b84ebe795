import numpy as np
import pytest
import torch
from torch.nn import functional as F

from urma.adapt.data.augmentation import random_view
from urma.adapt.data.frames import Frames
from urma.adapt.guard.likeness import verdict_on_student
from urma.adapt.methods.rare_classes import paste
from urma.adapt.methods.soft_labels import CLEANED_WEIGHT, SoftLabels
from urma.adapt.teachers.thresholds import store
from urma.adapt.training.losses import MASKED, hard, label_loss, soft
from urma.data.classes import IGNORE
from urma.data.images import Size


def taught(packed, classes=3):
    """The probabilities that the loss pulls each pixel towards, from its gradient."""
    labels = torch.from_numpy(packed).long()[None]
    logits = torch.zeros(1, classes, *packed.shape, requires_grad=True)
    label_loss(logits, labels).backward()
    return (1 / classes - packed.size * logits.grad[0]).numpy()


def test_the_loss_is_cross_entropy_with_two_classes_over_the_labelled_pixels():
    logits = torch.randn(1, 255, 1, 4, generator=torch.Generator().manual_seed(0))
    packed = soft(np.array([0, 254]), np.array([254, 3]), np.array([0.2, 0.0]))
    wanted = torch.zeros(1, 255, 1, 2)
    wanted[0, [0, 254, 254], 0, [0, 0, 1]] = torch.tensor([0.8, 0.2, 1])
    found = label_loss(logits, torch.tensor([[[*packed, IGNORE, MASKED]]]).long())
    assert found.item() == pytest.approx(F.cross_entropy(logits[..., :2], wanted).item())


def test_a_cleaned_label_outweighs_the_teacher_who_alone_speaks_where_there_is_none(tmp_path):
    labels = SoftLabels(Frames([], Size(4, 2), "bilinear"), 3, tmp_path / "soft", tmp_path / "cleaned")
    teacher = torch.tensor([0.7, 0.3, 0.0]).view(3, 1, 1).expand(3, 4, 8)
    store(labels.cleaned, 0, np.array([[IGNORE, 0, 1, 2]], np.uint8))
    labels.make(lambda numbers: ((number, teacher) for number in numbers), [0, 1], [2])
    rest = 1 - CLEANED_WEIGHT
    wanted = [[0.7, 0.3, 0], [1 - 0.3 * rest, 0.3 * rest, 0], [0.7 * rest, 1 - 0.7 * rest, 0]]
    wanted.append([0.7 * rest, 0, 1 - 0.7 * rest])
    assert pytest.approx(np.array(wanted), abs=0.01) == taught(labels.read(0))[:, 0].T
    assert pytest.approx(np.array([wanted[0]] * 4), abs=0.01) == taught(labels.read(1))[:, 0].T
    assert {frame: list(counts) for frame, counts in labels.pixels.items()} == {0: [4, 2, 2], 1: [8, 0, 0]}
    assert not labels.of_teacher(0).any()


def test_soft_labels_are_cropped_and_pasted_as_hard_ones_are():
    frame, first = np.zeros((48, 64, 3), np.uint8), np.zeros((48, 64), np.uint8)
    first[2:8, 3:9] = 2
    packed = soft(first, first + 1, np.full(first.shape, 0.4))
    plain, softened = (
        random_view(frame, each, Size(16, 16), (0.8, 1.2), np.random.default_rng(1), 2)
        for each in (first, packed)
    )
    assert (hard(softened[1]) == plain[1]).all()
    assert set(softened[1].ravel()) == set(packed.ravel())
    pasted = paste((softened[0], np.zeros((16, 16), np.int32)), softened, 2)[1]
    assert (pasted == softened[1] * (plain[1] == 2)).all()


def test_a_lost_class_is_named_unless_the_teacher_hardly_has_it():
    matrix = np.diag([9000, 9000, 9000, 1, 0])
    matrix[3, 0], matrix[4, 0] = 99, 2
    verdict = verdict_on_student(matrix, ["road", "sky", "car", "pole", "bus"], 12)
    assert (verdict["outcome"], verdict["lost"]) == ("worse", ["pole"])
    assert "It has lost pole." in verdict["text"]
    assert [verdict["agreement"]["iou"][name] for name in ("sky", "pole", "bus")] == [100, 1, None]
