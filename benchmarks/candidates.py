"""Timing the students that a budget chooses among: here, or from a folder on another device."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from urma.benchmarks.stopwatch import Bare, Files, Stopwatch, usable, ways
from urma.data.images import parse_size, read_written, write_frame
from urma.errors import InputError, UrmaError, first_line
from urma.export.preflight import require_packages
from urma.metrics.timings import Timing, Timings, write_timings
from urma.runs.folder import open_run
from urma.runtime.backends.selection import check_options
from urma.runtime.backends.tensorrt.library import find_gpu
from urma.system import hardware
from urma.system.files import StrPath, check_format, read_json, write_json
from urma.system.progress import log, track
from urma.system.scratch import scratch_folder
from urma.system.shortages import lacking_memory

if TYPE_CHECKING:
    from urma.adapt.commands.budget import Candidates, Time
    from urma.adapt.models.students import Candidate

FORMAT = 1
INDEX, FRAME, TIMINGS = "candidates.json", "frame.png", "timings.json"
_TEACHER = "teacher"
_SLOWEST_MS = 1000  # beyond a student that takes longer, none is timed


@contextmanager
def timer(offer: "Candidates", backend: str | None, precision: str | None) -> Iterator["Time"]:
    """A function that exports a student and times it on this machine."""
    require_packages()
    network: Any = offer.teacher.network
    bare = None if offer.teacher.can_export else Bare(network.bare(offer.frame, offer.size))
    allowed = usable(ways(backend, "cpu" if bare else None, precision))
    log.info("Timing exports of a few students, in turns with the teacher's")
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        stopwatch = Stopwatch(bare or _drafts(folder, offer), offer.frame, allowed, None, stack)
        yield lambda student: stopwatch.time(student.name, _drafts(folder, offer, student))


def write_candidates(
    folder: StrPath,
    model: StrPath | None = None,
    *,
    backend: str | None = None,
    export_precision: str | None = None,
    family: str | None = None,
    classes: StrPath | None = None,
    data: StrPath | None = None,
    city: str | Sequence[str] | None = None,
    images: StrPath | Sequence[StrPath] | None = None,
) -> None:
    """Export a teacher and all its students for `time_candidates`, in each form that the options allow.

    The arguments after `folder` are as for `distil`.
    """
    require_packages()
    from urma.adapt.commands.budget import Candidates
    from urma.adapt.commands.inputs import read_inputs
    from urma.adapt.commands.options import options_of, starting
    from urma.adapt.compute.devices import pick_device

    folder, names = Path(folder), dict.fromkeys(way.file for way in ways(backend, None, export_precision))
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Remove it, or give --candidates a new folder.")
    given = {"model": model or open_run().folder, "family": family, "classes": classes}
    options = starting(options_of("distil", given | {"data": data, "city": city, "images": images}))
    offer = Candidates.of(read_inputs(options, options.teacher_size, pick_device("cpu"), most=1))
    students = offer.students()
    exported = [None, *students] if offer.teacher.can_export else students
    for student in track(exported, "Exporting the candidates"):
        list(map(_drafts(folder, offer, student), names))
    write_frame(folder / FRAME, offer.frame)
    listed = [{"name": student.name, "size": str(student.size)} for student in students]
    write_json(folder / INDEX, {"format": FORMAT, "teacher": offer.identity(), "students": listed})


def time_candidates(
    folder: StrPath,
    *,
    backend: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    threads: int | None = None,
) -> Path:
    """Time the folder that `urma distil --candidates` wrote, and give the path of its new timings.json.

    What the options leave open is the fastest that works here. It needs no torch.
    """
    check_options(backend, device, threads, precision)
    folder, allowed = Path(folder), usable(ways(backend, device, precision))
    teacher, students = _read_index(folder)
    first = _home(folder, *students[-1])
    if not (present := [way for way in allowed if (first / way.file).is_file()]):
        raise InputError(
            f"{first} has no {allowed[0].file}. Copy the whole folder, or write the candidates again with no "
            "--backend and --export-precision."
        )
    files = (folder / _TEACHER).joinpath if (folder / _TEACHER).is_dir() else None
    with ExitStack() as stack:
        stopwatch = Stopwatch(files, read_written(folder / FRAME), present, threads, stack)
        timings = _time_all(stopwatch, folder, students)
    kind, _, index = timings[0].device.partition(":")
    gpu = find_gpu(int(index or 0)) if kind == "cuda" else None
    machine = hardware.describe() | {"gpu": gpu and gpu.name, "threads": threads or hardware.cores()}
    write_timings(folder / TIMINGS, Timings(teacher, machine, tuple(timings)))
    return folder / TIMINGS


def _time_all(stopwatch: Stopwatch, folder: Path, students: Sequence[tuple[str, str]]) -> list[Timing]:
    """From the middle one, which settles the way, to the fastest, and then up as far as the device can go."""
    timings, middle = dict[int, Timing](), len(students) // 2
    for at in [*range(middle, len(students)), *reversed(range(middle))]:
        name, size = students[at]
        if at < middle and timings[at + 1].ms > _SLOWEST_MS:
            log.info(f"Left out {name} at {size} and any larger student, as too slow on this device")
            break
        try:
            timings[at] = stopwatch.time(name, _home(folder, name, size).joinpath)
        except Exception as error:
            if at >= middle or not (isinstance(error, UrmaError) or lacking_memory(error)):
                raise
            log.warning(f"Left out {name} at {size} and any larger student. {first_line(error)}")
            break
        log.info(str(timings[at]))
    return [timings[at] for at in sorted(timings)]


def _read_index(folder: Path) -> tuple[dict[str, object], list[tuple[str, str]]]:
    path, way_out = folder / INDEX, "Give the whole folder that urma distil --candidates wrote."
    if not path.is_file():
        raise InputError(f"{folder} has no {INDEX}. {way_out}")
    index = read_json(path, "list of candidates")
    check_format(index.get("format"), FORMAT, path)
    try:
        first, *rest = [(str(one["name"]), str(parse_size(one["size"]))) for one in index["students"]]
        return dict(index["teacher"]), [first, *rest]
    except (KeyError, TypeError, ValueError, InputError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). {way_out}") from None


def _home(folder: Path, name: str, size: object) -> Path:
    return folder / f"{name}-at-{size}"


def _drafts(folder: Path, offer: "Candidates", student: "Candidate | None" = None) -> Files:
    """The student's files, or else the teacher's. Each is written when it is first asked for."""
    from urma.export.drafts import Draft

    if student is None:
        home, draft = folder / _TEACHER, Draft(offer.teacher, offer.size, offer.frame)
    else:
        home = _home(folder, student.name, student.size)
        draft = Draft(offer.untrained(student), student.size, offer.frame)
    return cache(lambda name: draft.write(home / name))
