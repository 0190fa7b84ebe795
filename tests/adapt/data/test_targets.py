import numpy as np
import pytest
import torch
from torch.nn import functional as F

from support.crops import cropped, labels_of, painted
from urma.adapt.data.sampler import samples_of
from urma.adapt.data.targets import Targets, TargetStore, hard_targets, soft_targets
from urma.adapt.training.losses import label_loss
from urma.data.classes import IGNORE
from urma.data.images import Size


def test_the_loss_is_cross_entropy_with_two_classes_over_the_labelled_pixels():
    logits = torch.randn(1, 255, 1, 4, generator=torch.Generator().manual_seed(0))
    classes = torch.tensor([[0, 254, IGNORE, 7], [254, 3, 1, 1]]).byte().view(1, 2, 1, 4)
    planes = soft_targets(classes, torch.tensor([[0.4, 1, 1, 1], [0.1, 0, 0, 0]]).view(1, 2, 1, 4))
    wanted = torch.zeros(1, 255, 1, 2)
    wanted[0, [0, 254, 254], 0, [0, 0, 1]] = torch.tensor([0.8, 0.2, 1])
    found = label_loss(logits.log_softmax(1), Targets.unpack(planes, masked=classes[:, 0] == 7))
    assert found.item() == pytest.approx(F.cross_entropy(logits[..., :2], wanted).item())


def test_true_labels_teach_the_same_beside_soft_ones():
    log_p, labels = torch.randn(1, 3, 1, 4).log_softmax(1), torch.tensor([[[0, 2, IGNORE, 1]]]).byte()
    plain, soft = (label_loss(log_p, Targets.unpack(hard_targets(labels, each))) for each in (False, True))
    assert plain.item() == pytest.approx(soft.item())


def test_soft_labels_are_cropped_and_pasted_as_hard_ones_are():
    first = np.zeros((48, 64), np.uint8)
    first[2:18, 3:19] = 2
    hard, classes = painted(first), torch.tensor(np.stack([first, first + 1]))[None]
    store = TargetStore(hard[0].frames.rows.like())
    store.add([0], soft_targets(classes, torch.tensor([0.6, 0.4]).view(1, 2, 1, 1).expand(classes.shape)))
    plain, soft = (
        cropped(each, Size(16, 16), rare=0.5, paste=0.5)[1]
        for each in (hard, samples_of(hard[0].frames, store))
    )
    assert labels_of(soft).equal(labels_of(plain))
    assert soft.classes[:, 1].equal(soft.classes[:, 0] + 1)
    torch.testing.assert_close(soft.weights[:, 1], torch.full((20, 16, 16), 0.4))
