import argparse
import collections
import datetime
import enum
import functools
import gzip
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from urma.adapt.models.checkpoints import load_weights, read_weights, write_weights
from urma.errors import InputError


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.fixture
def weights():
    """Whole numbers, which half precision holds exactly."""
    return {
        key: torch.full_like(value, n + 2) for n, (key, value) in enumerate(network().state_dict().items())
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.pth"


@pytest.mark.parametrize(
    "saved",
    [
        lambda weights: weights,
        lambda weights: prefixed("module.", weights),
        lambda weights: prefixed("_orig_mod.module.", weights),
        lambda weights: {"epoch": 3, "state_dict": prefixed("model.", weights) | {"loss.w": torch.ones(1)}},
        lambda weights: {"state_dict": prefixed("model.net._orig_mod.", weights)},
        lambda weights: {"model": weights, "optimizer": {"lr": 0.1}},
        lambda weights: {"model": {"state_dict": weights}},
        lambda weights: {key: value.half() for key, value in weights.items()},
        lambda weights: {key: value.bfloat16() for key, value in weights.items()},
        lambda weights: {"model": weights, "best": np.float32(0.5), "iou": np.ones(3), "step": np.int64(3)},
        lambda weights: {"model": weights, "args": argparse.Namespace(out=Path("runs"))},
        lambda weights: {
            "epoch": 3,
            "my_net": weights,
            "loss": torch.ones(()),
            "extra": {"w": torch.ones(1)},
        },
        lambda weights: weights | {"epoch": 3},
    ],
    ids=[
        "bare",
        "parallel",
        "compiled",
        "lightning",
        "nested-prefix",
        "wrapper",
        "two-wrappers",
        "half",
        "bf16",
        "numpy",
        "arguments",
        "own-key",
        "flat",
    ],
)
def test_usual_checkpoints_load_every_weight(weights, path, saved):
    torch.save(saved(weights), path)
    load_weights(loaded := network(), read_weights(path), path)
    torch.testing.assert_close(dict(loaded.state_dict()), weights)


class Log:
    """It counts how often its code runs while a file is read."""

    runs = 0

    def __init__(self):
        self.history, self.methods = np.float64([0.9, 0.4]), {"mean": Log.mean}

    def __setstate__(self, state):
        Log.runs += 1

    def mean(self): ...


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}])
def test_objects_beside_the_weights_are_passed_over_unrun(weights, path, monkeypatch, options):
    with monkeypatch.context() as patch:
        home = types.ModuleType("absent")
        patch.setitem(sys.modules, "absent", home)
        home.Table, home.Row = (
            type(n, (base,), {"__module__": "absent"}) for n, base in [("Table", dict), ("Row", list)]
        )
        home.Stage = enum.Enum("Stage", "FIT", module="absent")
        settings = home.Table(rates=home.Row([1, 2]), cache=collections.defaultdict(dict, a={}))
        settings |= {home.Stage.FIT: collections.deque([1]), "day": datetime.date(2020, 1, 2), "tags": {"a"}}
        settings["optimiser"] = functools.partial(torch.optim.Adam, lr=0.1)
        torch.save({"state_dict": weights, "hyper_parameters": settings, "log": Log()}, path, **options)
    torch.testing.assert_close(read_weights(path), weights)
    assert Log.runs == 0


@pytest.mark.parametrize("saved", [lambda whole: whole, lambda whole: {"model": None, "ema": whole}])
def test_a_network_that_was_pickled_whole_gives_its_weights(path, saved):
    whole = network()
    whole.register_buffer("scratch", torch.ones(2), persistent=False)
    torch.save(saved(whole), path)
    load_weights(loaded := network(), read_weights(path), path)
    torch.testing.assert_close(loaded.state_dict(), whole.state_dict())


def stale(weights):
    return {key: value + 1 for key, value in weights.items()}


def in_buffers(prefix, dot, weights):
    return {prefix + key.replace(".", dot): value for key, value in weights.items()}


@pytest.mark.parametrize(
    "saved",
    [
        lambda last, mean: {"model": last, "model_ema": mean, "avg_loss": torch.ones(2, 2)},
        lambda last, mean: {"state_dict": prefixed("module.", last), "state_dict_ema": mean},
        lambda last, mean: {"net": last, "ema": {"module": mean, "updates": torch.ones(())}},
        lambda last, mean: {"params": last, "paramsEMA": mean},
        lambda last, mean: last | prefixed("ema_", mean),
        lambda last, mean: {"state_dict": prefixed("model.", last) | prefixed("ema.module.", mean)},
        lambda last, mean: prefixed("ema.online_model.", last) | prefixed("ema.ema_model.", mean),
        lambda last, mean: prefixed("model.", last) | in_buffers("model_ema.", "", mean),
        lambda last, mean: {"meta": {}, "state_dict": last, "ema_state_dict": mean},
        lambda last, mean: {
            "meta": {},
            "state_dict": mean,
            "ema_state_dict": {"steps": 1} | prefixed("module.", last),
        },
    ],
)
def test_a_moving_average_wins_unless_it_is_declined(weights, path, saved):
    torch.save(saved(stale(weights), weights), path)
    load_weights(loaded := network(), read_weights(path), path)
    torch.testing.assert_close(dict(loaded.state_dict()), weights)
    if "ema.online_model.0.bias" not in read_weights(path):
        load_weights(loaded, read_weights(path), path, ema=False)
        torch.testing.assert_close(dict(loaded.state_dict()), stale(weights))


@pytest.mark.parametrize(
    "saved",
    [
        lambda weights: weights | in_buffers("ema_", "_", stale(weights)),
        lambda weights: {"model": weights, "ema": {"shadow_params": list(stale(weights).values())}},
    ],
    ids=["swapped-or-not", "unnamed"],
)
def test_an_average_that_cannot_be_told_or_matched_is_asked_about(weights, path, saved):
    torch.save(saved(weights), path)
    with pytest.raises(InputError, match=r"EMA.*ema = false"):
        load_weights(network(), read_weights(path), path)
    load_weights(loaded := network(), read_weights(path), path, ema=False)
    torch.testing.assert_close(dict(loaded.state_dict()), weights)


def test_a_layer_named_ema_is_no_average(path):
    def attentive():
        return nn.ModuleDict({"conv": nn.Conv2d(2, 2, 1), "ema": nn.ModuleDict({"conv": nn.Conv2d(2, 2, 1)})})

    torch.save(prefixed("net.", (saved := attentive()).state_dict()), path)
    load_weights(loaded := attentive(), read_weights(path), path)
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


def test_a_shared_tensor_that_is_stored_once_loads(path):
    def tied():
        return nn.Sequential(*[nn.Linear(2, 2)] * 2)

    safetensors.torch.save_model(saved := tied(), path)
    load_weights(loaded := tied(), read_weights(path), path)
    assert loaded[1].weight.equal(saved[1].weight)


def test_an_old_checkpoint_with_no_step_counter_loads(weights, path):
    del weights["1.num_batches_tracked"]
    torch.save(weights, path, _use_new_zipfile_serialization=False)
    load_weights(loaded := network(), read_weights(path), path)
    assert loaded[1].running_var.equal(weights["1.running_var"])


def test_tied_and_channels_last_weights_are_written_and_read_whatever_the_suffix(path):
    tied = torch.rand(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    write_weights(path, {"a": tied, "b": tied})
    torch.testing.assert_close(read_weights(path), {"a": tied, "b": tied})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"1.bias": None}, r"It lacks 1\.bias"),
        ({"2.weight": torch.ones(1)}, r"The network has no 2\.weight"),
        ({"0.bias": torch.ones(19)}, r"0\.bias \(\[19\] in the file, \[4\] in the network\)"),
        ({"0.bias": torch.full((4,), torch.nan)}, r"NaN in 0\.bias"),
    ],
)
def test_a_misfit_shows_the_difference_and_loads_nothing(weights, path, change, message):
    loaded = network()
    before = loaded[0].weight.clone()
    with pytest.raises(InputError, match=message):
        load_weights(
            loaded, {key: value for key, value in (weights | change).items() if value is not None}, path
        )
    assert loaded[0].weight.equal(before)


def test_a_checkpoint_with_two_networks_that_fit_is_refused(weights, path):
    with pytest.raises(InputError, match="student and teacher"):
        load_weights(network(), prefixed("student.", weights) | prefixed("teacher.", weights), path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>Not found</html>", "web page"),
        (b'{"error": "Access denied"}', "JSON text"),
        (b'{"error":{"code": 403}}', "JSON text"),
        (gzip.compress(b"weights", mtime=0), "gzip archive"),
        (b"Entry not found", "damaged or holds no weights"),
        (b"", "damaged or holds no weights"),
    ],
)
def test_a_file_of_another_kind_is_called_what_it_is(path, content, message):
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_weights(path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_archives_and_programs_are_called_what_they_are(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("weights.pth", "")
    with pytest.raises(InputError, match="zip archive"):
        read_weights(path)
    torch.jit.script(network()).save(path)
    with pytest.raises(InputError, match="TorchScript"):
        read_weights(path)


def test_a_file_past_the_limit_is_refused_unread(weights, path, monkeypatch):
    torch.save(weights, path)
    monkeypatch.setattr("urma.adapt.models.checkpoints.MAX_BYTES", 100)
    with pytest.raises(InputError, match="is over"):
        read_weights(path)


@pytest.mark.parametrize("save", [torch.save, lambda weights, path: write_weights(path, weights)])
def test_a_truncated_file_is_called_damaged(weights, path, save):
    save(weights, path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        read_weights(path)


@pytest.mark.parametrize("content", [torch.ones(3), {"epoch": 3}, {0: torch.ones(3)}])
def test_a_checkpoint_with_no_state_dict_is_refused(path, content):
    torch.save(content, path)
    with pytest.raises(InputError, match="no state dict"):
        read_weights(path)


def test_a_pickle_that_would_run_code_is_refused_unrun(weights, path, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": weights, "extra": Touch()}, path)
    with pytest.raises(InputError, match="runs no code"):
        read_weights(path)
    assert not (tmp_path / "ran").exists()
