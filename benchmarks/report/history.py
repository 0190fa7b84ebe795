"""How a run went, from its metrics.jsonl and run.json."""

import json
import math
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

from urma.runs.folder import Run

MOST_POINTS = 200  # in a curve. Beyond that, neighbouring steps are averaged
_LOSSES = {
    "loss": "Total loss",
    "label": "Pseudo-label loss",
    "uncertainty": "Uncertainty loss",
    "entropy": "Entropy loss",
}

Curve = list[tuple[float, float]]  # steps and values


class History(NamedTuple):
    record: dict[str, Any]
    losses: dict[str, Curve]
    verdict: dict[str, Any]  # empty for a run that trained with labels


def read_history(run: Run) -> History:
    """A missing or damaged log costs the page its curves, and not the user their scores."""
    curves: dict[str, Curve] = {name: [] for name in _LOSSES}
    with suppress(OSError), run.metrics_file.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, TypeError, KeyError):
                logged = json.loads(line)
                for name, curve in curves.items():
                    if name in logged and math.isfinite(logged[name] + logged["step"]):
                        curve.append((logged["step"], logged[name]))
    losses = {_LOSSES[name]: _thinned(curve) for name, curve in curves.items() if curve}
    return History(run.record, losses, run.record.get("verdict") or {})


def _thinned(curve: Curve) -> Curve:
    width = math.ceil(len(curve) / MOST_POINTS)
    parts = (curve[start : start + width] for start in range(0, len(curve), width))
    return [(fmean(step for step, _ in part), fmean(value for _, value in part)) for part in parts]
