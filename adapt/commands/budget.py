"""The most accurate student that is fast enough, by the times of real exports.

Counts of operations only say which to time next: INT8 doubles one network's speed and lowers another's.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import torch

from urma.adapt.commands.inputs import Inputs
from urma.adapt.models.model import Model
from urma.adapt.models.students import Candidate, build_student, candidates
from urma.adapt.settings import check_number
from urma.adapt.state.resume import located, model_hashes
from urma.data.images import Frame, Size, resize_frame
from urma.errors import InputError, UnavailableError, UsageError, listing
from urma.metrics.timings import Timing, read_timings
from urma.system import hardware
from urma.system.files import StrPath
from urma.system.progress import log

MARGIN = 1.05  # for the noise of timing, and for the few layers that an INT8 export may leave in fp32
# How far over the budget DINOv2's operations may put it, and still get it timed. A GPU hides more of them.
_DOUBT_ON_CPU, _DOUBT_ON_GPU = 1.25, 4


@dataclass(frozen=True)
class Candidates:
    """The students on offer for a teacher that works at `size`. `frame` has the camera's size."""

    teacher: Model
    size: Size
    frame: Frame

    @classmethod
    def of(cls, inputs: Inputs) -> "Candidates":
        frames = inputs.frames
        camera = frames.tiling.tile if frames.tiling else inputs.decoded.sizes[0]
        frame = resize_frame(frames.read(frames.numbers[0]), camera)
        return cls(inputs.model.clone().cpu(), frames.size, frame)

    def identity(self) -> dict[str, Any]:
        """What timings must have been made for."""
        return {
            "weights": model_hashes(self.teacher)["model weights"],
            "classes": list(self.teacher.classes.names),
            "size": str(self.size),
            "camera": str(Size.of(self.frame)),
        }

    def students(self) -> list[Candidate]:
        return candidates(self.size)

    def untrained(self, student: Candidate) -> Model:
        """It takes as long as it will once it is trained."""
        with torch.random.fork_rng(devices=[]):
            return build_student(student.name, self.teacher.classes, self.teacher, False, student.size)


Time = Callable[[Candidate], Timing]
Timer = Callable[[Candidates, str | None, str | None], AbstractContextManager[Time]]  # back end and precision


@dataclass(frozen=True)
class Budget:
    speedup: float | None = None
    latency: float | None = None  # milliseconds
    timings: StrPath | None = None
    backend: str | None = None
    export_precision: str | None = None

    def __bool__(self) -> bool:
        return self.speedup is not None or self.latency is not None

    def __str__(self) -> str:
        return f"--speedup {self.speedup:g}" if self.latency is None else f"--latency {self.latency:g}"

    def options(self) -> dict[str, object]:
        """Those that a run records. The file is not among them, since a resumed run has no use for it."""
        return {name: value for name, value in asdict(self).items() if name != "timings"}

    def check(self, student: object, size: object) -> None:
        """Refuse options of a new run that are at odds. `student` and `size` are what the user named."""
        choices = {"--speedup": self.speedup, "--latency": self.latency, "--student": student}
        if len(given := [flag for flag, value in choices.items() if value is not None]) != 1:
            cause = f"{listing(given)} each choose the student. " if given else ""
            raise UsageError(f"{cause}Give one of --speedup X, --latency MS and --student NAME.")
        if self and size is not None:
            raise UsageError(f"{self} chooses the size. Leave out --size, or name a --student for it.")
        if self.timings is not None and not self:
            raise UsageError("--timings serves a budget. Give --speedup or --latency in place of --student.")
        if self.speedup is not None:
            check_number("speedup", self.speedup, 0.01, 10**4, whole=False)
        if self.latency is not None:
            check_number("latency", self.latency, 0.001, 10**6, whole=False)

    def slack(self, timing: Timing) -> float:
        """How many times as long the student could take. From 1 up, it meets the budget."""
        if self.speedup and timing.speedup:
            return timing.speedup / (MARGIN * self.speedup)
        if self.latency is None:
            raise UsageError(f"{self.timings} has no time for this teacher's file. Use --latency.")
        return self.latency / (MARGIN * timing.ms)

    def choose(self, offer: Candidates, timer: Timer | None = None) -> dict[str, Any]:
        """The timings and the one that was `chosen`: run.json's `budget`."""
        if self.timings is None:
            timer = timer or _installed_timer()
            with timer(offer, self.backend, self.export_precision) as time:
                timings, machine = self._search(offer, time), hardware.describe()
        else:
            timings, machine = self._from_file(Path(self.timings), offer)
        chosen = next((timing for timing in timings if self.slack(timing) >= 1), None)
        chosen = chosen or self.unmet(max(timings, key=self.slack))
        log.info(f"Chose for {self}: {chosen}")
        if self.latency and chosen.teacher_ms and MARGIN * chosen.teacher_ms <= self.latency:
            log.info("The teacher meets this budget too. urma bench tells which of the two is more accurate.")
        return {
            "file": located(self.timings),
            "camera": str(Size.of(offer.frame)),
            "hardware": machine,
            "timings": list(map(asdict, timings)),
            "chosen": asdict(chosen),
        }

    def students(self, offer: Candidates) -> list[Candidate]:
        return offer.students()

    def _search(self, offer: Candidates, time: Time) -> list[Timing]:
        """Time students until one that fits lies next to one that does not. The timings are in their order.

        DINOv2 takes long to export, so one that is clearly too slow is ruled out by its operations alone.
        """
        students, timings = self.students(offer), {}
        costs = [student.operations(offer.teacher.classes) for student in students]
        low, high = 0, len(students)  # the first that fits is from low to high
        at = (sum(student.is_dinov2 for student in students) + high) // 2
        while low < high:
            timings[at] = timing = time(students[at])
            log.info(str(timing))
            room = self.slack(timing)
            low, high = (low, at) if room >= 1 else (at + 1, high)
            most, doubt = room * costs[at], _DOUBT_ON_CPU if timing.device == "cpu" else _DOUBT_ON_GPU
            at = next((other for other in range(low, high) if costs[other] <= most), high - 1)
            if students[at].is_dinov2 and costs[at] > doubt * most:
                break
        return [timings[at] for at in sorted(timings)]

    def _from_file(self, path: Path, offer: Candidates) -> tuple[list[Timing], dict[str, Any]]:
        found, again = read_timings(path), "Write the candidates again with --candidates, and time those."
        if other := [key for key, value in offer.identity().items() if found.teacher.get(key) != value]:
            raise InputError(f"{path} was made for another teacher: not the same {listing(other)}. {again}")
        rows = {(row.student, row.size): row for row in found.timings}
        keys = [(one.name, str(one.size)) for one in self.students(offer)]
        if not (timings := [rows[key] for key in keys if key in rows]):
            raise InputError(f"{path} times none of this urma's students. {again}")
        first = timings[0]
        if self.backend not in (None, first.backend) or self.export_precision not in (None, first.precision):
            raise UsageError(
                f"{path} was timed with {first.backend} in {first.precision}. Leave out --backend and "
                "--export-precision, and give urma time its --backend and --precision."
            )
        return timings, found.hardware

    def unmet(self, best: Timing) -> Timing:
        """What to take if no student meets the budget. One that the user gave is refused."""
        most = f"--latency {1.01 * MARGIN * best.ms:.3g}"
        most += f" or --speedup {best.speedup / MARGIN / 1.01:.3g}" if best.speedup else ""
        raise InputError(
            f"No student meets {self} with {MARGIN - 1:.0%} to spare. The least time on offer: {best}. "
            f"Ask for no more than {most}, or name a student with --student and a smaller --size."
        )


class NoSlower(Budget):
    """For the student of a file that cannot learn. Nobody asked for this budget, so it refuses no run."""

    def __str__(self) -> str:
        return "the file's own speed"

    def students(self, offer: Candidates) -> list[Candidate]:
        """DINOv2 would take many times as long to export and to train."""
        return [student for student in offer.students() if not student.is_dinov2]

    def unmet(self, best: Timing) -> Timing:
        log.warning(f"No student is clearly as fast as the file, so urma takes the fastest: {best}.")
        return best


def _installed_timer() -> Timer:
    """Timing needs real exports, which come after adaptation. So it is a plug-in, one of urma's own."""
    for plugin in entry_points(group="urma.timer"):
        return plugin.load()
    raise UnavailableError(
        "Nothing is installed that times students. Install urma with pip, or pass `timer`."
    )
