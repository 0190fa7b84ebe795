import logging

import pytest

from urma.system import progress
from urma.system.progress import duration, track


@pytest.fixture
def work(monkeypatch, caplog):
    """Goes through a stage whose items take some seconds each, and gives all the lines so far."""
    clock = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: clock[0])
    monkeypatch.setattr(progress, "_stages", progress._Stages())
    caplog.set_level(logging.INFO, "urma")

    def run(seconds, *arguments):
        for _ in track(*arguments):
            clock[0] += seconds
        return caplog.messages

    return run


def test_a_file_gets_a_line_at_the_start_and_one_a_minute_with_the_time_left(work):
    assert work(2, range(100), "Labelling") == [
        "Labelling: 0 of 100",
        "Labelling: 30 of 100, about 2 min left",
        "Labelling: 60 of 100, about 80 s left",
        "Labelling: 90 of 100, about 20 s left",
    ]


def test_the_time_left_is_the_whole_runs_though_each_round_is_under_a_minute(work):
    work(4, range(10), "Adapting", 2000, 0)
    assert work(4, range(10), "Adapting", 2000, 10)[1:] == [
        "Adapting: 10 of 2,000",
        "Adapting: 15 of 2,000, about 2 h 12 min left",
    ]


def test_a_stage_with_nothing_to_do_is_silent_and_one_of_unknown_length_promises_nothing(work):
    assert work(1, [], "Labelling") == []
    assert work(40, iter("abc"), "Reading") == ["Reading", "Reading: 2"]


@pytest.mark.parametrize(("seconds", "text"), [(0.1, "1 s"), (3599, "1 h 0 min"), (600, "10 min")])
def test_duration(seconds, text):
    assert duration(seconds) == text
