"""Choosing a student. Times come from a table or a file here, so that no test depends on the clock."""

import json
from contextlib import nullcontext

import numpy as np
import pytest

from support import tiny
from support.offline import skip_imagenet
from urma.adapt import distil
from urma.adapt.commands.budget import MARGIN, Budget, Candidates, NoSlower
from urma.adapt.models.model import load_model
from urma.data.images import Size
from urma.errors import InputError, UsageError
from urma.metrics.timings import Timing, Timings, write_timings


def timing(student, ms):
    return Timing(student.name, str(student.size), ms, 100, "openvino", "cpu", "int8")


def milliseconds(at):
    """The two DINOv2s, and then ResNets that each take 0.8 of the one before."""
    return (1200, 400)[at] if at < 2 else 80 * 0.8 ** (at - 2)


class Table(list):
    """A timer that lists the students that it timed."""

    def __bool__(self):
        return True

    def __call__(self, ladder, backend, precision):
        def time(student):
            self.append(student)
            return timing(student, milliseconds(ladder.students().index(student)))

        return nullcontext(time)


@pytest.fixture
def ladder(tmp_path):
    return Candidates(
        load_model(tiny.write_model(tmp_path)), Size(896, 272), np.zeros((370, 1226, 3), np.uint8)
    )


@pytest.fixture
def timings(ladder, tmp_path):
    rows = (timing(student, milliseconds(at)) for at, student in enumerate(ladder.students()))
    write_timings(tmp_path / "timings.json", Timings(ladder.identity(), {"processor": "ARM"}, tuple(rows)))
    return tmp_path / "timings.json"


@pytest.mark.parametrize(
    ("budget", "rung"),
    [
        ({"latency": 5000}, 0),
        ({"latency": 500}, 1),
        ({"speedup": 0.2}, 1),
        ({"latency": 150}, 2),
        ({"speedup": 5}, 9),
        ({"latency": 80 * 0.8**3 * 1.01}, 6),
    ],
)
def test_the_first_student_with_time_to_spare_is_found_without_timing_all(budget, rung, ladder, timings):
    expected, timer = ladder.students()[rung], Table()
    chosen = Budget(**budget).choose(ladder, timer)["chosen"]
    assert (chosen["student"], chosen["size"]) == (expected.name, str(expected.size))
    assert len(timer) <= 4
    assert Budget(**budget, timings=timings).choose(ladder)["chosen"] == chosen


@pytest.mark.parametrize("budget", [Budget(latency=150), Budget(speedup=1), NoSlower(speedup=0.01)], ids=repr)
def test_dinov2_is_not_exported_where_it_could_not_be_chosen(budget, ladder):
    assert budget.choose(ladder, timer := Table())["chosen"]["student"] == "resnet18-2222"
    assert not any(student.is_dinov2 for student in timer)


def test_timings_from_before_dinov2_was_on_offer_still_serve(ladder, timings):
    content = json.loads(timings.read_text())
    timings.write_text(json.dumps(content | {"timings": content["timings"][2:]}))
    assert Budget(latency=5000, timings=timings).choose(ladder)["chosen"]["student"] == "resnet18-2222"


def test_a_refusal_offers_the_least_time_and_a_budget_that_is_then_met(ladder):
    with pytest.raises(InputError, match=f"{milliseconds(len(ladder.students()) - 1):.3g} ms") as refusal:
        Budget(latency=0.01).choose(ladder, timer := Table())
    assert len(timer) == 2
    for name in "latency", "speedup":
        budget = Budget(
            **{name: float(str(refusal.value).rpartition(f"--{name} ")[2].split()[0].rstrip(","))}
        )
        assert 1 <= budget.slack(Timing(**budget.choose(ladder, Table())["chosen"])) < MARGIN


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda file: file["teacher"].update(weights="0"), "another teacher: not the same weights"),
        (lambda file: file["teacher"].update(classes=["a", "b"]), "not the same classes"),
        (lambda file: file.update(format=2), "Upgrade urma"),
        (lambda file: file.update(timings=[]), "times none"),
        (lambda file: file["timings"][0].update(ms=0), "holds no timings"),
        (lambda file: file.pop("timings"), "urma time wrote"),
    ],
)
def test_timings_of_another_teacher_or_damaged_ones_are_refused(damage, said, ladder, timings):
    damage(content := json.loads(timings.read_text()))
    timings.write_text(json.dumps(content))
    with pytest.raises(InputError, match=said):
        Budget(speedup=2, timings=timings).choose(ladder)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"speedup": 2, "latency": 3}, "--speedup and --latency each"),
        ({"latency": 3, "student": "resnet18-011"}, "--latency and --student each"),
        ({"speedup": 2, "size": "32x32"}, "chooses the size"),
        ({"speedup": 0}, "--speedup"),
        ({"latency": float("nan")}, "--latency"),
        ({"student": "resnet18-011", "timings": "timings.json"}, "serves a budget"),
    ],
)
def test_options_at_odds_are_refused_before_anything_is_read(given, said, cwd):
    with pytest.raises(UsageError, match=said):
        distil("absent.toml", **given)


def test_a_run_records_its_choice_and_is_not_timed_again(cwd, monkeypatch):
    skip_imagenet(monkeypatch)
    given = {"model": tiny.write_model(cwd), "images": tiny.write_city(cwd, "town") / "images/train"}
    with pytest.raises(InputError, match="least time on offer"):
        distil(**given, speedup=1000, timer=Table(), out="run")
    assert not (cwd / "run").exists()
    run = distil(**given, speedup=5, steps=1, timer=(timer := Table()), out="run")
    chosen, count = run.record["budget"]["chosen"], len(timer)
    assert (run.record["speedup"], len(run.record["budget"]["timings"])) == (5, count)
    assert (run.record["student"], str(run.size)) == (chosen["student"], chosen["size"])
    run.update(finished=False)
    with pytest.raises(UsageError, match="--speedup: 5 in the run, 6 now"):
        distil(out="run", resume=True, speedup=6)
    assert distil(out="run", resume=True, speedup=5, timer=timer).record["budget"]["chosen"] == chosen
    assert len(timer) == count
