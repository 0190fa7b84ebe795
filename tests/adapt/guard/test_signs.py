import pytest
import torch

from urma.adapt.guard.signs import contrasts, edge_fit, familiarity, observe, shares, stability
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.model import load_model


@pytest.fixture
def model(model_file, frames):
    return Predictor(load_model(model_file), frames.compute)


def test_a_sound_model_is_stable_and_familiar_with_the_frames(model, frames):
    pixels = frames.pixels(frames.numbers)
    assert stability(observe(model, frames, pixels), 3) > 80
    assert familiarity(observe(model, frames, pixels, tint=False), 3) > 0.8


def test_a_model_that_is_sure_of_one_class_everywhere_scores_least(model, frames):
    model.model.head.bias.data[1] = 1e4
    masks = observe(model, frames, frames.pixels(frames.numbers))
    assert (stability(masks, 3), shares(masks[:, 0], 3)) == (pytest.approx(100 / 3), [0, 100, 0])
    assert familiarity(masks, 3) == 0


def test_a_line_that_is_drawn_too_thick_or_beside_itself_misses_its_edges():
    def line(start, stop):
        return ((torch.arange(64) >= start) & (torch.arange(64) < stop)).expand(2, 48, 64).byte()

    noise = 10 * torch.rand(2, 3, 48, 64, generator=torch.Generator().manual_seed(0))
    contrast = contrasts(100 * line(30, 34)[:, None] + noise)
    right, thick, beside = (edge_fit(line(*span), contrast) for span in ((30, 34), (22, 42), (10, 14)))
    assert right > 1.5 * max(thick, beside)
    assert edge_fit(line(0, 0), contrast) == 0
