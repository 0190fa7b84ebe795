"""A run that an earlier release left unfinished resumes with its own settings, whatever the defaults are now.

tests/stored/1-defaults holds runs of f6a5767 at that release's defaults, with a tiny reference model. Each
stopped run has a finished twin.
"""

import json
import shutil
from dataclasses import make_dataclass, replace
from pathlib import Path

import pytest
from safetensors.torch import load_file

from support import tiny
from support.runs import changed
from support.stored import assert_same, distance, resume
from urma.adapt import adapt, train
from urma.adapt.models.model import load_model
from urma.adapt.settings import METHODS
from urma.adapt.state.cache import read_saved, write_saved
from urma.adapt.state.resume import model_hashes
from urma.adapt.training.student import Student
from urma.runs.folder import read_run

INPUTS = {"data": "data", "city": "tinytown", "reference": "reference"}


@pytest.fixture(autouse=True)
def stored(cwd):
    shutil.copytree(Path(__file__).with_name("stored") / "1-defaults", cwd, dirs_exist_ok=True)


def from_twin(run):
    return distance(run.adapted_weights, "finished/adapted.safetensors", run.source_weights)


def edit_settings(folder, change):
    record = json.loads((path := Path(folder, "run.json")).read_text())
    change(record["settings"])
    path.write_text(json.dumps(record))


@pytest.mark.parametrize("model", [None, "model/model.toml"], ids=["its own model", "the model named again"])
@pytest.mark.parametrize("stopped", ["while-labelling", "while-training"])
def test_an_adaptation_ends_near_its_twin(stopped, model, caplog):
    settings = json.loads(Path(stopped, "run.json").read_text())["settings"]
    run = resume(adapt, model, **INPUTS, out=stopped)
    assert from_twin(run) < (0.5 if stopped == "while-training" else 1)
    assert settings == run.record["settings"] | run.record["retired_settings"]
    assert "An earlier urma began it" in caplog.text


def test_later_defaults_reach_no_resumed_run_even_for_a_setting_that_its_record_lacks(monkeypatch):
    shutil.copytree("while-training", "before")
    before = adapt(**INPUTS, out="before", resume=True)
    edit_settings("while-training", lambda settings: settings.pop("only_norms"))
    later = METHODS["urma-plus"].changed({"only_norms": True, "lr": 0.1, "most_steps": 0})
    monkeypatch.setitem(METHODS, "urma-plus", later)
    run = adapt(**INPUTS, out="while-training", resume=True, steps=before.record["steps"])
    assert run.adapted_weights.read_bytes() == before.adapted_weights.read_bytes()


@pytest.mark.parametrize("stopped", ["while-labelling", "while-training"])
def test_a_run_that_says_source_holds_the_sources_weights_and_statistics(stopped):
    """Its saved state has moved statistics, in the checkpoint that it called the best too."""
    edit_settings(stopped, lambda settings: settings.update(guard=True))
    saved, (_, buffers) = (read_saved(Path(stopped, f"resume/{name}.pt")) for name in ("state", "statistics"))
    state = saved["state"]
    for weights in buffers, state["best"], state["teacher"], state["student"]["network"]:
        for key in [key for key in weights if "running_mean" in key]:
            weights[key] += 0.5
    write_saved(Path(stopped, "resume/state.pt"), saved)
    write_saved(Path(stopped, "resume/statistics.pt"), (0.5, buffers))
    run = adapt(**INPUTS, out=stopped, resume=True)
    assert (run.record["verdict"]["outcome"], run.record["bn_amount"]) == ("source", 0.5)
    assert changed(run) == set()
    assert_same(load_file(run.source_weights), load_file("model/tiny.safetensors"))


def test_a_model_files_hash_outlasts_a_renamed_class_and_a_new_field():
    model = load_model("model/model.toml")
    values = vars(model.file.input) | {"later": None}
    model.file = replace(model.file, input=make_dataclass("Renamed", values)(**values))
    assert model_hashes(model).items() <= read_run(Path("finished")).record["hashes"].items()


def test_a_training_ends_near_its_twin():
    run = resume(train, data="data", city="labelled", out="train-stopped")
    assert distance(run.source_weights, "trained/source.safetensors", "model/tiny.safetensors") < 0.5


def test_a_training_that_began_with_all_of_a_set_with_no_splits_goes_on_with_all(monkeypatch):
    city = tiny.write_city(Path("made"), "town", train=20, test=0)
    for kind in "images", "labels":
        shutil.copytree(city / kind / "train", Path("set", kind))
    with monkeypatch.context() as earlier:
        earlier.setattr("urma.data.cities.FEWEST", 100)
        earlier.setattr("urma.adapt.state.active_run.RESUME_FORMAT", 1)
        earlier.setattr(Student, "step", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(model="model/model.toml", data="set", city="set", steps=2, batch=2, out="run")
    record = train(out="run", resume=True).record
    assert (record["finished"], record["frames"]) == (True, 20)
