"""A network in memory: kept in a run with no pickle, and had back as its own class."""

import copy
import sys
import types
import zipfile

import pytest
import torch
from torch import nn

from support import tiny
from urma.adapt import adapt
from urma.adapt.models.checkpoints import read_weights, under, write_weights
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import keep_model, load_model, trial_pixels
from urma.adapt.models.modules import load_network, model_of
from urma.data.images import Size
from urma.errors import InputError, UsageError
from urma.export.graph import build_graph
from urma.runs.folder import create_run

NAMES, SIZE = ["road", "sky", "car"], Size(64, 48)
CODE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, classes=2, gain=1.0):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4))
        self.head = nn.Conv2d(4, classes, 1)
        self.gain, self.shift, self.unused = gain, torch.ones(1), nn.Linear(2, 2)

    def forward(self, x):
        features = self.body(x if x.shape[3] < 100 else -x) * self.gain + self.shift
        return {"features": features, "mask": self.head(features)}
"""


@pytest.fixture(scope="module")
def home():
    exec(CODE, vars(module := types.ModuleType("notebook")))
    return module


@pytest.fixture(scope="module")
def kept(home, tmp_path_factory):
    """A run whose training moved every weight, and the model that it ended with."""
    fit(model := model_of(home.Net(3), NAMES, 0.5, 0.25), SIZE)
    run = create_run(tmp_path_factory.mktemp("kept") / "run", "", command="adapt", size=str(SIZE))
    keep_model(model, run)
    write_weights(run.source_weights, model.network.state_dict())
    model.network.load_state_dict({key: value + 1 for key, value in model.network.state_dict().items()})
    write_weights(run.adapted_weights, model.network.state_dict(prefix="network."))
    run.update(finished=True)
    return run, model


def test_the_users_module_is_left_as_it_was(home):
    network = home.Net(3).double().train()
    network.body.eval().requires_grad_(False)
    before = copy.deepcopy(network.state_dict())
    model = model_of(nn.DataParallel(network), NAMES, torch.full((3, 1, 1), 128), (64, 64, 64))
    fit(model, SIZE)
    model.train()(trial_pixels(SIZE, 2)).sum().backward()
    torch.testing.assert_close(network.state_dict(), before)
    assert (network.training, network.body.training, network.body[0].weight.requires_grad) == (
        True,
        False,
        False,
    )
    assert network.head.weight.grad is None
    assert (model.file.head, model.file.input.scale) == ("head", 1)


def test_a_run_opens_without_the_class_at_any_size_that_the_code_treats_alike(kept):
    run, model = kept
    opened = load_model(run)
    for pixels in trial_pixels(SIZE), trial_pixels(Size(80, 96), 3):
        torch.testing.assert_close(opened(pixels), model(pixels))
    with pytest.raises((ValueError, RuntimeError)):
        opened(trial_pixels(Size(128, 48)))
    assert not load_model(run, "source")(pixels).allclose(model(pixels))


def test_a_kept_graph_exports_at_another_size_and_batch(kept):
    import onnxruntime

    run, model = kept
    graph, pixels = build_graph(load_model(run), Size(32, 40), batch=2), trial_pixels(Size(32, 40), 2).round()
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    [labels] = session.run(None, {"image": pixels.permute(0, 2, 3, 1).byte().numpy()})
    assert (labels == model(pixels).argmax(1).numpy()).mean() > 0.99


def test_a_run_holds_no_pickle_and_no_path(kept):
    with zipfile.ZipFile(kept[0].model_file.with_name("network.pt2")) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert not [name for name in members if name.endswith((".pt", ".pkl"))]
    assert not any(b"data.pkl" in content or b".py" in content for content in members.values())


def test_a_class_that_cannot_be_imported_is_filled(kept, home):
    run, model = kept
    with pytest.raises(InputError, match=r"load\(run, network\)"):
        load_network(run)
    network = home.Net(3)
    assert load_network(run, network) is network
    torch.testing.assert_close(network.state_dict(), model.network.state_dict())
    with pytest.raises(InputError, match="does not fit"):
        load_network(run, home.Net(4))


def test_an_importable_class_is_built_again_only_if_it_gives_the_same_scores(kept, home, monkeypatch):
    run, model = kept
    monkeypatch.setitem(sys.modules, "notebook", home)
    network = load_network(run)
    assert type(network) is home.Net
    torch.testing.assert_close(network.state_dict(), model.network.state_dict())
    monkeypatch.setattr(home.Net.__init__, "__defaults__", (2, 3.0))
    with pytest.raises(InputError, match="cannot build again"):
        load_network(run)


def test_a_model_files_run_gives_its_class_without_the_decoders(model_file, city, tmp_path):
    run = adapt(model_file, **city, method="urma", steps=1, guard=False, out=tmp_path / "run")
    exec(tiny.CODE, space := {})
    (own := space["Tiny"]()).load_state_dict(load_network(run).state_dict())
    torch.testing.assert_close(dict(own.state_dict()), under("network.", read_weights(run.adapted_weights)))


@pytest.mark.parametrize(
    ("classes", "more", "said"), [(3, {}, "a name for each"), (NAMES, {"scale": 1}, "mean")]
)
def test_arguments_that_cannot_be_meant_are_refused(home, classes, more, said):
    with pytest.raises(UsageError, match=said):
        model_of(home.Net(3), classes, 0.5, 0.25, **more)
