import pytest
import torch
from PIL import Image
from torch import nn

from urma.adapt.compute.devices import Compute
from urma.adapt.inference.batch_norm import move_statistics
from urma.adapt.models.model import as_pixels, load_model

CPU = Compute(torch.device("cpu"))


def darken(frames):
    for number, path in enumerate(frames.paths):
        Image.fromarray(frames.read(number) // 4).save(path)


@pytest.mark.parametrize("amount", [0, 0.25, 1])
def test_statistics_move_that_share_of_the_way_to_the_frames(model_file, frames, amount):
    darken(frames)
    model = load_model(model_file)
    convolution, norm = model.network.backbone[:2]
    inputs = convolution((as_pixels([frames.read(number) for number in range(4)]) - model.mean) / model.std)
    mean = norm.running_mean.lerp(inputs.mean((0, 2, 3)), amount)
    variance = norm.running_var.lerp(inputs.var((0, 2, 3)), amount)
    assert move_statistics(model, frames, range(4), amount, CPU) == amount
    torch.testing.assert_close((norm.running_mean, norm.running_var), (mean, variance))
    assert not any(module.training for module in model.modules())


def test_the_chosen_amount_is_larger_abroad_than_at_home(model_file, frames):
    at_home = move_statistics(load_model(model_file), frames, range(4), None, CPU)
    darken(frames)
    assert at_home < 0.5 < move_statistics(load_model(model_file), frames, range(4), None, CPU)


def test_a_layer_that_never_runs_keeps_its_statistics(model_file, frames):
    model = load_model(model_file)
    model.network.spare = nn.BatchNorm2d(4).eval()
    model.network.spare.running_mean.fill_(3)
    move_statistics(model, frames, range(4), 1, CPU)
    assert model.network.spare.running_mean.tolist() == [3] * 4
