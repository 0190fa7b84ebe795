import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from urma.adapt.compute.devices import Compute
from urma.adapt.inference import reference as module
from urma.adapt.inference.reference import Reference, consult, stored_scores
from urma.adapt.models.model import load_model, resized
from urma.adapt.settings import Labelling
from urma.adapt.state.cache import Cache
from urma.errors import InputError, UnavailableError

CPU = Compute(torch.device("cpu"))


def test_the_reference_learns_the_models_classes_and_scores_every_frame(
    reference, model_file, frames, tmp_path, monkeypatch
):
    monkeypatch.setattr(module, "FITTING_FRAMES", 2)
    model = load_model(model_file)
    dinov2 = Reference(str(reference), CPU)
    known = {2: dinov2.features(frames.read(2))}
    consult(dinov2, model, frames, [0, 1, 3], known, Labelling(), CPU, Cache(tmp_path / "scores"))
    for number in range(4):
        labels = resized(stored_scores(tmp_path / "scores", number)[None], (48, 64))[0].argmax(0).numpy()
        assert (labels == model.segment(frames.read(number), frames.size)).mean() > 0.8


def test_a_large_frame_gives_a_bounded_number_of_patches_in_its_own_shape(reference):
    rows, columns, _ = Reference(str(reference), CPU).features(np.zeros((1024, 2048, 3), np.uint8)).shape
    assert rows * columns < 4000
    assert columns / rows == pytest.approx(2, abs=0.1)


def test_a_local_copy_changes_the_labels_and_leaves_no_scores_in_the_run(run_plus, reference):
    run, without = run_plus("with", reference=reference, guard=False), run_plus("without", guard=False)
    assert run.record["settings"]["reference"] == str(reference)
    assert run.adapted_weights.read_bytes() != without.adapted_weights.read_bytes()
    ours, theirs = ({path.name for path in each.folder.iterdir()} for each in (run, without))
    assert ours == theirs | {"features"}


@pytest.mark.parametrize("name", ["absent", "None", "./copies/dinov2", "data/dinov2", "tiny/model.toml"])
def test_a_name_that_is_no_folder_is_refused_with_no_download(run_plus, cwd, monkeypatch, name):
    monkeypatch.setattr(module.hub, "fetch", lambda *_: pytest.fail("It went to the Hub"))
    with pytest.raises(InputError, match=f"--reference {name} is no folder"):
        run_plus(reference=name)
    assert not (cwd / "run").exists()


DAMAGE = {
    "no config": lambda folder: (folder / "config.json").unlink(),
    "broken config": lambda folder: (folder / "config.json").write_text("{"),
    "no weights": lambda folder: (folder / "model.safetensors").unlink(),
    "broken weights": lambda folder: (folder / "model.safetensors").write_bytes(b"cut"),
    "other weights": lambda folder: save_file({"weight": torch.zeros(1)}, folder / "model.safetensors"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_folder_that_holds_no_dinov2_is_refused(run_plus, reference, tmp_path, damage):
    DAMAGE[damage](shutil.copytree(reference, tmp_path / "copy"))
    with pytest.raises(InputError, match="copy is not a DINOv2 model"):
        run_plus(reference=tmp_path / "copy")
    assert not (tmp_path / "run").exists()


def test_a_failed_download_says_how_to_do_without(run_plus, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    with pytest.raises(UnavailableError, match=r"dinov2-small could not be downloaded.*--reference none"):
        run_plus(reference=None)
    assert not (tmp_path / "run").exists()
