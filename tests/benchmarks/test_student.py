"""A distilled run, exported and benched."""

import re
from functools import partial

import pytest

from support import tiny
from urma import benchmarks
from urma.adapt import distil
from urma.benchmarks import measure
from urma.cli.report import show_report
from urma.export import engine, export
from urma.runtime import Segmenter

bench = partial(benchmarks.bench, memory=False, device="cpu", backend="onnxruntime")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    teacher = tiny.adapted_run(folder, guard=False)
    student = distil(teacher, student=folder / "tiny/model.toml", size="48x32", steps=2, out=folder / "small")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measure, "MAX_CALLS", 2)
        patch.setattr(engine, "installed", list)
        export(student, allow_worse=True)
        yield teacher, student


def text(report):
    return " ".join(
        re.sub(r"<style>.*</style>|<[^>]*>", " ", report.page("tinytown").read_text(), flags=re.S).split()
    )


def test_the_export_is_the_student(runs):
    with Segmenter(runs[1].folder) as segmenter:
        assert (segmenter.info.model, str(segmenter.info.size)) == ("student", "48x32")


def test_source_teacher_and_student_are_benched_together(runs, capsys):
    report, alone = bench(runs[1]), bench(runs[0])
    assert [(row.name, row.model, row.size, row.backend) for row in report.rows] == [
        ("source", "source", "64x48", "torch"),
        ("teacher", "adapted", "64x48", "torch"),
        ("student", "student", "48x32", "torch"),
        ("student", "student", "48x32", "onnxruntime"),
    ]
    source, teacher, student, exported = (row.miou for row in report.rows)
    assert [source, teacher] == [row.miou for row in alone.rows]
    assert exported == pytest.approx(student, abs=0.05)
    (gain,) = report.gains
    assert (gain.before, gain.after, gain.points) == ("teacher", "student", student - teacher)
    assert f"{teacher:.1f} teacher {student:.1f} student" in text(report)
    assert "dapted" not in text(report)
    assert report.page("tinytown").read_text().count('<circle class="point') == len(report.rows)
    show_report(report)
    assert "from teacher to student" in capsys.readouterr().out


def test_a_teacher_is_shown_once_beside_its_own_run(runs, tmp_path):
    report = bench(runs, reports=tmp_path)
    assert [one.name for one in report.models] == ["source", "run adapted", "small student"]
    assert (report.gains[1].before, report.gains[1].after) == ("run adapted", "small student")


def test_a_teacher_that_was_never_adapted_is_the_source(runs, tmp_path):
    model, data = runs[0].folder.with_name("tiny") / "model.toml", runs[0].record["data"]
    tiny.write_city(runs[0].folder.with_name("data"), "other")
    run = distil(model, student=model, data=data, city="tinytown", steps=1, out=tmp_path / "run")
    report = bench(run, city=["tinytown", "other"])
    assert [(row.name, row.model) for row in report.rows[:2]] == [("teacher", "source"), ("student",) * 2]
    assert "<th>Teacher</th><th>Student</th>" in report.table(".html").read_text()
