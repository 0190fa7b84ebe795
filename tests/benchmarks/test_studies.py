import json
import math

import numpy as np
import pytest
import torch
from PIL import Image

from urma.adapt.settings import METHODS
from urma.benchmarks import study
from urma.benchmarks.studies import entropy, gradients, toy
from urma.cli import main
from urma.data.classes import IGNORE
from urma.errors import InputError, UsageError


def averaged_entropy(means, variance):
    """Of sigmoid(z), where z is an even mixture of Gaussians, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    z = np.add.outer(means, nodes * math.sqrt(variance))
    p, q = 1 / (1 + np.exp(-z)), 1 / (1 + np.exp(z))
    return -((p * np.log(p) + q * np.log(q)) @ weights).mean() / weights.sum()


@pytest.mark.parametrize("distance", [0, 1, 3, 4.5, 10])
def test_entropies_match_another_quadrature(distance):
    thresholds = [-9, -1.23, 0, distance / 2]
    expected = [averaged_entropy([-distance / 2 - t, distance / 2 - t], 1) for t in thresholds]
    assert entropy.marginal_entropy(thresholds, distance) == pytest.approx(expected, rel=1e-7)
    # With t drawn as x is, x − t is a mixture with twice the variance, so one integral does for two.
    total = averaged_entropy([-distance, 0, 0, distance], 2)
    assert entropy.total_entropy(distance) == pytest.approx(total, rel=1e-6)


@pytest.mark.parametrize("distance", [0, 4, 10])
def test_a_uniform_threshold_gives_the_area_under_the_sigmoids_entropy(distance):
    assert entropy.uniform_total_entropy(distance) == pytest.approx(math.pi**2 / 3 / 60, rel=1e-7)


def test_the_midpoint_wins_from_the_distance_that_is_reported(tmp_path):
    def best_threshold(distance):
        thresholds = np.linspace(0, distance / 2, 30)
        return min(thresholds, key=lambda t: averaged_entropy([-distance / 2 - t, distance / 2 - t], 1))

    turn = study("entropy", tmp_path).numbers["midpoint_is_least_from"]
    assert best_threshold(turn - 0.02) > 0 == best_threshold(turn + 0.02)


def test_gradients_match_their_closed_forms():
    p = np.array([1e-9, 0.01, 0.3, 0.5, 0.77, 0.9999])
    q = 1 - p
    forms = {
        "entropy": (-p * np.log2(p) - q * np.log2(q), np.log2(q / p)),
        "squared": (4 * p * q, 4 * (q - p)),
    }
    for name, (loss, slope) in forms.items():
        found = gradients.measure(gradients.LOSSES[name], p.tolist())
        assert found["loss"] == pytest.approx(loss)
        assert found["by_probability"] == pytest.approx(slope)
        assert found["by_logit"] == pytest.approx(slope * p * q)


@pytest.fixture(scope="module")
def problem():
    torch.manual_seed(0)
    return toy.train_source(toy.blobs(500, 0)), toy.blobs(500, toy.DEGREES)


def test_the_toys_source_model_is_near_the_best_possible_until_the_blobs_turn(problem):
    torch.manual_seed(1)
    at_home, turned = (toy.accuracy(problem[0], toy.blobs(10_000, angle)) for angle in (0, toy.DEGREES))
    assert at_home == pytest.approx(50 * math.erfc(-1 / toy.SPREAD / math.sqrt(2)), abs=1)
    assert 60 < turned < at_home - 5


def test_the_toys_pseudo_labels_are_each_classes_surest_points(problem):
    model, target = problem
    labels = toy.pseudo_labels(model, target.points, 0.2).flatten()
    confidence, guess = model.network(target.points[..., None, None]).flatten(1).softmax(1).max(1)
    for label in 0, 1:
        kept, ignored = labels == label, (labels == IGNORE) & (guess == label)
        assert (guess[kept] == label).all()
        assert kept.sum() >= 0.2 * (guess == label).sum()
        assert confidence[kept].min() > confidence[ignored].max()


def test_the_toy_moves_only_the_extractor_and_the_noisy_decoders_reach_it(problem, monkeypatch):
    (model, target), paper = problem, METHODS["urma"]
    monkeypatch.setattr(toy, "STEPS", 10)
    adapted, plain = (
        toy.adapt_to(model, target.points, each) for each in (paper, paper.changed({"decoders": 0}))
    )
    assert adapted.head.weight.equal(model.head.weight)
    assert (
        len({each.network.extractor[0].weight.detach().numpy().tobytes() for each in (model, adapted, plain)})
        == 3
    )


def test_the_toy_repeats_itself_and_leaves_the_callers_random_state(tmp_path, monkeypatch):
    monkeypatch.setattr(toy, "STEPS", 3)
    monkeypatch.setattr(toy, "SOURCE_STEPS", 10)
    state = torch.get_rng_state()
    one, two = (study("toy", tmp_path, seeds=seeds).numbers["target_accuracy"] for seeds in (1, 2))
    assert state.equal(torch.get_rng_state())
    assert one == {name: scores[:1] for name, scores in two.items()}
    assert len(set(two["adapted"])) == 2


def test_the_command_writes_a_figure_and_numbers_whatever_urma_toml_names(cwd, capsys):
    (cwd / "urma.toml").write_text('city = "rome"\n')
    assert main(["study", "gradients", "--out", "new/folder"]) == 0
    numbers = json.loads((cwd / "new/folder/gradients.json").read_text())
    assert (numbers["format"], numbers["study"]) == (1, "gradients")
    assert Image.open(cwd / "new/folder/gradients.png").width > 1000
    assert "| 0.9999 | 13.3 | 4.00 |" in capsys.readouterr().out
    assert main(["study", "gradients", "--out", "other", "--city", "rome"]) == 2
    assert "no use for --city" in capsys.readouterr().err


def test_bad_options_are_refused(tmp_path):
    with pytest.raises(UsageError, match="Unknown study 'toys'"):
        study("toys", tmp_path)
    with pytest.raises(UsageError, match="--seeds is 0"):
        study("toy", tmp_path, seeds=0)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        study("entropy", tmp_path / "file")


def test_a_study_replaces_its_own_files_and_keeps_the_users(tmp_path):
    (tmp_path / "gradients.json").write_text("mine")
    for _ in range(2):
        study("gradients", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "gradients.1.json",
        "gradients.json",
        "gradients.png",
    }
    assert (tmp_path / "gradients.1.json").read_text() == "mine"
