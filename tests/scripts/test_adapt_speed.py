import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from scripts import adapt_speed
from support import tiny

ROOT = Path(__file__).parents[2]


@pytest.fixture
def inputs(cwd, monkeypatch):
    monkeypatch.setattr(adapt_speed, "EAGER", 2)
    monkeypatch.setattr(adapt_speed, "REPLAYED", 10)
    monkeypatch.setattr("urma.export.check_exportable", lambda *_, **__: None)
    return str(tiny.write_model(cwd / "tiny")), str(tiny.write_city(cwd, "town") / "images/train")


def test_every_phase_is_timed_and_they_add_up_to_the_command(inputs, monkeypatch):
    def timed(command, real=adapt_speed._timed):
        """urma itself runs in this process, which spares its imports."""
        if "adapt" not in command:
            return real(command)
        start = adapt_speed.perf_counter()
        with pytest.raises(SystemExit, match="0"):
            adapt_speed.phased(*command[3:])
        return {"seconds": adapt_speed.perf_counter() - start}

    monkeypatch.setattr(adapt_speed, "_timed", timed)
    other = f"{sys.executable} -c 'import os, sys; os.mkdir(sys.argv[1])' {{out}}"
    words = "--model", inputs[0], "--images", inputs[1], "--beside", "other", other, "--out", "speed.json"
    options = "--steps", "2", "--reference", str(ROOT / "tests/stored/1-defaults/reference")
    done = CliRunner().invoke(adapt_speed.main, [*words, "--", *options], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    result = json.loads(Path("speed.json").read_text())
    assert list(result["phases"]) == ["start-up", *adapt_speed.PHASES]
    assert min(result["phases"].values()) > 0
    assert result["beside"]["other"]["ratio"] == result["beside"]["other"]["seconds"] / result["seconds"]
    assert result["host"]["operations"] > 100
    assert min(result["host"]["eager_ms"], result["host"]["replayed_ms"]) > 0
    assert result["host"]["waits"] <= 0.1  # the losses, which are read every tenth step at most
    assert sorted(path.name for path in Path().iterdir()) == ["speed.json", "tiny", "town"]


def test_a_networks_waits_are_counted(inputs):
    code = Path("tiny/tiny_net.py")
    reads = "        logits.sum().item(), logits[0, 0].tolist()\n"
    code.write_text(code.read_text().replace("        return F", reads + "        return F"))
    record = {"compute": {"device": "cpu"}, "settings": {}}
    assert 2 <= adapt_speed.host_share(*inputs, record, "32x32", Path("run"))["waits"] <= 2.1
