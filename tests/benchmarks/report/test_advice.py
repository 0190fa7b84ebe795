from dataclasses import replace

import pytest

from urma.benchmarks.report.advice import Limits, advise
from urma.benchmarks.results import Latency, Row
from urma.errors import UsageError


def row(precision, miou, ms, backend="onnxruntime", model="adapted", device="cpu"):
    times = Latency(ms, 2 * ms, 3 * ms)
    where = "rome", model, backend, device, precision, f"{model}.{precision}", "64x32", 1
    return Row(*where, miou, 0, {}, times, 20, times, 1, 1, 1, 1, 1)


TORCH = [row("fp32", 40, 1, "torch", "source"), row("fp32", 50, 1, "torch")]
FP32 = row("fp32", 50, 100)


@pytest.mark.parametrize(
    ("miou", "ms", "chosen", "verdict"),
    [
        (49.0, 30, "int8", None),
        (48.9, 30, "fp32", "INT8 does not pay on cpu: it loses 1.1 mIoU"),
        (50.0, 125, "fp32", "INT8 does not pay on cpu: it runs at 0.80 times"),
        (50.0, 95, "int8", "INT8 hardly pays"),
    ],
)
def test_the_fastest_file_within_a_point_wins_and_int8_is_judged(miou, ms, chosen, verdict):
    advice = advise([*TORCH, FP32, row("int8", miou, ms)], Limits())
    assert (advice.recommended.precision, advice.recommended.backend, advice.unmet) == (
        chosen,
        "onnxruntime",
        None,
    )
    said = [note for note in advice.notes if note.startswith("INT8")]
    assert [note.startswith(verdict) for note in said] == [True] * bool(verdict)


def test_int8_is_held_against_the_fastest_good_rival_on_its_own_device():
    int8, gpu = row("int8", 50, 60), row("fp16", 50, 2, "tensorrt", device="cuda")
    assert not any("INT8" in note for note in advise([FP32, int8, gpu], Limits()).notes)
    assert "openvino in bf16" in advise([FP32, int8, row("bf16", 50, 50, "openvino")], Limits()).notes[-1]


@pytest.mark.parametrize(("device", "chosen"), [("cpu", "fp32"), ("cuda", "fp16")])
def test_fp16_is_recommended_on_a_gpu_and_never_on_a_cpu(device, chosen):
    advice = advise([FP32, row("fp16", 50, 70, device=device)], Limits())
    assert advice.recommended.precision == chosen
    assert ("fp16 is not recommended on a CPU" in advice.notes[-1]) == (device == "cpu")


def test_an_fp16_file_alone_on_a_cpu_is_held_to_the_limits_but_not_recommended():
    rows = [row("fp16", 50, 70)]
    advice = advise(rows, Limits(50))
    assert (advice.recommended, advice.unmet) == (None, None)
    assert "Use the fp32 file" in advice.notes[0]
    assert advise(rows, Limits(51)).unmet


@pytest.mark.parametrize(
    ("precision", "backend"), [("int8", "onnxruntime"), ("bf16", "openvino"), ("fp32", "openvino")]
)
@pytest.mark.parametrize(("ms", "noise", "wins"), [(98, 0, False), (90, 8, False), (90, 6, True)])
def test_nothing_wins_by_a_difference_within_noise(precision, backend, ms, noise, wins):
    plain, rival = (replace(one, noise_ms=noise) for one in (FP32, row(precision, 50.1, ms, backend)))
    advice = advise([plain, rival], Limits())
    assert advice.recommended == (rival if wins else plain)
    said = [note for note in advice.notes if "within noise" in note]
    assert len(said) == (0 if wins else 1 + (precision == "int8"))


def test_of_two_models_that_are_equally_fast_the_better_wins():
    worse, better = replace(row("fp32", 49.5, 99), name="one"), replace(FP32, name="other")
    assert advise([worse, better], Limits()).recommended == better


def test_a_source_model_that_beats_every_export_is_named():
    advice = advise([row("fp32", 55, 1, "torch", "source"), FP32, row("int8", 45, 30)], Limits())
    assert advice.recommended == FP32
    assert "No exported file is within a point of the source model" in advice.notes[1]


def test_with_no_labels_the_fastest_wins_and_accuracy_is_not_vouched_for():
    advice = advise([row("fp32", None, 100), row("int8", None, 30)], Limits())
    assert advice.recommended.precision == "int8"
    assert "not measured" in advice.notes[1]


@pytest.mark.parametrize(
    ("limits", "chosen"),
    [
        ((50, None), "fp32"),
        ((None, 30), "int8"),
        ((45, 99), "int8"),
        ((50, 99), None),
        ((50.1, None), None),
        ((None, 29), None),
    ],
)
def test_one_exported_file_must_meet_both_limits(limits, chosen):
    advice = advise([*TORCH, FP32, row("int8", 45, 30)], Limits(*limits))
    assert (advice.recommended and advice.recommended.precision, bool(advice.unmet)) == (chosen, not chosen)


def test_with_no_export_the_limits_hold_for_the_adapted_model_and_not_the_source():
    rows = [row("fp32", 60, 1, "torch", "source"), row("fp32", 50, 1, "torch")]
    assert (advise(rows, Limits(50)).unmet, advise(rows, Limits(50)).recommended) == (None, None)
    assert "--min-miou 55" in advise(rows, Limits(55)).unmet


@pytest.mark.parametrize("value", [-1, float("nan"), float("inf")])
def test_a_limit_that_is_no_measure_is_refused(value):
    with pytest.raises(UsageError, match="--max-latency"):
        Limits(max_latency=value)
