import json
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from support import tiny
from urma.adapt.models.model import load_model
from urma.data.images import Size
from urma.errors import InputError, UsageError


@pytest.fixture
def run_adapt(run_plus):
    return partial(run_plus, method="urma")


def weights_of(run):
    return run.adapted_weights.read_bytes()


@pytest.mark.parametrize(("method", "head_moves"), [("urma", False), ("urma-code", True)])
def test_a_run_keeps_the_source_weights_beside_the_adapted_ones(run_adapt, model_file, method, head_moves):
    run = run_adapt(method=method, lr=0.01)
    source, adapted = load_file(run.source_weights), load_file(run.adapted_weights)
    torch.testing.assert_close(source, load_file(model_file.parent / "tiny.safetensors"), rtol=0, atol=0)
    still = {key for key, value in source.items() if value.equal(adapted[f"network.{key}"])}
    assert still == (set() if head_moves else {"head.weight", "head.bias"})
    assert "auxiliary.3.weight" in adapted
    assert load_model(run).network.backbone[0].weight.equal(adapted["network.backbone.0.weight"])
    assert load_model(run, "source").network.backbone[0].weight.equal(source["backbone.0.weight"])


def test_it_needs_no_label_and_no_test_frame(run_adapt, city):
    with_labels = run_adapt("with")
    shutil.rmtree(city["data"] / "tinytown/labels")
    shutil.rmtree(city["data"] / "tinytown/images/test")
    assert weights_of(run_adapt("without")) == weights_of(with_labels)


WATCHED = """
import sys
from urma.adapt import adapt

seen = set()
sys.addaudithook(lambda event, arguments: seen.add(str(arguments[0])) if event == "open" else None)
for method, reference in ("urma", "none"), ("urma-plus", sys.argv[3]):
    adapt(sys.argv[1], data=sys.argv[2], city="tinytown", method=method, reference=reference, steps=1)
print(*(path for path in seen if path.startswith(sys.argv[2])), sep="\\n")
"""


def test_it_opens_the_training_frames_and_nothing_else_of_the_city(model_file, city, reference, cwd):
    command = sys.executable, "-c", WATCHED, model_file, city["data"], reference
    opened = subprocess.check_output(command, text=True).splitlines()
    assert sorted(opened) == sorted(map(str, city["data"].glob("tinytown/images/train/*")))


@pytest.mark.parametrize("method", ["urma", "urma-plus"])
def test_the_seed_decides_the_weights(run_adapt, reference, method):
    options = {"method": method, "guard": False, "reference": reference}
    first, again, other = (run_adapt(f"run-{n}", seed=seed, **options) for n, seed in enumerate((1, 1, 2)))
    assert weights_of(first) == weights_of(again) != weights_of(other)


def test_one_frame_of_an_odd_size_is_enough(run_adapt, tmp_path):
    folder = tiny.write_city(tmp_path, "one", train=1, test=0, size=(67, 45), labels=False)
    run = run_adapt(data=None, city=None, images=folder / "images/train")
    assert (run.record["frames"], run.record["finished"], run.size) == (1, True, Size(67, 45))
    last = json.loads((run.folder / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["step"] == 3
    assert all(0 <= last[name] < 10 for name in ("loss", "label", "entropy", "uncertainty"))


def test_a_broken_frame_is_skipped_and_listed(run_adapt, city):
    broken = city["data"] / "tinytown/images/train/001.png"
    broken.write_bytes(broken.read_bytes()[:200])
    record = run_adapt().record
    assert (record["frames"], record["skipped_frames"]) == (3, [str(broken)])


def test_a_moved_run_loads_without_its_model_file_or_data(run_adapt, model_file, city, tmp_path):
    run, pixels = run_adapt(), torch.tensor(tiny.scene(np.random.default_rng(9))[0]).permute(2, 0, 1)[None]
    before = load_model(run)(pixels.float())
    moved = run.folder.rename(tmp_path / "déplacé 東京")
    shutil.rmtree(model_file.parent)
    shutil.rmtree(city["data"])
    model = load_model(moved)
    assert model(pixels.float()).equal(before)
    assert model.size == Size(64, 48)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lr": -1}, UsageError, "--lr is -1"),
        ({"droput": 0.1}, UsageError, "Did you mean 'dropout'"),
        ({"method": "urma-cod"}, UsageError, "Did you mean 'urma-code'"),
        ({"device": "tpu"}, UsageError, "Unknown device"),
        ({"images": "frames", "city": "tinytown"}, UsageError, "either --data"),
        ({"city": "atlantis"}, InputError, "tinytown"),
    ],
)
def test_bad_options_are_refused_before_a_run_is_made(run_adapt, tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        run_adapt(**options)
    assert not (tmp_path / "run").exists()


def test_an_earlier_run_is_never_overwritten(run_adapt):
    run = run_adapt()
    before = weights_of(run)
    with pytest.raises(InputError, match="not empty"):
        run_adapt(seed=1)
    assert weights_of(run) == before
