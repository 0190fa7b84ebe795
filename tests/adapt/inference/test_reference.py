import shutil

import pytest
import torch
from safetensors.torch import save_file

from support.crops import CPU
from urma.adapt.inference.predictor import Predictor
from urma.adapt.inference.reference import Features, Reference
from urma.adapt.models import hub
from urma.adapt.models.model import load_model, resized
from urma.adapt.state.cache import Cache
from urma.adapt.teachers.probe import ProbeTeacher, fit_probe
from urma.errors import InputError, UnavailableError


def test_the_probe_learns_the_models_classes_and_scores_every_frame(reference, model_file, frames, tmp_path):
    model, features = (
        Predictor(load_model(model_file), CPU),
        Features(Reference(str(reference), CPU), frames, tmp_path),
    )
    probe, pixels = fit_probe(model, features, [0, 3], [], Cache(None)), frames.pixels(range(4))
    alone = ProbeTeacher(lambda *_: torch.full((4, 3, 48, 64), 1 / 3), features, *probe)
    labels = resized(alone(range(4), pixels), (48, 64)).argmax(1)
    assert (labels == model.labels(pixels)).float().mean((1, 2)).min() > 0.8


def test_a_large_frame_gives_a_bounded_number_of_patches_in_its_own_shape(reference):
    _, rows, columns, _ = Reference(str(reference), CPU).features(torch.zeros(1, 3, 1024, 2048)).shape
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
    monkeypatch.setattr(hub, "fetch", lambda *_: pytest.fail("It went to the Hub"))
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
