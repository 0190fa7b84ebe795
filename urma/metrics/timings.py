"""How long students take beside their teacher, and the file in which a device hands that back."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from urma.errors import InputError, first_line
from urma.system.files import check_format, read_json, write_json

FORMAT = 1


@dataclass(frozen=True)
class Timing:
    """Median milliseconds from frame in to labels out, of a student and of the teacher in turns with it."""

    student: str
    size: str
    ms: float
    teacher_ms: float | None  # None where a device did not get the teacher
    backend: str
    device: str
    precision: str

    def __post_init__(self) -> None:
        if not (0 < self.ms < math.inf and (self.teacher_ms is None or 0 < self.teacher_ms < math.inf)):
            raise ValueError("a time is not above zero")

    @property
    def speedup(self) -> float | None:
        return self.teacher_ms and self.teacher_ms / self.ms

    def __str__(self) -> str:
        way = f"with {self.backend} on {self.device} in {self.precision}"
        times, word = (
            (1 / self.speedup, "long") if self.speedup and self.speedup < 1 else (self.speedup, "fast")
        )
        ratio = f", {times:.1f} times as {word} as the teacher" if times else ""
        return f"{self.student} at {self.size} takes {self.ms:.3g} ms {way}{ratio}"


@dataclass(frozen=True)
class Timings:
    teacher: dict[str, Any]  # its weights' hash, classes and size, and the camera's size
    hardware: dict[str, Any]
    timings: tuple[Timing, ...]


def write_timings(path: Path, timings: Timings) -> None:
    write_json(path, {"format": FORMAT, **asdict(timings)})


def read_timings(path: Path) -> Timings:
    content = read_json(path, "timings file")
    check_format(content.get("format"), FORMAT, path)
    try:
        rows = tuple(Timing(**row) for row in content["timings"])
        return Timings(dict(content["teacher"]), dict(content["hardware"]), rows)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} holds no timings ({first_line(error)}). Give the file that urma time wrote."
        ) from None
