"""Timing students' exports in turns with their teacher's, in the fastest way that a machine has. No torch."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from urma.benchmarks.measure import Task, interleave, noise
from urma.data.images import Frame
from urma.errors import UnavailableError, UsageError
from urma.export.engine import TIMING_CACHE, build_engine
from urma.metrics.timings import Timing
from urma.runtime import Segmenter
from urma.runtime.backends.availability import availability
from urma.runtime.backends.selection import BACKENDS, EXPORTS, PRECISIONS, check_options
from urma.runtime.onnx_metadata import read_info
from urma.system.progress import log

SECONDS = 0.5  # of calls for each file, unless the fewest calls take longer
SLOW_MS = 200  # a teacher that takes longer is timed once, or it would keep the user waiting for minutes
STEADY = 0.1  # the most noise in a median, as a share of it

Files = Callable[[str], Path]  # one model's ONNX files, by the names that they have in an export


class Bare(NamedTuple):
    """A teacher that has one form only, in which it is timed whatever the students' is."""

    run: Task


class Way(NamedTuple):
    backend: str
    device: str
    precision: str

    @property
    def file(self) -> str:
        names = EXPORTS["cuda" if self.backend == "tensorrt" else "cpu"]
        return f"{names.get(self.precision, names['fp32'])}.onnx"


def ways(backend: str | None, device: str | None, precision: str | None) -> list[Way]:
    """All that the options allow. What computes in fp32 whatever the file says is there only if named."""
    check_options(backend, device, None, precision)
    found = [
        Way(name, device or kind, digits)
        for name, entry in BACKENDS.items()
        for kind in entry.devices
        for digits in PRECISIONS
        if backend in (None, name) and precision in (None, digits) and (device or kind).startswith(kind)
        if digits != "bf16" or entry.bf16_runner
        if precision or not (digits == "fp16" if kind == "cpu" else (name, digits) == ("onnxruntime", "int8"))
    ]
    if not found:
        asked = [backend and f"with {backend}", device and f"on {device}", precision and f"in {precision}"]
        raise UsageError(f"Nothing runs {' '.join(filter(None, asked))}. Leave one of those out.")
    return found


def usable(allowed: Sequence[Way]) -> list[Way]:
    """Those whose back end works here."""
    problems: dict[tuple[str, str], str | None] = {}
    for one in availability():
        problems[one.backend, one.device] = problems.get((one.backend, one.device), "?") and one.problem
    reasons = {way: problems[way.backend, way.device.partition(":")[0]] for way in allowed}
    if all(reasons.values()):
        raise UnavailableError(str(reasons[_plainest(allowed)]))
    return [way for way in allowed if not reasons[way]]


class Stopwatch:
    """The first student settles the way: the one of `allowed` in which it is fastest. `stack` closes it."""

    def __init__(
        self,
        teacher: Files | Bare | None,
        frame: Frame,
        allowed: Sequence[Way],
        threads: int | None,
        stack: ExitStack,
    ) -> None:
        self._files, self._frame, self._allowed = teacher, frame, allowed
        self._threads, self._stack = threads, stack
        self._teacher: Task | None = None
        self._teacher_ms: float | None = None
        self._way: Way | None = None
        self._warned = False

    def time(self, name: str, student: Files) -> Timing:
        if self._way is None:
            self._way = self._fastest(student)
            self._teacher = self._open_teacher(self._way)
        with self._open(student, self._way) as segmenter:
            teacher = self._teacher if (self._teacher_ms or 0) <= SLOW_MS else None
            ms, *beside = self._medians(filter(None, [self._task(segmenter), teacher]))
            self._teacher_ms = next(iter(beside), self._teacher_ms)
            return Timing(name, str(segmenter.info.size), ms, self._teacher_ms, *self._way)

    def _open_teacher(self, way: Way) -> Task | None:
        if isinstance(teacher := self._files, Bare):
            return teacher.run
        return teacher and self._task(self._stack.enter_context(self._open(teacher, way)))

    def _fastest(self, student: Files) -> Way:
        if len(self._allowed) == 1:
            return self._allowed[0]
        opened, errors = {}, {}
        with ExitStack() as stack:
            for way in self._allowed:
                try:
                    opened[way] = stack.enter_context(self._open(student, way))
                except UnavailableError as error:
                    errors[way] = error
            if not opened:
                raise errors[_plainest(self._allowed)]
            return min(zip(self._medians(map(self._task, opened.values())), opened, strict=True))[1]

    def _open(self, files: Files, way: Way) -> Segmenter:
        path = files(way.file)
        if way.backend == "tensorrt":
            source, path = path, path.with_suffix(".engine")
            build_engine(source, path, read_info(source), source.parent.with_name(TIMING_CACHE))
        return Segmenter(path, **way._asdict(), threads=self._threads)

    def _task(self, segmenter: Segmenter) -> Task:
        return partial(segmenter, self._frame)

    def _medians(self, tasks: Iterable[Task]) -> list[float]:
        calls = [seconds["frame"] for seconds in interleave([{"frame": task} for task in tasks], SECONDS)]
        medians = [1000 * statistics.median(seconds) for seconds in calls]
        doubt = max(noise(seconds) / ms for seconds, ms in zip(calls, medians, strict=True))
        if doubt > STEADY and not self._warned:
            self._warned = True
            log.warning(
                f"The times vary by {doubt:.0%}, so the choice of student may be off. "
                "If other work is running here, start again when it is done."
            )
        return medians


def _plainest(allowed: Sequence[Way]) -> Way:
    """What asks least of the machine has the shortest way out."""
    return max(allowed, key=lambda way: (way.device == "cpu", way.backend == "onnxruntime"))
