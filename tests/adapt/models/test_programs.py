import pickle
import zipfile

import pytest
import torch

from support import tiny
from urma.adapt import init
from urma.adapt.models.checkpoints import write_weights
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import keep_model, load_model, trainable, trial_pixels
from urma.adapt.models.sources import only_teaches
from urma.data.images import Size
from urma.errors import InputError
from urma.runs.folder import Run

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
SIZE = Size(64, 48)
PIXELS = trial_pixels(SIZE, 3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    network = load_model(tiny.write_model(folder)).network.requires_grad_(False)
    torch.export.save(torch.export.export(network, (PIXELS[:2],)), folder / "net.pt2")
    torch.jit.freeze(torch.jit.trace(network, PIXELS[:1])).save(folder / "net.pt")
    torch.export.save(torch.export.export(network.train(), (PIXELS[:2],)), folder / "training.pt2")
    return folder


def model_file(folder, name, key="build"):
    path = folder / f"{name}.toml"
    path.write_text(f'{key} = "{name}"\nclasses = "classes.csv"\ninput = {{ mean = 0.5, std = 0.25 }}')
    return path


@pytest.mark.parametrize(("name", "key"), [("net.pt2", "build"), ("net.pt", "weights")])
def test_a_program_gives_the_networks_scores_and_survives_a_run(folder, tmp_path, name, key):
    fit(model := load_model(path := model_file(folder, name, key)), SIZE)
    keep_model(model, run := Run(tmp_path, {"size": str(SIZE)}))
    write_weights(run.source_weights, model.network.state_dict())
    for each in model.clone(), load_model(run.model_file):
        torch.testing.assert_close(
            each(PIXELS), load_model(folder / "model.toml")(PIXELS), atol=1e-4, rtol=1e-4
        )
    assert model(trial_pixels(Size(96, 32))).shape == (1, 3, 32, 96)
    assert only_teaches(path)
    with pytest.raises(InputError, match="cannot learn"):
        trainable(model)


def test_init_writes_a_programs_model_file(folder, city, tmp_path):
    made = init(folder / "net.pt2", images=city["data"] / "tinytown/images/train", out=tmp_path / "m.toml")
    model = load_model(made)
    assert (model.size, len(model.classes), model.can_learn) == (SIZE, 3, False)
    assert not any("no first BatchNorm" in doubt for doubt in made.doubts)


def test_a_program_runs_only_from_a_model_file_that_names_it_as_the_network(folder):
    with pytest.raises(InputError, match="urma init"):
        load_model(folder / "net.pt2")
    (folder / "as.toml").write_text(tiny.MODEL.replace("tiny.safetensors", "net.pt2"))
    with pytest.raises(InputError, match=r"is a torch\.export program"):
        load_model(folder / "as.toml")


def test_a_program_in_training_mode_is_refused(folder):
    with pytest.raises(InputError, match="training mode"):
        load_model(model_file(folder, "training.pt2"))


def test_the_pickles_in_an_archive_are_never_opened(folder, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    def rewritten(name, change):
        with zipfile.ZipFile(folder / "net.pt2") as old, zipfile.ZipFile(folder / name, "w") as new:
            for member in old.namelist():
                new.writestr(member, change(member, old.read(member)))
        return model_file(folder, name)

    load_model(rewritten("a.pt2", lambda name, old: pickle.dumps(Touch()) if "sample" in name else old))
    with pytest.raises(InputError, match="as pickles"):
        load_model(
            rewritten("b.pt2", lambda _, old: old.replace(b'"use_pickle": false', b'"use_pickle": true'))
        )
    assert not (tmp_path / "ran").exists()
