from math import log

import numpy as np
import pytest
import torch

from urma.adapt.data.augmentation import Crops, augment
from urma.adapt.data.targets import Targets
from urma.adapt.training import losses
from urma.adapt.training.losses import entropy_loss, uncertainty_loss
from urma.data.images import Size


def label_loss(logits, labels):
    return losses.label_loss(logits.log_softmax(1), Targets.unpack(labels[:, None]))


def logits_of(*pixels):
    """1×C×1×W logits whose softmax is these probabilities. The shift shows a missing softmax."""
    return (torch.tensor(pixels).log().T[None, :, None] + 3).requires_grad_()


def softmax(logits):
    powers = np.exp(logits.double().numpy())
    return powers / powers.sum(1, keepdims=True)


def test_label_loss_is_the_mean_over_labelled_pixels_only():
    logits = logits_of((0.5, 0.25, 0.25), (0.1, 0.1, 0.8), (0.3, 0.3, 0.4))
    loss = label_loss(logits, torch.tensor([[[1, 2, 255]]]))
    loss.backward()
    assert loss.item() == pytest.approx(-(log(0.25) + log(0.8)) / 2)
    assert logits.grad[0, :, 0].T.numpy() == pytest.approx(
        np.array([(0.25, -0.375, 0.125), (0.05, 0.05, -0.1), (0, 0, 0)]), abs=1e-6
    )


def test_label_loss_and_its_gradient_are_zero_with_no_label():
    logits = logits_of((0.5, 0.5), (0.2, 0.8))
    loss = label_loss(logits, torch.full((1, 1, 2), 255))
    loss.backward()
    assert loss.item() == 0
    assert not logits.grad.any()


def test_entropy_is_a_share_of_the_most_it_can_be():
    # 1.5 bits and 1.75 bits, of 2 at most.
    logits = logits_of((0.5, 0.25, 0.25, 1e-30), (0.5, 0.25, 0.125, 0.125))
    assert entropy_loss(logits).item() == pytest.approx((1.5 + 1.75) / 2 / 2)
    assert entropy_loss(torch.zeros(2, 7, 3, 3)).item() == pytest.approx(1)


def test_entropy_of_a_certain_pixel_is_zero_with_a_finite_gradient():
    logits = torch.tensor([1e4, -1e4]).view(1, 2, 1, 1).requires_grad_()
    loss = entropy_loss(logits)
    loss.backward()
    assert loss.item() == 0
    assert logits.grad.isfinite().all()


def test_uncertainty_is_summed_over_decoders_and_moves_only_them():
    main, noisy = logits_of((0.8, 0.2)), [logits_of((0.5, 0.5)), logits_of((0.9, 0.1))]
    loss = uncertainty_loss(main, noisy)
    loss.backward()
    assert loss.item() == pytest.approx(0.3**2 + 0.1**2, rel=1e-5)
    assert main.grad is None
    assert all(logits.grad.any() for logits in noisy)


def test_losses_match_numpy_on_a_batch():
    generator = torch.Generator().manual_seed(0)
    main, *noisy = 3 * torch.randn(4, 2, 5, 6, 7, generator=generator)
    labels = torch.randint(5, (2, 6, 7), generator=generator)
    p = softmax(main)
    right = np.take_along_axis(p, labels.numpy()[:, None], 1)
    assert label_loss(main, labels).item() == pytest.approx(-np.log(right).mean(), rel=1e-5)
    assert entropy_loss(main).item() == pytest.approx(-(p * np.log(p)).sum() / (2 * 6 * 7) / log(5), rel=1e-5)
    squares = sum(((softmax(logits) - p) ** 2).mean() for logits in noisy)
    assert uncertainty_loss(main, noisy).item() == pytest.approx(squares, rel=1e-5)


def test_uncertainty_as_entropy_sums_the_noisy_decoders_own():
    main, noisy = logits_of((0.8, 0.2)), [logits_of((0.5, 0.5)), logits_of((0.75, 0.25))]
    loss = uncertainty_loss(main, noisy, "entropy")
    loss.backward()
    assert loss.item() == pytest.approx(1 + 2 - 0.75 * log(3, 2), rel=1e-5)
    assert main.grad is None
    assert noisy[1].grad[0, 0] < 0  # the likelier class grows


def test_a_soft_target_weighs_its_two_classes():
    log_p = logits_of((0.5, 0.25, 0.25), (0.1, 0.1, 0.8)).log_softmax(1)
    planes = torch.tensor([[0, 255], [2, 1], [51, 100]], dtype=torch.uint8)[None, :, None]
    loss = losses.label_loss(log_p, Targets.unpack(planes))
    assert loss.item() == pytest.approx(-0.8 * log(0.5) - 0.2 * log(0.25))


def test_dice_counts_the_classes_and_pixels_that_have_labels():
    log_p = logits_of((0.5, 0.25, 0.25), (0.1, 0.1, 0.8), (0.3, 0.3, 0.4)).log_softmax(1)
    loss = losses.dice_loss(log_p, Targets.unpack(torch.tensor([[[[0, 2, 255]]]])))
    assert loss.item() == pytest.approx(1 - (2 * 0.5 / 2.6 + 2 * 0.8 / 3.05) / 2)


@pytest.mark.parametrize("side", [1, 9, 64, 200])
def test_thinned_labels_lie_where_the_resized_logits_do(side):
    columns = torch.arange(side, dtype=torch.uint8).expand(side, side)
    places, whole = torch.stack([columns, columns.T])[:, None], torch.tensor([[0.0, 0, 1, 1]] * 2)
    crops = Crops(torch.zeros(2, side, side, 3), places, whole, torch.zeros(2, 7), torch.zeros(2))
    kept = augment(crops, Size(side, side), None, 3)[1].classes
    assert kept.shape[2:] == (-(-side // 3),) * 2
    centres = torch.nn.functional.interpolate(places.float(), kept.shape[2:], mode="bilinear")
    assert (kept - centres).abs().max() <= 0.5001
