"""The students' latencies, as a budget takes them. Weights do not change those, so no run is needed."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

from scripts.students.plain_export import plain_export
from scripts.students.trials import ADAPTED
from urma.adapt.commands.budget import Candidates
from urma.adapt.models.model import load_model
from urma.adapt.models.students import Candidate
from urma.benchmarks.candidates import timer
from urma.benchmarks.studies.trials import Result, read_results, update_results
from urma.data.datasets import find_city
from urma.data.images import parse_size, read_frame
from urma.metrics.timings import Timing
from urma.system import hardware

BACKENDS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


def time_students(model: Path, data: Path, work: Path, results: Path) -> Iterator[Timing]:
    """Each anew, in turns with `model` in its teacher's form. An ONNX file races as it is, in fp32."""
    races: dict[tuple[str, str, str], dict[str, Candidate]] = {}
    for key, row in read_results(results).items():
        if "miou" in row:
            race = races.setdefault((row["form"], row["city"], row["teacher_size"]), {})
            race[key] = Candidate(row["student"], parse_size(row["size"]))
    for (form, city, written), students in races.items():
        size, frame = parse_size(written), read_frame(find_city(data, city).frames("test")[0])
        teacher = load_model(model if form == ADAPTED else plain_export(model, form, size, work))
        for way in [(name, "int8") for name in BACKENDS] if form == ADAPTED else [("onnxruntime", "fp32")]:
            with timer(Candidates(teacher, size, frame), *way) as time:
                for key, student in students.items():
                    update_results(results, partial(_with_timing, key, timing := time(student)))
                    yield timing


def _with_timing(key: str, timing: Timing, rows: dict[str, Result]) -> dict[str, Result]:
    new = {timing.backend: asdict(timing) | {"hardware": hardware.describe()}}
    return rows | {key: rows[key] | {"timings": rows[key].get("timings", {}) | new}}
