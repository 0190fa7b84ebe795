"""Modules, frames and labels that come from Python."""

import copy
import json
import random
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from support import tiny
from urma import InputError, UsageError
from urma.adapt import adapt, distil, load, pick
from urma.adapt.models.checkpoints import read_weights
from urma.adapt.state import checkpointing
from urma.cli import main
from urma.data.images import read_frame

NAMES = ["road", "sky", "car"]
PAIRS = [tiny.scene(np.random.default_rng(seed)) for seed in range(6)]
FRAMES = [frame for frame, _ in PAIRS]
FED = {"classes": NAMES, "mean": 0.5, "std": 0.25}
QUICK = {"steps": 4, "reference": "none", "device": "cpu", "precision": "fp32"}
ADAPT = QUICK | {"guard": False}

exec(tiny.CODE, _space := {})


class Net(_space["Tiny"]):
    def __init__(self, classes=3, gain=1):
        super().__init__(classes)
        self.gain = gain

    def forward(self, image):
        return super().forward(image * self.gain)


def trained(gain=1):
    (network := Net(gain=gain)).load_state_dict(tiny._weights())
    return network


class Tiles(torch.utils.data.Dataset):
    """As ToTensor gives them, with a random transform, and with labels that nothing can be done with."""

    def __init__(self):
        self.reads = []

    def __len__(self):
        return len(FRAMES)

    def __getitem__(self, number):
        self.reads.append((number, threading.current_thread()))
        flips = random.random() + np.random.rand() + torch.rand(1) > 1.5
        frame = torch.from_numpy(FRAMES[number]).permute(2, 0, 1) / 255
        return frame.flip(2) if flips else frame, object()


def random_states():
    return random.getstate(), repr(np.random.get_state()[1:3]), torch.get_rng_state().tolist()


def same(one, other):
    torch.testing.assert_close(dict(one), dict(other), rtol=0, atol=0)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return adapt(trained(), images=FRAMES, **FED, **ADAPT, out=tmp_path_factory.mktemp("memory") / "run")


def test_a_module_and_arrays_give_the_weights_that_their_files_give(run, model_file, tmp_path):
    for number, frame in enumerate(FRAMES):
        (tmp_path / "frames").mkdir(exist_ok=True)
        Image.fromarray(frame).save(tmp_path / "frames" / f"{number}.png")
    files = adapt(model_file, images=tmp_path / "frames", **ADAPT, out=tmp_path / "files")
    mixed = adapt(model_file, images=np.stack(FRAMES), **ADAPT, out=tmp_path / "mixed")
    for other in files, mixed:
        same(read_weights(other.adapted_weights), read_weights(run.adapted_weights))
    assert not any(map(json.loads((run.folder / "run.json").read_text()).get, ("model", "images", "data")))


def test_load_gives_the_users_class_with_the_adapted_weights(run):
    before, network = random_states(), load(run)
    assert (type(network), random_states()) == (Net, before)
    (own := Net()).load_state_dict(network.state_dict(), strict=True)
    assert not own.backbone[0].weight.equal(trained().backbone[0].weight)


def test_a_run_leaves_what_it_is_given_and_resumes_with_the_same_again(cwd, monkeypatch, capsys):
    network, tiles = trained().train().requires_grad_(False), Tiles()
    weights, frames, states = copy.deepcopy(network.state_dict()), np.stack(FRAMES), random_states()
    with torch.no_grad():
        whole = adapt(network, images=tiles, **FED, **ADAPT, checks=2, out="whole")
    same(network.state_dict(), weights)
    assert (network.training, random_states()) == (True, states)
    assert np.array_equal(FRAMES, frames)
    assert sorted(tiles.reads) == [(number, threading.current_thread()) for number in range(6)]

    def interrupt(step, _model):
        if step == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpointing, "LEAST_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt, match=r"Step \d is saved.*adapt\(model=…, images=…, out='run'"):
        adapt(network, images=tiles, **FED, **ADAPT, checks=2, out="run", watcher=interrupt)
    assert main(["adapt", "--resume", "--out", "run"]) == 2
    assert "module and frames in memory" in capsys.readouterr().err
    for module, given, said in [
        (network, {}, "frames in memory"),
        (network, {"images": FRAMES[1:]}, "frames: hash"),
        (Net(), {"images": tiles}, "model weights: hash"),
        (network, {"images": tiles, "mean": 0.4, "std": 0.25}, "mean, std and head: hash"),
        (trained(gain=2), {"images": tiles}, "code or arguments have changed"),
    ]:
        with pytest.raises(InputError, match=said):
            adapt(module, **given, out="run", resume=True)
    resumed = adapt(network, images=tiles, out="run", resume=True)
    same(read_weights(resumed.adapted_weights), read_weights(whole.adapted_weights))
    with pytest.raises(InputError, match="model weights: hash"):
        adapt(Net(), images=tiles, out="run", resume=True)


def test_a_run_goes_on_with_its_class_and_pairs_of_arrays(run, cwd, monkeypatch):
    for verb in lambda: adapt(run), lambda: distil(run, student="resnet18-111"):
        with pytest.raises(UsageError, match="Pass them again"):
            verb()
    later = adapt(run, images=FRAMES, labels=PAIRS[:4], **ADAPT)
    assert (later.product, later.verdict["basis"], type(load(later))) == ("adapted", "labels", Net)
    assert later.record["labelled_frames"] == [f"{number:06}.png" for number in range(4)]
    same(read_weights(later.source_weights), load(run).state_dict())
    monkeypatch.setattr(Net.__init__, "__defaults__", (3, 2))
    with pytest.raises(InputError, match=r"adapt\(load\(run, network\)"):
        adapt(run, images=FRAMES)


def test_modules_teach_and_learn(run, cwd):
    for teacher, fed in (trained(), FED), (run, {}):
        weights = copy.deepcopy((student := Net()).state_dict())
        taught = distil(teacher, student=student, images=FRAMES, **fed, **QUICK)
        same(student.state_dict(), weights)
        assert not load(taught, Net()).head.weight.equal(weights["head.weight"])
        assert (taught.record["student"], taught.verdict["basis"]) == ("Net (in memory)", "teacher")


def test_frames_in_memory_are_picked_under_their_numbers(run, cwd):
    first = pick(trained(), images=FRAMES, **FED, count=2, out="picks")
    second = pick(run, images=FRAMES, labels=PAIRS[:1], count=3, out="picks")
    numbers = [int(path.stem) for path in first.images + second.images]
    assert len(set(numbers)) == 5
    assert 0 not in numbers[2:]
    assert np.array_equal(list(map(read_frame, first.images + second.images)), np.stack(FRAMES)[numbers])


class Branching(Net):
    def forward(self, image):
        return super().forward(image if image.mean() > 0 else -image)


@pytest.mark.parametrize(
    ("network", "given", "said"),
    [
        (Branching, FED, "cannot trace Branching"),
        (Net, {"classes": NAMES}, "pass mean and std"),
        (Net, FED | {"classes": list("abcde")}, "scores 3 classes"),
        (Net, FED | {"labels": [(FRAMES[0], PAIRS[0][1] + 1)]}, r"labels\[0\] has the value 3"),
        (Net, FED | {"labels": [(FRAMES[0], PAIRS[0][1].T)]}, r"labels\[0\] is 48x64"),
        (nn.Identity, FED | {"city": "rome"}, "either images"),
    ],
)
def test_what_cannot_be_adapted_is_refused_and_leaves_no_run(cwd, network, given, said):
    with pytest.raises(InputError, match=said):
        adapt(network(), images=FRAMES, **given, **ADAPT, out="run")
    assert not (cwd / "run").exists()


def test_a_model_file_takes_no_mean(model_file, cwd):
    with pytest.raises(UsageError, match="leave out mean"):
        adapt(model_file, images=FRAMES, mean=0.4, **ADAPT)


def test_a_run_shows_itself_with_the_users_text_as_text(run):
    odd = type(run)(run.folder / "<b>\n", run.record | {"verdict": {"outcome": "worse", "text": "<script>"}})
    assert "&lt;script&gt;" in odd.verdict._repr_html_() in odd._repr_html_()
    assert "&lt;b&gt;" in odd._repr_html_()
    assert repr(odd) == f"<Run {run.folder}/<b>\\n, 6 frames, 4 steps, verdict: worse>"
