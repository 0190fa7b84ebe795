"""The first source model of a run that continues another, through any number of runs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from urma.errors import InputError
from urma.runs.folder import Run, read_run
from urma.system.files import StrPath, write_bytes


def first_source(run: Run) -> Run | None:
    """A folder with that model's file and source weights: the run's own copy, or else an earlier run."""
    found = None
    for each in (run, *_earlier(run)):
        if (kept := Run(each.original_folder, {})).source_weights.is_file():
            return kept
        if each is not run:
            found = _source_of(each)
    return found


def keep_first_source(run: Run) -> None:
    """Copy it into the run. The weights come last, so they mark the copy as whole."""
    first = first_source(run)
    if first is None or first.folder == run.original_folder:
        return
    files = [path for path in first.model_file.parent.rglob("*") if "__pycache__" not in path.parts]
    for path in *filter(Path.is_file, files), first.source_weights:
        write_bytes(run.original_folder / path.relative_to(first.folder), path.read_bytes())


def continued(run: Run) -> Run | None:
    """The run whose product this one started from, if it still lies where it did.

    A run that is newer than this one has only taken that folder's name.
    """
    if run.product != "source" and (model := run.record.get("model")):
        with suppress(InputError):
            earlier = read_run(Path(model))
            older = earlier.record["created"] < run.record["created"]
            if older and earlier.product != "source" and _source_of(earlier).source_weights.is_file():
                return earlier
    return None


def lineage(model: StrPath | None) -> list[Run]:
    """The runs that a model comes from, the latest first. The last may be one that trained it."""
    runs: list[Run] = []
    with suppress(InputError):
        while model is not None:
            run = read_run(Path(model))
            if runs and run.record["created"] >= runs[-1].record["created"]:
                break  # it has only taken that folder's name
            runs.append(run)
            model = run.record.get("model")
    return runs


def _source_of(run: Run) -> Run:
    """The folder with the model that the run started from."""
    return Run(run.teacher_folder, {}) if run.product == "student" else run


def _earlier(run: Run) -> Iterator[Run]:
    while earlier := continued(run):
        yield (run := earlier)
