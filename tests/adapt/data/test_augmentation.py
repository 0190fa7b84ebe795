import numpy as np
import pytest
import torch

from support.crops import cropped, labels_of, painted
from urma.adapt.data.augmentation import NO_CLASS, Crops, augment
from urma.data.classes import IGNORE
from urma.data.images import Size

LABELS = np.repeat(np.repeat(np.arange(12, dtype=np.uint8).reshape(3, 4), 16, 0), 16, 1)


def views(low, high, size=(64, 48), **settings):
    pixels, targets = cropped(painted(LABELS), Size(*size), min_scale=low, max_scale=high, **settings)
    return zip(pixels, labels_of(targets), strict=True)


def test_padding_is_ignored_and_not_class_zero():
    for pixels, labels in views(0.5, 0.5):
        assert pixels.shape == (3, 48, 64)
        assert (labels == IGNORE).float().mean() == 0.75
        assert (labels == 0).sum() == 8 * 8


@pytest.mark.parametrize("size", [(64, 48), (33, 20)])
def test_labels_stay_on_their_pixels_at_any_scale(size):
    for pixels, labels in views(0.5, 1.5, size, rare=0.5, paste=0.5):
        near = (pixels[0] - labels * 20)[labels != IGNORE].abs()
        assert (near < 0.01).float().mean() > 0.6  # edges are blended
        assert near.max() <= 50.01  # at most half way to the neighbours


def test_targets_at_a_stride_are_those_of_each_cells_middle():
    fine, coarse = (cropped(painted(LABELS), Size(48, 36), stride=stride)[1] for stride in (1, 3))
    assert labels_of(coarse).equal(labels_of(fine)[:, 1::3, 1::3])


def test_some_views_are_mirrored_and_some_are_not():
    assert {tuple(labels[0, ::16].tolist()) for _, labels in views(1, 1)} == {(0, 1, 2, 3), (3, 2, 1, 0)}


def test_recolouring_varies_the_colours_and_moves_no_pixel():
    changed = list(views(1, 1, colour=0.4, batch=6))
    assert len({pixels.numpy().tobytes() for pixels, _ in changed}) == len(changed)
    for pixels, labels in changed:
        assert all(pixels[:, labels == class_].std(1).max() < 0.01 for class_ in range(12))
        assert np.corrcoef(pixels.mean(0).ravel(), labels.ravel())[0, 1] > 0.9
    for pixels, labels in views(1, 1):
        torch.testing.assert_close(pixels, 20.0 * labels.expand(3, -1, -1), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("class_", "labels", "pixels"), [(2, [0, 2, 0], [0, 9, 0]), (NO_CLASS, [0, 255, 0], [0] * 3)]
)
def test_paste_moves_one_class_with_its_pixels(class_, labels, pixels):
    frames = torch.tensor([0, 9]).byte().view(2, 1, 1, 1).expand(2, 1, 3, 3)
    planes = torch.tensor([[0, 255, 0], [1, 2, 255]]).byte().view(2, 1, 1, 3)
    crops = Crops(
        frames, planes, torch.tensor([[0.0, 0, 1, 1]] * 2), torch.zeros(1, 7), torch.tensor([class_])
    )
    found, targets = augment(crops, Size(3, 1), None)
    assert labels_of(targets).tolist() == [[labels]]
    assert found[0, 0, 0].tolist() == pytest.approx(pixels, abs=0.01)
