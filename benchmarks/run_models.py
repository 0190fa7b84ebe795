"""The models that a run holds. Each may be another network, at another size."""

from pathlib import Path
from typing import NamedTuple

from urma.runs.folder import Run
from urma.runs.lineage import first_source

TEACHER = "teacher"


class RunModel(NamedTuple):
    name: str  # no two of a run's have the same
    model: str  # report.json's word for it
    weights: Path  # in a run, or in a folder that has model/ and source.safetensors as a run does


def models_of(run: Run) -> list[RunModel]:
    """A run's gain is measured from its teacher, or else from its first 'source'."""
    if run.product == "student":
        return _of_distilled(run)
    models = [RunModel("source", "source", run.source_weights)]
    if run.product != "source":
        models.append(RunModel(run.product, run.product, run.adapted_weights))
    if first := first_source(run):
        models.append(RunModel("first source", "source", first.source_weights))
    return models


def _of_distilled(run: Run) -> list[RunModel]:
    """A teacher that came from no other model is the source itself."""
    first, teacher = first_source(run), Run(run.teacher_folder, {})
    return [
        *([RunModel("source", "source", first.source_weights)] if first else []),
        RunModel(TEACHER, "adapted" if first else "source", teacher.source_weights),
        RunModel("student", "student", run.student_weights),
    ]
