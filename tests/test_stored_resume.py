"""A run that was stopped in resume format 2 goes on from all that it had saved.

tests/stored/2-resume holds a run with --labels that was stopped at step 7 of 10, in its second round, and its
finished twin. The model and the city are those of tests/stored/1, and the reference is that of 1-defaults.
"""

import shutil
from pathlib import Path

import pytest

from support.stored import distance, resume
from urma.adapt import adapt
from urma.runs.folder import open_run

STORED = Path(__file__).with_name("stored")


def test_a_stopped_run_ends_where_its_twin_did_with_the_gain_that_it_had_measured(cwd, caplog):
    shutil.copytree(STORED / "2-resume", cwd, dirs_exist_ok=True)
    inputs = {"data": STORED / "1/data", "city": "tinytown", "reference": STORED / "1-defaults/reference"}
    run, twin = resume(adapt, **inputs, out="stopped"), open_run("finished")
    assert distance(run.adapted_weights, twin.adapted_weights, run.source_weights) < 0.05
    now, then = (each.record["verdict"] for each in (run, twin))
    assert [check["step"] for check in now["checks"]] == [check["step"] for check in then["checks"]]
    assert now["measured"]["gain"] == pytest.approx(then["measured"]["gain"])
    assert not [text for text in caplog.messages if "damaged" in text or "lost" in text]
