import shutil

import numpy as np
import pytest
from PIL import Image

from support import tiny
from urma.adapt import adapt, distil, train
from urma.adapt.models.model import load_model
from urma.adapt.teachers import labelling
from urma.adapt.training.student import Student
from urma.cli.main import main
from urma.data.images import Size
from urma.errors import InputError, UsageError
from urma.runs.folder import open_run
from urma.runs.lineage import first_source


@pytest.fixture
def student(tmp_path, edit):
    """A model file with no weights."""
    path = tiny.write_model(tmp_path / "pupil")
    edit(path, 'weights = "tiny.safetensors"\n', "")
    return path


@pytest.fixture
def teacher(run_plus):
    return run_plus("teacher", guard=False)


@pytest.fixture
def run_distil(student, tmp_path):
    def run(model, out="distilled", **options):
        usual = {"student": student, "steps": 4, "size": "48x32", "device": "cpu", "checks": 1}
        return distil(model, **usual | options, out=tmp_path / out)

    return run


def same_weights(one, other):
    ours, theirs = one.network.state_dict(), other.network.state_dict()
    return ours.keys() == theirs.keys() and all(ours[key].equal(theirs[key]) for key in ours)


def test_a_student_with_random_weights_learns_to_label_as_its_teacher_does(run_distil, model_file, city):
    run = run_distil(model_file, **city, steps=40, lr=0.01)
    verdict = run.record["verdict"]
    assert (verdict["outcome"], verdict["lost"]) == ("close", [])
    assert list(verdict["agreement"]["iou"]) == ["road", "sky", "car"]
    frame, truth = tiny.scene(np.random.default_rng(7))
    assert (load_model(run).segment(frame, run.size) == truth).mean() > 0.9


def test_a_student_that_has_not_learnt_is_called_worse(run_distil, model_file, city):
    assert run_distil(model_file, **city, steps=1, lr=1e-9).record["verdict"]["outcome"] == "worse"


def test_the_run_holds_student_teacher_and_source_after_the_others_are_gone(
    run_distil, teacher, model_file, student
):
    source, adapted = load_model(model_file), load_model(teacher)
    run = run_distil(teacher)
    for folder in teacher.folder, model_file.parent, student.parent:
        shutil.rmtree(folder)
    moved = run.folder.rename(run.folder.with_name("moved"))
    assert (run.record["format"], run.record["command"], run.product) == (2, "distil", "student")
    assert teacher.record["format"] == 1
    assert same_weights(load_model(moved, "source"), source)
    assert same_weights(load_model(moved, "teacher"), adapted)
    assert (load_model(moved).size, load_model(moved, "teacher").size) == (Size(48, 32), Size(64, 48))


def test_a_distilled_run_is_adapted_and_distilled_again(run_distil, model_file, city, tmp_path):
    first = run_distil(model_file, **city)
    again = run_distil(first, "again")
    adapted = adapt(first, **city, method="bn", judge="none", out=tmp_path / "adapted")
    assert same_weights(load_model(again, "teacher"), load_model(first))
    assert same_weights(load_model(adapted, "source"), load_model(first))
    shutil.rmtree(first.folder)
    for run in again, adapted:
        assert same_weights(load_model(first_source(run).model_file), load_model(model_file))


def test_a_resumed_run_equals_an_unbroken_one_and_the_teacher_sees_each_frame_once(
    run_distil, teacher, student, tmp_path, monkeypatch
):
    whole, seen, steps = run_distil(teacher, "whole"), [], iter(range(100))
    rank, step = labelling.rank, Student.step

    def stop_once(*arguments):
        if next(steps) == 2:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(labelling, "rank", lambda *given: seen.append(len(given[0])) or rank(*given))
    monkeypatch.setattr(Student, "step", stop_once)
    with pytest.raises(KeyboardInterrupt, match="urma distil --resume"):
        run_distil(teacher, "broken")
    with pytest.raises(UsageError, match="--size: 48x32 in the run"):
        distil(size="64x48", out=tmp_path / "broken", resume=True)
    shutil.rmtree(teacher.folder)
    shutil.rmtree(student.parent)
    resumed = distil(out=tmp_path / "broken", resume=True)
    assert resumed.student_weights.read_bytes() == whole.student_weights.read_bytes()
    assert seen == [3]


def test_the_mask_comes_from_the_run_for_its_own_frames_only(run_distil, run_plus, city, tmp_path):
    mask = np.zeros((48, 64), np.uint8)
    mask[40:] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    teacher = run_plus("teacher", ignore=tmp_path / "mask.png", checks=1)
    copy = shutil.copytree(city["data"] / "tinytown/images/train", tmp_path / "copy")
    assert run_distil(teacher, "own", images=copy).ignore_mask.exists()
    assert not run_distil(teacher, "other", images=city["data"] / "tinytown/images/test").ignore_mask.exists()


def test_dinov2_cleans_the_labels_where_it_did_so_for_the_teacher_and_the_guard_approved(
    run_distil, run_plus, reference
):
    teacher, runs = run_plus("teacher", reference=reference, checks=1), {}
    for outcome in "better", "source":
        teacher.update(verdict={"outcome": outcome})
        runs[outcome] = run_distil(teacher, outcome)
    assert [run.record["reference"] for run in runs.values()] == [str(reference), "none"]
    assert not same_weights(*map(load_model, runs.values()))
    runs["better"].update(verdict={"outcome": "close"})
    assert run_distil(runs["better"], "again").record["reference"] == str(reference)


def test_a_class_that_the_student_has_lost_is_named(run_distil, model_file, city, student, edit):
    edit(
        student.with_name("tiny_net.py"),
        "F.interpolate(logits,",
        "F.interpolate(logits - 99 * (logits.new_ones(3).cumsum(0) == 3).view(3, 1, 1),",
    )
    verdict = run_distil(model_file, **city).record["verdict"]
    assert (verdict["outcome"], verdict["agreement"]["iou"]["car"]) == ("worse", 0)
    assert "car" in verdict["lost"]
    assert "It has lost" in verdict["text"]


def test_frames_that_have_moved_are_asked_for(run_distil, teacher, city):
    moved = city["data"].rename(city["data"].with_name("elsewhere"))
    with pytest.raises(InputError, match=r"are not where they were.*--images DIR or --data DIR"):
        run_distil(teacher)
    assert run_distil(teacher, data=moved).record["frames"] == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "does not learn"),
        ({"steps": None, "minutes": 0}, "Give more --minutes"),
        ({"student": None}, "--student"),
        ({"student": "resnet18-9"}, "neither a model that exists nor a name"),
    ],
)
def test_a_refusal_leaves_no_run(run_distil, model_file, city, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        run_distil(model_file, **city, **options)
    assert not (tmp_path / "distilled").exists()


def test_a_student_with_other_classes_is_refused(run_distil, model_file, city, student, edit):
    edit(student.with_name("classes.csv"), "car", "bus")
    with pytest.raises(InputError, match="the teacher has road, sky and car"):
        run_distil(model_file, **city)


def test_the_command_takes_the_newest_run_in_either_spelling(city, cwd, model_file, capsys):
    shutil.copy(model_file.with_name("classes.csv"), cwd)
    (cwd / "large.toml").write_text('build = "resnet18-111"\nclasses = "classes.csv"\n[input]\n')
    teacher = train(model="large.toml", **city, steps=1, device="cpu")
    assert main(["distill", "--student", "resnet18-011", "--steps", "1"]) == 0
    assert "IoU with the teacher: " in capsys.readouterr().out
    run = open_run()
    assert (run.folder.name, run.record["model"]) == ("tinytown-student-1", str(teacher.folder.resolve()))
    assert load_model(run).classes == load_model(model_file).classes
    assert adapt(run, **city, steps=1, reference="none", checks=1, device="cpu").record["finished"]
