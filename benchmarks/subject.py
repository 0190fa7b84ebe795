"""What is benched: run folders and exported files, and how the labels for them are spelt."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from urma.data import cityscapes
from urma.data.classes import Classes, load_classes
from urma.errors import InputError, listing
from urma.runs.folder import Run, is_export, open_run
from urma.runtime import ModelInfo
from urma.runtime.backends.selection import BACKENDS, candidates
from urma.system.files import StrPath, read_toml

_LONGEST_NAME = 60


@dataclass(frozen=True)
class Subject:
    path: Path
    bare: bool
    run: Run | None  # for a bare file or a folder of them, the run in which it lies
    name: str = ""  # only where it is one of several
    tile: str | None = None  # and the size of frames, where its models are not to run as they were made
    size: str | None = None

    def title(self, model: str) -> str:
        """One of its models as the report names it."""
        return self.name if self.name and self.bare else f"{self.name} {model}".strip()

    def name_of(self, file: Path) -> str:
        """A file as the report names it: inside the only run, or else by the path that the user gave."""
        inside = not (self.bare or self.name) and file.is_relative_to(self.path)
        return (file.relative_to(self.path) if inside else file).as_posix()


def open_subjects(given: Sequence[StrPath]) -> list[Subject]:
    """Each once. Several go by their own names, or by their paths where the names are the same."""
    opened = list(map(open_subject, given)) or [open_subject(None)]
    found = {subject.path.resolve(): subject for subject in opened}
    if len(found) == 1:
        return list(found.values())
    names = Counter(path.name for path in found)
    return [
        replace(subject, name=path.name if names[path.name] == 1 else subject.path.as_posix())
        for path, subject in found.items()
    ]


def report_folder(subjects: Sequence[Subject]) -> Path:
    """A comparison is no one run's, and must not replace a run's own report."""
    first, *others = subjects
    if not others:
        return Path("bench", first.path.name) if first.bare else first.path / "bench"
    name = "+".join(re.sub(r"[^\w.]+", "-", subject.name).strip("-.") for subject in subjects)
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME]}-{zlib.crc32(name.encode(errors='replace')):08x}"
    return Path("bench", name)


def open_subject(given: StrPath | None) -> Subject:
    path = Path(given or "")
    suffixes = {suffix for backend in BACKENDS.values() for suffix in backend.suffixes}
    is_file_or_export = (
        is_export(path) if path.is_dir() else path.is_file() or path.suffix.lower() in suffixes
    )
    if given is None or not is_file_or_export:
        run = open_run(given)
        return Subject(run.folder, False, run)
    candidates(path)  # refuses what is no exported model
    with suppress(InputError):
        home = path.resolve() if path.is_dir() else path.resolve().parent
        if home.name == "export" or (home / "export.json").is_file():
            return Subject(path, True, open_run(home.parent))
    return Subject(path, True, None)


def run_classes(run: Run) -> Classes:
    """The run's classes, read without torch and without running the model's code."""
    source = str(read_toml(run.model_file, "model file").get("classes"))
    return load_classes(source if source.lower() in cityscapes.CLASS_SETS else run.model_file.parent / source)


def file_classes(subject: Subject, info: ModelInfo, given: StrPath | None, data: Path) -> Classes | None:
    """A bare file's classes, or None if nothing names them.

    Its metadata has names and colours, but not which ids label files use, or what they mark as ignored.
    So a class file with the same names is preferred.
    """
    if given is not None:
        classes = load_classes(given)
        if info.names and classes.names != info.names:
            raise InputError(
                f"{subject.path} has the classes {listing(info.names)}, but {given} lists "
                f"{listing(classes.names)}. Give the same names in the same order, or leave out --classes."
            )
        return classes
    if not info.names:
        return None
    if subject.run and (classes := run_classes(subject.run)).names == info.names:
        return classes
    for source in (str(data / "classes.csv"), *cityscapes.CLASS_SETS):
        with suppress(InputError):
            if (classes := load_classes(source)).names == info.names:
                return classes
    return Classes(info.names, info.colours, tuple(range(len(info.names))))
