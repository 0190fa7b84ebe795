"""Runs that make a student, each scored beside its teacher on a city's test frames."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from scripts.evidence.targets import Target, TargetFiles
from urma.adapt.models.model import Model, load_model
from urma.adapt.models.students import operations
from urma.benchmarks.studies.trials import Result, run_once
from urma.runs.folder import Run

ADAPTED = "adapted"  # the form of a teacher that is a run
_RECORDED = "student", "size", "teacher_size", "steps", "frames", "compute", "settings"


@dataclass(frozen=True)
class Trials:
    data: Path
    city: str
    work: Path
    results: Path

    def add(self, form: str, name: str, make: Callable[[Path], Run]) -> Result | None:
        """`make` writes or continues a run in a folder. None if the results have it already."""
        key = re.sub(r"[^\w.]+", "-", f"{self.city} {form} {name}").lower()
        about = {"city": self.city, "form": form, "name": name}
        return run_once(self.results, key, about, lambda: self._run(make, self.work / "students" / key))

    def _run(self, make: Callable[[Path], Run], out: Path) -> Result:
        start, run = time.process_time(), make(out)
        minutes, student = (time.process_time() - start) / 60, load_model(run)
        verdict = run.record["verdict"]
        return {key: run.record[key] for key in _RECORDED} | {
            "processor_minutes": minutes,
            "weights": sum(weight.numel() for weight in student.parameters()),
            "operations": operations(student, run.size),
            "verdict": {key: verdict[key] for key in ("outcome", "agreement", "lost") if key in verdict},
            "teacher": self._score(load_model(run, "teacher"), run),
            **self._score(student, run),
        }

    def _score(self, model: Model, run: Run) -> Result:
        files = TargetFiles(Target(self.city, size=model.size), self.data, self.work)
        iou = files.score(model.to(run.record["compute"]["device"]))
        return {"miou": fmean(score for score in iou.values() if score is not None), "iou": iou}
