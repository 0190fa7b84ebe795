"""--tune-steps: a fine-tuned DINOv2 teaches."""

from collections import Counter

import pytest

from urma.adapt import adapt
from urma.adapt.commands import rounds, tuning
from urma.adapt.state import checkpointing
from urma.adapt.teachers import labelling
from urma.adapt.training.student import Student
from urma.errors import UsageError


class Work(Counter):
    """Steps by network, and frames labelled. The step that `stop` names is cut short."""

    stop = None


@pytest.fixture
def work(monkeypatch):
    done, step, rank = Work(), Student.step, labelling.rank

    def counted(student, *arguments):
        name = student.model.name
        if done.stop == (name, done[name]):
            done.stop = None
            raise KeyboardInterrupt
        done[name] += 1
        return step(student, *arguments)

    monkeypatch.setattr(Student, "step", counted)
    monkeypatch.setattr(labelling, "rank", lambda *given: done.update(frames=len(given[0])) or rank(*given))
    return done


@pytest.fixture
def run_tuned(run_plus, reference):
    usual = {"reference": reference, "tune_steps": 3, "checks": 1, "guard": False, "batch_norm": "set"}
    return lambda out, **options: run_plus(out, **usual | options)


def test_a_run_that_is_stopped_in_the_tuning_and_after_it_repeats_nothing_and_ends_the_same(
    run_tuned, work, tmp_path, monkeypatch
):
    whole, needed = run_tuned("whole"), {"dinov2": 3, "Tiny": 3, "frames": 6}
    assert work == needed  # three frames, by the probe and then by the tuned teacher
    work.clear()
    with monkeypatch.context() as patch:
        patch.setattr(checkpointing, "LEAST_SECONDS", 0)
        work.stop = "dinov2", 2
        with pytest.raises(KeyboardInterrupt):
            run_tuned("broken")
    work.stop = "Tiny", 0
    with pytest.raises(KeyboardInterrupt):
        adapt(out=tmp_path / "broken", resume=True)
    assert not list(tmp_path.glob("broken/resume/dinov2-*.pt"))
    resumed = adapt(out=tmp_path / "broken", resume=True)
    assert work == needed
    assert resumed.adapted_weights.read_bytes() == whole.adapted_weights.read_bytes()
    assert (
        run_tuned("untuned", tune_steps=0).adapted_weights.read_bytes() != whole.adapted_weights.read_bytes()
    )


def test_the_tuned_teacher_learns_held_out_labels_only_once_they_have_measured_the_gain(
    run_tuned, city, work, tmp_path, monkeypatch
):
    given, seen, mixed_in = (
        {"labels": city["data"] / "tinytown/labels/train", "tune_steps": 1},
        [],
        rounds.mixed_in,
    )
    whole, work.stop = run_tuned("whole", **given), ("Tiny", 5)
    monkeypatch.setattr(tuning, "mixed_in", lambda *each, soft: seen.append(each[1]) or mixed_in(*each, soft))
    with pytest.raises(KeyboardInterrupt):
        run_tuned("broken", **given)
    resumed = adapt(out=tmp_path / "broken", resume=True)
    first, second = ({each.name for each in examples} for examples in seen)
    assert second - first == set(resumed.record["verdict"]["measured"]["frames"])
    assert work["dinov2"] == 2 + 2
    assert resumed.adapted_weights.read_bytes() == whole.adapted_weights.read_bytes()


def test_the_accurate_preset_tunes_and_the_run_records_it(run_plus, reference, work):
    work.stop = "dinov2", 1
    with pytest.raises(KeyboardInterrupt):
        run_plus(preset="accurate", reference=reference)
    run = run_plus("untuned", preset="accurate", checks=1)  # which has no DINOv2
    assert (run.record["preset"], run.record["settings"]["batch"]) == ("accurate", 8)


def test_tuning_with_no_dinov2_is_refused(run_plus, tmp_path):
    with pytest.raises(UsageError, match="--tune-steps fine-tunes DINOv2"):
        run_plus(tune_steps=5)
    assert not (tmp_path / "run").exists()
