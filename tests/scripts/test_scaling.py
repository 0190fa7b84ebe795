import json
import os
import sys
from pathlib import Path

import pytest
import torch

from scripts.scaling import FRAMES, scaling, unnamed_bytes
from urma.adapt.compute.devices import Compute
from urma.adapt.data.store import TensorStore

ROOT = Path(__file__).parents[2]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@on_linux
def test_what_overflows_a_store_counts_as_disk(tmp_path):
    store = TensorStore(compute := Compute(torch.device("cpu")), tmp_path)
    for number, size in enumerate([compute.store_bytes, 1000]):
        store.add(number, torch.empty(size, dtype=torch.uint8))
    assert (unnamed_bytes(os.getpid(), tmp_path), list(tmp_path.iterdir())) == (1000, [])


@on_linux
def test_every_frame_is_labelled_and_the_disk_is_counted(cwd):
    [row] = scaling([44], "64x32", train_steps=2)["rows"]  # more than the 32 that a short run would label
    assert (row["frames"], row["pseudo_labelled"], row["held_out"], row["steps"]) == (44, 38, 6, 11)
    assert row["peak_disk_bytes"] >= row["final_disk_bytes"] > 38 * 100
    assert row["processor_seconds"] > 0
    assert not any(cwd.iterdir())


def test_the_page_shows_the_figures_of_the_results_file():
    result = json.loads((ROOT / "docs/results/scaling.json").read_text(encoding="utf-8"))
    page = (ROOT / "docs/long-runs.md").read_text(encoding="utf-8")
    assert tuple(row["frames"] for row in result["rows"]) == FRAMES
    for name, ratio in result["ratios"].items():
        scale, unit = (1e6, " MB") if name.endswith("bytes") else (1, " s")
        if name != "frames":
            cells = " | ".join(f"{row[name] / scale:.1f}{unit}" for row in result["rows"])
            assert f"| {cells} | {ratio:.2f} |" in page
