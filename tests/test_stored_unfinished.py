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

from urma.adapt import adapt, train
from urma.adapt.models.model import load_model
from urma.adapt.settings import METHODS
from urma.adapt.state.resume import model_hashes
from urma.runs.folder import read_run

INPUTS = {"data": "data", "city": "tinytown", "reference": "reference"}


@pytest.fixture(autouse=True)
def stored(cwd):
    shutil.copytree(Path(__file__).with_name("stored") / "1-defaults", cwd, dirs_exist_ok=True)


def differing(path, twin):
    now, then = load_file(path), load_file(twin)
    assert now.keys() == then.keys()
    return [key for key in then if not now[key].allclose(then[key], atol=1e-4)]


@pytest.mark.parametrize("model", [None, "model/model.toml"], ids=["its own model", "the model named again"])
@pytest.mark.parametrize("stopped", ["while-labelling", "while-training"])
def test_an_adaptation_ends_where_its_twin_did(stopped, model):
    settings = read_run(Path(stopped)).record["settings"]
    run = adapt(model, **INPUTS, out=stopped, resume=True)
    assert differing(run.adapted_weights, "finished/adapted.safetensors") == []
    assert settings.items() <= run.record["settings"].items()


def test_later_defaults_reach_no_resumed_run_even_for_a_setting_that_its_record_lacks(monkeypatch):
    path = Path("while-training/run.json")
    record = json.loads(path.read_text())
    assert record["settings"].pop("only_norms") is False
    path.write_text(json.dumps(record))
    later = METHODS["urma-plus"].changed({"only_norms": True, "lr": 0.1, "most_steps": 0})
    monkeypatch.setitem(METHODS, "urma-plus", later)
    run = adapt(**INPUTS, out="while-training", resume=True, steps=record["steps"])
    assert differing(run.adapted_weights, "finished/adapted.safetensors") == []


def test_a_model_files_hash_outlasts_a_renamed_class_and_a_new_field():
    model = load_model("model/model.toml")
    values = vars(model.file.input) | {"later": None}
    model.file = replace(model.file, input=make_dataclass("Renamed", values)(**values))
    assert model_hashes(model).items() <= read_run(Path("finished")).record["hashes"].items()


def test_a_training_ends_where_its_twin_did():
    run = train(data="data", city="labelled", out="train-stopped", resume=True)
    assert differing(run.source_weights, "trained/source.safetensors") == []
    assert differing(run.source_weights, "model/tiny.safetensors")
