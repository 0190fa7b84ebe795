"""What urma adapt prints of the guard, and how it is turned off."""

import json
from pathlib import Path

import pytest

from support.tiny import write_city, write_model

WRECK = (
    "adapt --model model/model.toml --data data --city tinytown "
    "--reference none --sharpness 0 --steps 6 --lr 30"
)


@pytest.fixture(autouse=True)
def project(cwd, monkeypatch):
    monkeypatch.setattr("urma.export.check_exportable", lambda *_, **__: None)  # slow, and tested elsewhere
    write_model(cwd / "model")
    write_city(cwd / "data", "tinytown")


@pytest.mark.parametrize(
    ("toml", "option", "guarded"),
    [
        ("", "", True),
        ("", "--no-guard", False),
        ("no-guard = true", "", False),
        ("guard = false", "", False),
        ("no-guard = true", "--guard", True),
    ],
)
def test_the_verdict_is_printed_and_warns_where_the_guard_is_off(urma, toml, option, guarded):
    Path("urma.toml").write_text(toml)
    result = urma(f"{WRECK} {option} --out run")
    assert result.status == 0, result.err
    record = json.loads(Path("run/run.json").read_text())
    verdict = record["verdict"]
    assert record["settings"]["guard"] is guarded
    assert f"{'Guard' if guarded else 'Warning'}: {verdict['text']}" in result.out.splitlines()
    assert "This is an estimate" in result.out
    assert guarded or verdict["vanishing"][0] in result.out.partition("Shrinking fourfold: ")[2]
