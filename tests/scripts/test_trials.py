from dataclasses import replace
from pathlib import Path

import pytest

from scripts.evidence import tables, targets
from scripts.evidence.audit import audit, costs_of, fit_margins
from scripts.evidence.plan import PLANS
from scripts.evidence.replay import with_signs
from scripts.evidence.targets import Target
from scripts.evidence.trials import Trial, record_path, run_trials
from support import tiny
from urma.benchmarks.studies.trials import read_results
from urma.data.images import Size
from urma.runs.folder import read_run

DOCS = Path(__file__).parents[2] / "docs"
PUBLISHED = read_results(DOCS / "results/methods.json")


def test_stopped_trials_continue_and_their_masks_give_the_runs_own_signs(tmp_path, monkeypatch):
    monkeypatch.setitem(targets.NETWORKS, "Tiny", "model.toml")
    tiny.write_model(tmp_path / "models")
    tiny.write_city(tmp_path / "data", "tinytown")
    (tmp_path / "data/classes.csv").write_text(tiny.CLASSES)
    changes = {"reference": str(tiny.write_reference(tmp_path / "reference")), "checks": 2}
    changes |= {"batch_norm": "set", "bn_amount": 0.5}
    first = Trial("Tiny", Target("tinytown", size=Size(64, 48)), "first", steps=2, changes=changes)
    places = tmp_path, work, path = tmp_path, tmp_path / "work", tmp_path / "results.json"

    trials = [first, replace(first, name="second")]
    next(run_trials(trials, *places))
    assert [done.name for done, _ in run_trials(trials, *places)] == ["second"]
    one, again = read_results(path).values()
    assert one["checkpoints"] == again["checkpoints"]

    replayed = with_signs(one, record_path(work, first.key))["checkpoints"]
    own = read_run(work / "runs" / first.key).record["verdict"]["checks"]
    assert [each["step"] for each in replayed] == [None, 0, 1, 2]
    assert [each["separability"] for each in replayed] == [round(each["separability"], 3) for each in own]


def result(*pairs):
    """From each checkpoint's true mIoU and its separability."""
    checkpoints = [
        {"step": step, "miou": miou, "separability": sign, "agreement": 50, "stability": 50}
        for step, (miou, sign) in zip((None, 0, 9), pairs, strict=True)
    ]
    return {"checkpoints": checkpoints, "held_out": 4, "familiarity": 0.9}


def test_the_audit_shows_every_kind_of_miss():
    assert audit(result((50, 50), (52, 60), (49, 50))).misses == []
    found = audit(result((50, 50), (52, 50), (49, 80)))
    assert (found.harms, found.misses) == (["1.0 below the source", "better at -1.0"], ["3.0 below the best"])
    assert audit(result((50, 50), (54, 60), (54, 40))).misses == ["worse at +4.0"]


def test_the_fitted_discount_parts_a_false_lift_from_a_true_one():
    runs = [result((50, 50), (50, 50), (48, 54)), result((50, 50), (50, 50), (55, 58))]
    margins = fit_margins(costs_of(runs))
    assert 54 <= 50 * (1 + margins.better) / (1 - margins.discount) < 58


def test_the_manuals_tables_are_those_of_the_results_file_and_of_todays_guard():
    pages = [path.read_text("utf-8") for path in (DOCS / "results.md", DOCS.parent / "README.md")]
    assert sum(page.count("<!-- table: ") for page in pages) == len(tables.TABLES)
    assert [tables.fill(page, DOCS / "results") for page in pages] == pages


@pytest.mark.parametrize("plan", ["defaults", "accurate", "guard", "ingredients"])
def test_the_published_runs_had_todays_settings(plan):
    trials = [trial for trial in PLANS[plan]() if trial.key in PUBLISHED]
    assert trials
    assert [trial.key for trial in trials if trial.settings != PUBLISHED[trial.key]["settings"]] == []
