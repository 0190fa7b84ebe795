import json
import shutil

import numpy as np
import pytest
from PIL import Image

from support import tiny
from urma.adapt.models.model import load_model
from urma.benchmarks import study
from urma.benchmarks.studies import trials
from urma.benchmarks.studies.comparisons import SOURCE, VARIANTS, compare, noise, summarise
from urma.cli import main
from urma.data.images import Size
from urma.errors import UsageError


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """A study that was stopped during its fourth run and continued, and the record of each finished run."""
    home, records, adapt = tmp_path_factory.mktemp("ablation"), [], trials.adapt
    tiny.write_city(home / "data", "tinytown")
    options = {"model": tiny.write_model(home / "tiny"), "data": home / "data", "city": "TinyTown"}
    stops = iter([False] * 3 + [True])

    def watched(*args, **kwargs):
        if next(stops, False):
            raise KeyboardInterrupt
        run = adapt(*args, **kwargs)
        lines = (run.folder / "metrics.jsonl").read_text().splitlines() if run.record["steps"] else ["{}"]
        records.append(run.record | {"last": json.loads(lines[-1])})
        return run

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trials, "adapt", watched)
        with pytest.raises(KeyboardInterrupt, match="again to continue"):
            study("ablation", home / "out", **options, steps=2, seeds=2, device="cpu")
        partial = json.loads((home / "out/ablation.json").read_text())
        outcome = study("ablation", home / "out")
    return {"home": home, "options": options, "records": records, "partial": partial, "outcome": outcome}


def test_each_setting_runs_once_across_a_stop(done):
    names = "dropout", "decoders", "single_decoder", "uncertainty"
    ran = [(run["steps"], run["seed"], *map(run["settings"].get, names)) for run in done["records"]]
    assert sorted(ran) == sorted(
        [(0, 0, 0.5, 5, False, "squared"), (2, 0, 0.5, 5, True, "squared"), (2, 0, 0.5, 5, False, "entropy")]
        + [(2, seed, 0.5, 5, False, "squared") for seed in (0, 1)]
        + [(2, 0, dropout, 5, False, "squared") for dropout in (0.2, 0.8)]
        + [(2, 0, 0.5, decoders, False, "squared") for decoders in (1, 3, 4)]
    )
    assert {run["method"] for run in done["records"]} == {"urma"}
    assert not done["partial"]["finished"]
    assert done["partial"]["comparisons"]["Dropout"][2]["finding"] == "not run yet"
    assert done["outcome"].numbers["finished"]


def test_every_variant_reaches_the_loss(done):
    losses = [run["last"]["uncertainty"] for run in done["records"][1:]]
    assert len(set(losses)) == len(losses) == 9


def test_the_source_row_is_the_unadapted_model(done):
    model, city = load_model(done["options"]["model"]), done["home"] / "data/tinytown"
    frames, truth = (
        [np.array(Image.open(path)) for path in sorted((city / kind / "test").iterdir())]
        for kind in ("images", "labels")
    )
    guess, truth = (
        np.stack([model.segment(frame, model.size or Size.of(frame)) for frame in frames]),
        np.stack(truth),
    )
    ious = [((guess == c) & (truth == c)).sum() / ((guess == c) | (truth == c)).sum() for c in range(3)]
    assert done["outcome"].numbers["source"]["miou"] == pytest.approx(100 * np.mean(ious), abs=1e-3)


def test_a_finished_folder_is_drawn_again_with_no_training_model_or_data(done, cwd, monkeypatch, capsys):
    shutil.copytree(done["home"] / "out", cwd / "out", ignore=shutil.ignore_patterns("ablation.*"))
    monkeypatch.setattr(trials, "adapt", None)
    assert study("ablation", "out", **done["options"]).numbers == done["outcome"].numbers
    monkeypatch.setattr("urma.benchmarks.studies.ablation.load_source", None)
    assert main(["study", "ablation", "--out", "out"]) == 0
    assert done["outcome"].summary in capsys.readouterr().out
    assert Image.open("out/ablation.png").width > 1000
    assert str(done["home"]) not in (cwd / "out/ablation.json").read_text()


@pytest.mark.parametrize(
    "what", ["--steps", "--size", "--city", "model file", "training frames", "test split"]
)
def test_other_inputs_are_refused_and_nothing_is_lost(done, tmp_path, what):
    home = shutil.copytree(done["home"], tmp_path / "moved")
    options, city = {"model": home / "tiny/model.toml", "data": home / "data"}, home / "data/tinytown"
    if what == "model file":
        options["model"].write_text(tiny.MODEL.replace("0.25", "0.3"))
    elif what == "training frames":
        (city / "images/train/000.png").unlink()
    elif what == "test split":
        shutil.copy(city / "labels/test/000.png", city / "labels/test/001.png")
    else:
        tiny.write_city(home / "data", "other")
        options[what[2:]] = {"--steps": 3, "--size": "32x32", "--city": "other"}[what]
    before = {path: path.read_bytes() for path in (home / "out").glob("ablation*")}
    with pytest.raises(UsageError, match=f"other inputs:\n  {what}: [^\n]*\nGive"):
        study("ablation", home / "out", **options)
    assert before == {path: path.read_bytes() for path in (home / "out").glob("ablation*")}


def test_a_new_ablation_says_what_it_needs(tmp_path):
    with pytest.raises(UsageError, match="needs --model and --data"):
        study("ablation", tmp_path / "out", city="rome")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("seeds", [2, 3, 6])
def test_one_more_seed_is_within_the_noise_19_times_in_20(seeds):
    draws = np.random.default_rng(0).normal(40, 0.3, (2000, seeds + 1))
    within = [abs(last - np.mean(first)) <= noise(first) for *first, last in draws.tolist()]
    assert np.mean(within) == pytest.approx(0.95, abs=0.015)


def test_findings_say_what_is_noise_and_what_goes_against_the_paper():
    results = {name: {"miou": 40.4} for name in VARIANTS} | {SOURCE: {"miou": 30}, "4 decoders": None}
    results |= {"dropout 0.8": {"miou": 41}, "entropy": {"miou": 39}, "1 decoder": {"failed": "diverged"}}
    numbers = compare(results, [{"miou": score} for score in (39.9, 40, 40.1)]) | {"finished": False}
    table = summarise(numbers)
    assert "| Source model |  | 30.00 | −10.00 | 33.8 | −11.27 | worse, as in the paper |" in table
    assert "| Dropout | 0.2 | 40.40 | +0.40 | 44.44 | −0.63 | within the noise |" in table
    assert "|  | 0.8 | 41.00 | +1.00 | 44.14 | −0.93 | better, unlike the paper |" in table
    assert "| Uncertainty loss | entropy | 39.00 | −1.00 |  |  | worse |" in table
    assert "| 1 |  |  | 43.5 | −1.57 | diverged |" in table
    assert "±0.50" in table
    assert compare(results, [{"miou": 40}])["source"]["finding"] == "noise unknown"
