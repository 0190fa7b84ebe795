"""The choice and the verdict, from given signs."""

import pytest
import torch

from urma.adapt.guard.choice import LEAST_FAMILIARITY, Check, Evidence, choose
from urma.adapt.guard.verdict import Case, Labels, decide

NAMES, SHARES = ("road", "sky", "car"), [60, 35, 5]
EVIDENCE = Evidence(7, SHARES, 0.95)
FOREIGN = EVIDENCE._replace(familiarity=LEAST_FAMILIARITY / 2)


def checks(*separabilities, last_shares=SHARES):
    """The source model's check, then one for every ten steps."""
    made = [
        Check(10 * place or None, 50, 50, SHARES, None, sign) for place, sign in enumerate(separabilities)
    ]
    return [*made[:-1], made[-1]._replace(shares=last_shares)]


def verdict_on(run, evidence=EVIDENCE, guarded=False, **more):
    return decide(Case(run, evidence, NAMES, guarded, **more)).record()


def outcome(run, evidence=EVIDENCE, doubt=None):
    return verdict_on(run, evidence, doubt=doubt)["outcome"]


def test_the_best_checkpoint_is_chosen_only_if_it_clearly_beats_the_source():
    assert choose(checks(50, 70, 80, 60), EVIDENCE).step == 20
    assert choose(checks(50, 51, 40), EVIDENCE).step is None


def test_the_lift_that_training_gives_any_model_is_no_gain_and_no_loss():
    source, trained = checks(65, 70)
    moved = trained._replace(step=0)
    assert choose([source, trained], EVIDENCE) is source
    assert choose([source, moved, trained], EVIDENCE) is moved
    assert outcome([source, trained]) == outcome(checks(65, 65)) == "unclear"


def test_a_model_with_many_absent_classes_is_asked_no_more_than_another():
    assert outcome(checks(5, 6.5)) == outcome(checks(50, 65)) == "better"


@pytest.mark.parametrize("separability", [None, 45])
def test_agreement_with_its_own_labels_never_speaks_for_a_checkpoint(separability):
    run = [
        Check(None, 27, 50, SHARES, None, separability and 50),
        Check(0, 82, 38, SHARES, None, separability),
    ]
    assert (choose(run, EVIDENCE).step, outcome(run)) == (None, "worse")


def test_classes_that_traded_places_are_worse_however_well_they_separate():
    source, traded = checks(50, 90)
    run = [source, traded._replace(agreement=20)]
    assert (choose(run, EVIDENCE).step, outcome(run)) == (None, "worse")


@pytest.mark.parametrize(
    ("evidence", "words"), [(FOREIGN, "under a flip or zoom"), (EVIDENCE._replace(frames=0), "a copy of one")]
)
def test_signs_count_for_nothing_without_evidence(evidence, words):
    run = checks(50, 90)
    assert (choose(run, evidence).step, outcome(run, evidence)) == (None, "unclear")
    for guarded in False, True:
        assert words in verdict_on(run, evidence, guarded)["text"]


def test_a_gain_on_a_wrongly_fed_model_is_not_called_better():
    assert outcome(checks(5, 20), doubt="Its [input] looks wrong.") == "unclear"


def test_validation_overrules_every_sign():
    run = [
        check._replace(validation=miou) for check, miou in zip(checks(50, 20, 90), (40, 45, 30), strict=True)
    ]
    assert choose(run, FOREIGN).step == 10
    assert "from 40.0 to 45.0" in verdict_on(run, FOREIGN, True)["text"]
    assert outcome(run) == "worse"


@pytest.mark.parametrize(
    ("sign", "kept", "expected"),
    [(90, 1, "better"), (50, 1, "unclear"), (10, 1, "worse"), (10, 0, "source")],
)
def test_every_verdict_says_that_it_is_an_estimate(sign, kept, expected):
    run = checks(50, sign)
    verdict = verdict_on(run, guarded=not kept)
    assert (verdict["outcome"], verdict["estimate"], verdict["vanishing"]) == (expected, True, [])
    assert "This is an estimate without labels, from 7 of the frames." in verdict["text"]


@pytest.mark.parametrize(
    ("kept", "expected", "words"),
    [(1, "better", "Shrinking fourfold: car."), (0, "source", "Shrinking fourfold by the last step: car.")],
)
def test_a_vanishing_class_is_named_and_may_be_the_gain(kept, expected, words):
    run = checks(50, 70 if kept else 50, last_shares=[64.9, 35, 0.1])
    verdict = verdict_on(run, guarded=not kept)
    assert (verdict["vanishing"], verdict["outcome"]) == (["car"], expected)
    assert words in verdict["text"]


def test_a_class_that_only_the_source_model_saw_is_not_vanishing():
    run = checks(50, 80, last_shares=[65, 35, 0])
    assert verdict_on(run, EVIDENCE._replace(shares=[65, 35, 0]))["vanishing"] == []


def test_a_swelling_class_is_named():
    run = checks(50, 20, last_shares=[30, 20, 50])
    assert "Growing fourfold: car." in verdict_on(run, EVIDENCE)["text"]


def pair(source, trained, step=10):
    """From each one's separability, consistency and edges."""
    return [Check(None, 50, 50, SHARES, None, *source), Check(step, 60, 50, SHARES, None, *trained)]


def test_smoother_labels_that_are_no_nearer_the_teacher_are_no_gain():
    source, trained = pair((46, 0.62, 1.5), (50, 0.74, 1.6))
    assert outcome([source, trained]) == "better"
    assert outcome([source, trained._replace(agreement=50.5)]) == "unclear"


def test_training_that_leaves_the_teacher_does_not_displace_moved_statistics():
    source, trained = pair((10, 0.4, 1.3), (24, 0.78, 1.4))
    moved = trained._replace(step=0, separability=20, agreement=75)
    assert choose([source, moved, trained], EVIDENCE) is moved
    assert choose([source, moved, trained._replace(agreement=75)], EVIDENCE).step == 10


def test_a_trained_checkpoint_must_be_more_consistent_too():
    assert outcome(pair((65, 0.91, 2), (75, 0.92, 2))) == "unclear"
    assert outcome(pair((70, 0.71, 2), (75, 0.78, 2))) == "better"
    assert outcome(pair((65, 0.91, 2), (75, 0.91, 2), step=0)) == "better"


def test_borders_that_have_left_the_frames_edges_are_worse_however_well_they_separate():
    run = pair((60, 0.5, 2), (85, 0.9, 1.1))
    assert (choose(run, EVIDENCE).step, outcome(run)) == (None, "worse")


@pytest.mark.parametrize("step", [0, 10])
def test_no_gain_is_claimed_on_frames_of_another_subject(step):
    verdict = verdict_on(pair((10, 0.29, 1), (14, 0.4, 1.2), step), guarded=True)
    assert verdict["outcome"] == "source"
    assert "may not show what it was trained for" in verdict["text"]


def test_thin_classes_that_new_statistics_bring_back_are_a_gain():
    assert outcome(pair((50, 0.1, 1.2), (62, 0.45, 2.4), step=0)) == "better"


def scores(*right):
    """Confusion matrices of frames with this many of each class's 100 pixels right."""
    return torch.tensor([[[each, 100 - each], [100 - each, each]] for each in right])


def test_the_noisier_the_difference_the_more_labels_it_asks_for():
    def wanted(*right):
        source, trained = checks(50, 51)
        run = [
            source._replace(to_teacher=scores(80, 80, 80, 80)),
            trained._replace(to_teacher=scores(*right)),
        ]
        return int(verdict_on(run)["text"].split("About ")[1].split()[0])

    assert wanted(82, 82, 83, 82) < wanted(70, 95, 72, 91)


@pytest.mark.parametrize(("guarded", "expected", "step"), [(False, "worse", 20), (True, "source", None)])
def test_a_large_measured_loss_is_not_unclear_however_wide_its_interval(guarded, expected, step):
    matrices = scores(90, 90, 90), scores(95, 40, 85), scores(91, 91, 91)
    run = [check._replace(to_labels=each) for check, each in zip(checks(50, 60, 60), matrices, strict=True)]
    verdict = verdict_on(run, guarded=guarded, labels=Labels(6, ["a", "b", "c"], 10))
    assert verdict["measured"]["gain"] < -20 < 0 < verdict["measured"]["interval"][1]
    assert (verdict["outcome"], verdict["step"], verdict["estimate"]) == (expected, step, False)
