"""A distilled run of format 2 still opens whole.

tests/stored/2-distilled holds a finished run with its export, and its twin that was stopped at step 15 of 30.
Their teacher was an adapted run, which is gone. The city is that of tests/stored/1.
"""

import shutil
from pathlib import Path

import pytest

from support.stored import distance, resume
from urma.adapt import distil
from urma.benchmarks import bench

STORED = Path(__file__).with_name("stored")
CITY = {"data": STORED / "1/data", "city": "tinytown"}


@pytest.fixture(autouse=True)
def stored(cwd):
    shutil.copytree(STORED / "2-distilled", cwd, dirs_exist_ok=True)


def test_source_teacher_student_and_export_are_benched():
    rows = bench("finished", **CITY, backend="onnxruntime", device="cpu", memory=False).rows
    assert [row.name for row in rows] == ["source", "teacher", "student", "student"]
    assert min(row.miou for row in rows) > 75


def test_a_stopped_run_ends_near_the_finished_one():
    run = resume(distil, **CITY, out="stopped")
    start = STORED / "1/model/tiny.safetensors"
    assert distance(run.student_weights, "finished/student.safetensors", start) < 0.5
