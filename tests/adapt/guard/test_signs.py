import pytest
import torch

from urma.adapt.compute.devices import Compute
from urma.adapt.guard.signs import familiarity, observe, shares, stability
from urma.adapt.models.model import load_model

CPU = Compute(torch.device("cpu"))


def test_a_sound_model_is_stable_and_at_home(model_file, frames):
    model = load_model(model_file)
    assert stability([*observe(model, frames, range(4), CPU)], 3) > 80
    assert familiarity(model, frames, range(4), CPU) > 0.8


def test_a_model_that_is_sure_of_one_class_everywhere_scores_least(model_file, frames):
    model = load_model(model_file)
    model.head.bias.data[1] = 1e4
    masks = [*observe(model, frames, range(4), CPU)]
    assert (stability(masks, 3), shares(masks[0][0], 3)) == (pytest.approx(100 / 3), [0, 100, 0])
    assert familiarity(model, frames, range(4), CPU) == 0
