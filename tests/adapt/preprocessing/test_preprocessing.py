from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from support import tiny
from support.crops import CPU
from urma.adapt.data.frames import FrameStore
from urma.adapt.models.model import as_pixels, load_model
from urma.adapt.models.model_file import IMAGENET, Input
from urma.adapt.preprocessing.candidates import COMMONEST, usual
from urma.adapt.preprocessing.check import preprocessing_doubt
from urma.adapt.preprocessing.ranking import preprocessed, rank_by_labels
from urma.adapt.preprocessing.statistics import seen_in_training
from urma.data.images import Size, read_frame, resize_frame

SHARED = Path(__file__).parents[4] / "shared"
PIXELS = as_pixels([tiny.scene(np.random.default_rng(seed), (128, 96))[0] for seed in range(4)])


def trained_on(fed, *between):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 16, 3), *between, nn.BatchNorm2d(16, momentum=1))
    network(fed)
    return network.eval().requires_grad_(False)


@pytest.mark.parametrize("given", [each.input for each in COMMONEST])
def test_the_first_batch_norm_gives_back_the_training_input_even_in_the_dark(given):
    fed = preprocessed(PIXELS, given)
    seen = seen_in_training(trained_on(fed), preprocessed(0.3 * PIXELS, Input(given.channels, scale=1)))
    contrast = fed.std((0, 2, 3)).mean().item()
    np.testing.assert_allclose(seen.mean, fed.mean((0, 2, 3)), atol=0.05 * contrast)
    assert seen.contrast == pytest.approx(contrast, rel=0.15)


def test_statistics_behind_an_activation_are_not_read():
    assert seen_in_training(trained_on(PIXELS / 255, nn.ReLU()), PIXELS) is None


def test_labels_alone_find_the_scale():
    colours = torch.tensor([(90, 90, 95), (140, 180, 235), (190, 50, 40)]).view(3, 1, 3, 1, 1)

    def nearest_colour(fed):
        return (fed - colours).square().sum(2).argmin(0)

    assert rank_by_labels(nearest_colour, PIXELS, usual(3))[0].input == Input(scale=1)


def test_adapt_records_a_doubt_only_of_a_wrong_input(model_file, edit, run_plus, caplog):
    assert run_plus("right", method="bn", steps=0).record["preprocessing_doubt"] is None
    edit(model_file, "std = [0.25, 0.25, 0.25]", "std = 0.004")
    doubt = run_plus("wrong", method="bn", steps=0).record["preprocessing_doubt"]
    assert "[input]" in doubt
    assert "mean = [" in doubt
    assert doubt in caplog.text


def test_the_check_draws_no_random_numbers_and_changes_no_weight(model_file, frames):
    model = load_model(model_file)
    before, state = model.clone().state_dict(), torch.get_rng_state()
    preprocessing_doubt(model, frames)
    assert torch.get_rng_state().equal(state)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.skipif(not (SHARED / "models/espnet").is_dir(), reason="needs ../shared's networks and streets")
def test_a_published_network_is_doubted_with_imagenets_input_and_not_at_dusk():
    model = load_model(SHARED / "models/espnet/espnet.toml")
    paths = sorted(SHARED.glob("data/cambridge-dusk/images/train/*"))
    frames = FrameStore.of(
        (resize_frame(read_frame(path), Size(224, 160), "bilinear") for path in paths), CPU
    )
    assert preprocessing_doubt(model, frames) is None
    model.file = replace(model.file, input=IMAGENET)
    assert "Cityscapes mean and std, then /255" in preprocessing_doubt(model, frames)
