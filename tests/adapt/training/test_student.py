from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn

from support import tiny
from urma.adapt.compute.devices import Compute
from urma.adapt.data.targets import Targets
from urma.adapt.models.model import as_pixels, load_model
from urma.adapt.settings import settings_for
from urma.adapt.training.auxiliary_decoders import NoisyModel
from urma.adapt.training.ema import ModelEma
from urma.adapt.training.losses import entropy_loss, label_loss, uncertainty_loss
from urma.adapt.training.student import Student

CPU = Compute(torch.device("cpu"))


class Batch(NamedTuple):
    pixels: torch.Tensor
    targets: Targets
    rate: torch.Tensor = torch.ones(())


@pytest.fixture
def model(model_file):
    """The tiny model, with BatchNorm in its head too."""
    torch.manual_seed(0)
    model = load_model(model_file)
    model.network.head = nn.Sequential(nn.BatchNorm2d(16), nn.Conv2d(16, 3, 3, 1, 1))
    return model.eval()


@pytest.fixture
def batch():
    frames, labels = zip(*(tiny.scene(np.random.default_rng(seed)) for seed in range(2)), strict=True)
    return Batch(as_pixels(frames), Targets.unpack(torch.from_numpy(np.stack(labels))[:, None]))


def moved_by_steps(student, batch):
    """The names of the tensors that change, and of those that do not."""
    before = {key: value.clone() for key, value in student.noisy.weights().items()}
    for _ in range(2):
        student.step(*batch)
    moved = {key for key, value in student.noisy.weights().items() if not value.equal(before[key])}
    return moved, before.keys() - moved


@pytest.mark.parametrize("single_decoder", [False, True])
def test_everything_moves_but_the_main_decoder_and_its_batch_norm(model, batch, single_decoder):
    student = Student(model, settings_for("urma", lr=0.01, single_decoder=single_decoder), CPU)
    moved, still = moved_by_steps(student, batch)
    assert still == model.head.state_dict(prefix="network.head.").keys()
    assert {"network.backbone.0.weight", "network.backbone.1.running_mean"} <= moved
    decoders = {key.split(".")[1] for key in moved if key.startswith("auxiliary.")}
    assert decoders == (set() if single_decoder else set("01234"))


def test_the_authors_setting_moves_the_main_decoder_too(model, batch):
    student = Student(model, settings_for("urma-code", lr=0.01), CPU)
    assert moved_by_steps(student, batch)[1] == set()
    assert len(student.noisy.auxiliary) == 4


@pytest.mark.parametrize(("method", "rates"), [("urma", (1, 0, 10)), ("urma-code", (3, 10, 10))])
def test_a_first_step_is_sgd_at_each_parts_rate(model, batch, method, rates):
    student = Student(model, settings_for(method, lr=0.1), CPU)
    weights = model.network.backbone[0].weight, model.head[1].weight, student.noisy.auxiliary[0][1].weight
    before, gradients = [weight.detach().clone() for weight in weights], {}
    for place, weight in enumerate(weights):
        if weight.requires_grad:
            weight.register_hook(lambda gradient, place=place: gradients.update({place: gradient.clone()}))
    student.step(*batch)
    for place, (old, new, rate) in enumerate(zip(before, weights, rates, strict=True)):
        expected = old - 0.1 * rate * (gradients.get(place, 0) + 5e-4 * old)
        torch.testing.assert_close(new.detach(), expected, rtol=0, atol=2e-7)


def test_the_loss_is_labels_plus_entropy_plus_a_tenth_of_uncertainty(model, batch):
    student = Student(model, settings_for("urma"), CPU)
    torch.manual_seed(1)
    found = student.losses(batch.pixels, batch.targets, torch.ones(2))[0]
    torch.manual_seed(1)
    logits, main, noisy = student.noisy(batch.pixels)
    expected = (
        label_loss(logits.log_softmax(1), batch.targets)
        + entropy_loss(logits)
        + 0.1 * uncertainty_loss(main, noisy)
    )
    assert found.item() == pytest.approx(expected.item())


@pytest.mark.parametrize("single_decoder", [False, True])
def test_uncertainty_alone_reaches_the_backbone(model, batch, single_decoder):
    only = {"label_weight": 0, "entropy_weight": 0, "weight_decay": 0, "single_decoder": single_decoder}
    moved, _ = moved_by_steps(Student(model, settings_for("urma", lr=0.1, **only), CPU), batch)
    assert "network.backbone.0.weight" in moved


def test_a_batch_with_no_label_leaves_everything_finite(model, batch):
    student = Student(model, settings_for("urma"), CPU)
    losses = student.step(
        *batch._replace(targets=Targets.unpack(torch.full_like(batch.targets.classes, 255)))
    )
    assert losses[1] == 0
    assert all(value.isfinite().all() for value in (losses, *student.noisy.weights().values()))


def test_auxiliary_decoders_are_fresh_and_work_at_feature_resolution(model, batch):
    noisy_model = NoisyModel(model, 5, 0.5)
    heads = model.head, *noisy_model.auxiliary
    assert len({head[1].weight.sum().item() for head in heads}) == 6
    logits, main, noisy = noisy_model(batch.pixels)
    assert logits.equal(model(batch.pixels))
    assert [maps.shape for maps in (main, *noisy)] == [(2, 3, 12, 16)] * 6


@pytest.mark.parametrize("shared", [False, True])
def test_each_decoder_loses_its_own_whole_channels(model, batch, shared):
    model.network.backbone[-1] = nn.Sigmoid()  # so that no feature is zero by itself
    noisy_model, seen = NoisyModel(model, 5, 0.75, shared), []
    for head in model.head, *noisy_model.auxiliary:
        head.register_forward_pre_hook(lambda _head, inputs: seen.append(inputs[0]))
    noisy_model(batch.pixels)
    clean, *damaged = seen
    assert clean.all()
    kept = torch.stack(damaged).any((3, 4), keepdim=True)
    torch.testing.assert_close(torch.stack(damaged), clean * kept / 0.25)
    assert len(kept.unique(dim=0)) == 5
    assert 0.15 < kept.float().mean() < 0.35


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.scores = nn.Linear(16, 3)

    def forward(self, maps, *, tokens, shape):
        return {"out": self.scores(tokens + maps[0].flatten(2).mT).mT.unflatten(2, shape)}


def test_a_head_may_take_lists_keywords_and_tokens(model, batch):
    def forward(image):
        maps = network.backbone(image).sigmoid()
        return network.head([maps], tokens=maps.flatten(2).mT, shape=maps.shape[2:])

    network, seen = model.network, {}
    network.head, network.forward = TwoInputs(), forward
    noisy_model = NoisyModel(model, 1, 0.5)
    noisy_model.auxiliary[0].register_forward_pre_hook(
        lambda _head, args, kwargs: seen.update(kwargs, maps=args[0][0]), with_kwargs=True
    )
    assert noisy_model(batch.pixels).noisy[0].shape == (2, 3, 12, 16)
    for by_channel in seen["maps"].flatten(2), seen["tokens"].mT:
        assert by_channel.any(2).equal(by_channel.all(2))
        assert 0 < by_channel.any(2).float().mean() < 1


@pytest.mark.parametrize(("anchor", "moved"), [(0, 1 / 4), (20, 1 / 4 * 60 / 80)])
def test_the_teacher_is_a_moving_average_of_the_student_held_back_by_its_anchor(model, batch, anchor, moved):
    student = Student(model, settings_for("urma", lr=0.1, average=0.1, anchor=anchor), CPU)
    teacher = ModelEma(model, student.settings.averaging, steps=40, frames=60)
    mean, value = (each.network.backbone[0].weight for each in (teacher.model, model))
    before = mean.clone()
    student.step(*batch)
    assert mean.equal(before)
    assert not value.equal(before)
    teacher.update()
    torch.testing.assert_close(mean, (1 - moved) * before + moved * value)
