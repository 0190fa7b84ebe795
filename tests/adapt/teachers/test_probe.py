"""What cleans the pseudo-labels: the probe, its fusion with the model, and the frame's edges."""

import pytest
import torch
from torch.nn import functional as F

from urma.adapt.teachers.edges import follow_edges
from urma.adapt.teachers.linear_probe import _very_few, fit_probe, fit_twice, fuse


def test_the_probe_corrects_scattered_mistakes_and_invents_no_class():
    torch.manual_seed(0)
    truth = torch.arange(3).repeat_interleave(torch.tensor([1500, 1200, 300]))
    features = 100 + 3 * torch.randn(3, 32)[truth] + torch.randn(3000, 32)
    said = torch.where(torch.rand(3000) < 0.3, truth[torch.randperm(3000)], truth)
    probe = fit_probe(features.half(), (3 * F.one_hot(said, 4) + torch.rand(3000, 4)).softmax(1))
    assert (said == truth).float().mean() < 0.9
    assert (probe(features).argmax(1) == truth).float().mean() > 0.98


def test_the_reference_overrules_an_unsure_model_and_defers_where_it_has_no_view():
    probabilities = torch.tensor([0.7, 0.3, 0]).view(1, 3, 1, 1).expand(1, 3, 8, 8)
    sure = torch.tensor([0, 2.0, 0]).view(1, 3, 1, 1)
    assert (fuse(probabilities, sure).argmax(1) == 1).all()
    assert (fuse(probabilities, 0 * sure).argmax(1) == 0).all()
    torch.testing.assert_close(fuse(probabilities, sure).sum(1), torch.ones(1, 8, 8))


def test_the_reference_overrules_a_model_that_is_sure_of_its_mistake():
    mistaken, sure = torch.tensor([[1.0, 0]]), torch.tensor([[0, 2.0]])
    assert fuse(mistaken, sure).argmax() == 1


def test_a_second_round_learns_from_the_labels_that_the_first_cleaned():
    torch.manual_seed(0)
    truth = torch.arange(3).repeat_interleave(torch.tensor([2000, 800, 200]))
    features = torch.randn(3, 32)[truth] + torch.randn(3000, 32)
    said = torch.where(torch.rand(3000) < 0.35, torch.randint(3, (3000,)), truth)
    opinions = (3 * F.one_hot(said) + torch.rand(3000, 3)).softmax(1)
    once, twice = (
        F.cross_entropy(probe(features), truth)
        for probe in (fit_probe(features, opinions, _very_few), fit_twice(features, opinions))
    )
    assert twice < 0.7 * once


@pytest.mark.parametrize("sureness", [1, 1.5, 2])
def test_the_probe_is_hardly_surer_than_a_modest_model(sureness):
    torch.manual_seed(0)
    truth = torch.arange(3).repeat(1000)
    features = 3 * torch.randn(3, 64)[truth] + torch.randn(3000, 64)
    opinions = (sureness * F.one_hot(truth) + 0.1 * torch.rand(3000, 3)).softmax(1)
    alone = fuse(torch.full_like(opinions, 1 / 3), fit_twice(features, opinions)(features))
    assert alone.argmax(1).equal(truth)
    assert abs(alone.amax(1).mean() - opinions.amax(1).mean()) <= 0.05


def test_clutter_that_the_model_half_takes_for_a_rare_class_does_not_become_it():
    torch.manual_seed(0)
    kinds = torch.arange(4).repeat_interleave(torch.tensor([5000, 5000, 900, 60]))  # clutter, then people
    features = torch.randn(4, 32)[kinds] + torch.randn(len(kinds), 32)
    said = torch.tensor([0, 1, 0, 2])[kinds]
    said[(kinds == 2) & (torch.rand(len(kinds)) < 0.6)] = 2
    sureness = torch.tensor([3, 3, 1, 3])[kinds] + torch.rand(len(kinds))
    opinions = (sureness[:, None] * F.one_hot(said)).softmax(1)

    def called_people(probe, kind):
        return (probe(features[kinds == kind]).argmax(1) == 2).float().mean()

    probe = fit_twice(features, opinions)
    assert called_people(probe, 3) > 0.9
    assert called_people(probe, 2) < 0.2 < 0.8 < called_people(fit_probe(features, opinions), 2)


def test_a_border_that_is_a_little_off_moves_to_the_frames_edge():
    columns = torch.arange(32).expand(1, 16, 32)
    probabilities = F.one_hot((columns >= 17).long()).permute(0, 3, 1, 2).float()
    for brightness in 200, 10:
        pixels = (brightness * (columns >= 16)).float().expand(1, 3, 16, 32)
        drawn = follow_edges(probabilities, pixels, 2)
        assert drawn.argmax(1).equal((columns >= 16).long())
        torch.testing.assert_close(drawn.sum(1), torch.ones(1, 16, 32))
