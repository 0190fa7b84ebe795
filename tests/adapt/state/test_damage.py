"""A stopped run's files are cut or altered, and it is resumed."""

import itertools
import shutil
from pathlib import Path

import pytest

from support import tiny
from urma import InputError
from urma.adapt import adapt, distil
from urma.adapt.state import checkpointing
from urma.adapt.training.student import Student

RUN = Path("run")
STATE, TEACHER = RUN / "resume/state.pt", RUN / "resume/after-state/round-1/average.pt"
LABEL = TEACHER.with_name("rankings") / "1.pt"


def stop(owner, name, call, work):
    real, count = getattr(owner, name), itertools.count(1)

    def stopping(*arguments):
        if next(count) >= call:
            raise KeyboardInterrupt
        return real(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, stopping)
        patch.setattr(checkpointing, "LEAST_SECONDS", 0)
        work()


@pytest.fixture(scope="module")
def home(tmp_path_factory, reference):
    """One run of two rounds: whole, and stopped in the second round's steps."""
    home = tmp_path_factory.mktemp("runs")
    model, town = tiny.write_model(home / "tiny"), tiny.write_city(home / "data", "town", train=5, test=0)
    options = {"reference": str(reference), "precision": "fp32", "device": "cpu", "guard": False, "lr": 0.01}

    def start(out):
        return adapt(model, images=town, steps=8, rounds=2, checks=2, batch=2, out=home / out, **options)

    start("whole")
    stop(Student, "step", 8, lambda: start("training"))
    return home


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def alter(path):
    content = bytearray(path.read_bytes())
    content[-len(content) // 3] ^= 0x55
    path.write_bytes(content)


def empty(path):
    path.write_bytes(b"")


def results(folder):
    paths = *folder.glob("*.safetensors"), *folder.glob("pseudo-labels/*"), folder / "metrics.jsonl"
    return {path.name: path.read_bytes() for path in paths}


def resumed(model=None):
    return results(adapt(model, resume=True, out=RUN).folder)


@pytest.mark.parametrize("damage", [cut, alter, empty])
def test_every_cached_file_is_made_again_with_the_same_result(home, cwd, caplog, damage):
    shutil.copytree(home / "training", RUN)
    cached = {*RUN.glob("resume/**/*.*"), *RUN.glob("features/*/*")} - {STATE, TEACHER}
    assert {"probe", "statistics", "trust"} < {path.stem for path in cached}
    for path in cached:
        damage(path)
    assert resumed() == results(home / "whole")
    assert f"{LABEL} is damaged, so it is made again." in caplog.messages


def test_one_label_is_made_again_by_the_teacher_of_its_round(home, cwd, caplog):
    shutil.copytree(home / "training", RUN)
    cut(LABEL)
    assert resumed() == results(home / "whole")
    assert [text for text in caplog.messages if "damaged" in text] == [
        f"{LABEL} is damaged, so it is made again."
    ]


def test_without_that_teacher_the_run_goes_on_and_says_that_it_will_differ(home, cwd, caplog):
    shutil.copytree(home / "training", RUN)
    cut(LABEL)
    cut(TEACHER)
    assert resumed().keys() == results(home / "whole").keys()
    assert "the weights may differ" in caplog.text


def test_a_damaged_state_is_kept_until_the_user_deletes_it(home, cwd):
    shutil.copytree(home / "training", RUN)
    cut(STATE)
    with pytest.raises(InputError, match=r"state\.pt is damaged.* delete it"):
        resumed()
    STATE.unlink()
    assert resumed() == results(home / "whole")


def test_a_damaged_copy_of_the_source_is_made_again_from_the_model_that_is_named(home, cwd):
    shutil.copytree(home / "training", RUN)
    alter(RUN / "source.safetensors")
    with pytest.raises(InputError, match="weights: hash"):
        resumed()
    assert resumed(home / "tiny/model.toml") == results(home / "whole")


def test_a_distilled_runs_files_are_made_again(home, cwd):
    model = home / "tiny/model.toml"

    def start(out, resume=False):
        options = {"images": home / "data/town", "steps": 4, "size": "48x32", "checks": 1, "device": "cpu"}
        return distil(model, student=model, precision="fp32", out=out, resume=resume, **options)

    stop(Student, "step", 3, lambda: start(RUN))
    for path in {*RUN.glob("resume/**/*.*"), RUN / "teacher/source.safetensors"} - {STATE}:
        cut(path)
    again, whole = start(RUN, resume=True), start("whole")
    assert results(again.folder) == results(whole.folder)
    assert again.record["hashes"] == whole.record["hashes"]
