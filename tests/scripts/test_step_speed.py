import json
import statistics

import pytest
import torch
from click.testing import CliRunner

from scripts.step_speed import main, make_student, variants
from support import tiny
from urma.adapt.compute.devices import Compute
from urma.adapt.models.model import load_model
from urma.system import hardware


def test_only_the_plain_step_is_fp32_contiguous_and_full_size(tmp_path):
    model, cpu = load_model(tiny.write_model(tmp_path)), torch.device("cpu")
    found = []
    for variant in variants(Compute(cpu, "bf16", True)):
        student = make_student(model, variant)
        outputs = student.noisy(torch.zeros(2, 3, 48, 64))
        assert len(outputs.noisy) == 5
        [shape] = {maps.shape[2:] for maps in (outputs.main, *outputs.noisy)}
        found.append((shape, student.compute.precision, student.model.head.weight.is_contiguous()))
    small = 12, 16
    assert found == [
        ((48, 64), "fp32", True),
        (small, "fp32", True),
        (small, "fp32", False),
        (small, "bf16", False),
    ]


def test_the_result_holds_the_ratio_of_its_own_medians_and_the_processor(tmp_path):
    model, images = tiny.write_model(tmp_path), tiny.write_city(tmp_path, "town", train=1) / "images/train"
    options = (
        "--model",
        model,
        "--images",
        images,
        "--size",
        "64x48",
        "--steps",
        3,
        "--out",
        tmp_path / "s.json",
    )
    assert CliRunner().invoke(main, list(map(str, options))).exit_code == 0
    result = json.loads((tmp_path / "s.json").read_text())
    steps = {row["variant"]: row["steps_ms"] for row in result["rows"]}
    assert {len(taken) for taken in steps.values()} == {3}
    ratio = statistics.median(steps["plain"]) / statistics.median(steps["tuned"])
    assert result["ratio"] == pytest.approx(ratio, rel=0.01)
    assert (result["processor"], result["features"]) == (hardware.processor(), hardware.features())
