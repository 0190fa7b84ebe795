import pytest
import torch
from torch import nn

from support.crops import CPU
from urma.adapt.data.frames import FrameStore
from urma.adapt.guard.batch_norm import choose_amount
from urma.adapt.inference.batch_norm import measure_statistics, with_statistics
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.model import load_model


def darkened(frames):
    return FrameStore.of((frames.read(number) // 4 for number in frames.numbers), CPU)


def moved(model, frames, amount):
    source = Predictor(model, CPU)
    return with_statistics(source, measure_statistics(source, frames, frames.numbers), amount).model


@pytest.mark.parametrize("amount", [0, 0.25, 1])
def test_statistics_move_that_share_of_the_way_to_the_frames(model_file, frames, amount):
    frames, model = darkened(frames), load_model(model_file)
    convolution, norm = model.network.backbone[:2]
    inputs = convolution(model.fed(frames.pixels(range(4))))
    mean = norm.running_mean.lerp(inputs.mean((0, 2, 3)), amount)
    variance = norm.running_var.lerp(inputs.var((0, 2, 3)), amount)
    model = moved(model, frames, amount)
    norm = model.network.backbone[1]
    torch.testing.assert_close((norm.running_mean, norm.running_var), (mean, variance))
    assert not any(module.training for module in model.modules())


def test_the_chosen_amount_is_larger_on_a_new_domain_than_on_the_source(model_file, frames):
    source = Predictor(load_model(model_file), CPU)
    same, new = (
        choose_amount(source, measure_statistics(source, each, range(4)), each, range(4), None)
        for each in (frames, darkened(frames))
    )
    assert same < 0.5 < new


@pytest.mark.parametrize(
    ("ratings", "chosen"),
    [([11, 17.6, 21.4, 21.5, 21.1], 0.75), ([69.8, 70.7, 70.9, 70.6, 70], 0), ([0, 0, 0, 0, 0], 0)],
)
def test_the_best_amount_is_taken_only_if_moving_pays(model_file, frames, monkeypatch, ratings, chosen):
    source, given = Predictor(load_model(model_file), CPU), iter(ratings)
    monkeypatch.setattr("urma.adapt.guard.batch_norm.stability", lambda *_: next(given))
    target = measure_statistics(source, frames, range(4))
    assert choose_amount(source, target, frames, range(4), None) == chosen


def test_a_layer_that_never_runs_keeps_its_statistics(model_file, frames):
    model = load_model(model_file)
    model.network.spare = nn.BatchNorm2d(4).eval()
    model.network.spare.running_mean.fill_(3)
    assert moved(model, frames, 1).network.spare.running_mean.tolist() == [3] * 4
