"""The run folder: what lies where, and the record in run.json."""

import itertools
import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from urma.data.datasets import find_frames
from urma.data.images import Size, parse_size
from urma.data.pixels import BYTES, PixelFormat
from urma.data.tiles import Tiling, chosen_tiling
from urma.errors import InputError
from urma.runs.display import RecordedVerdict, run_html, run_line
from urma.runs.locks import LOCK
from urma.runs.migrations import is_old_draft, upgrade_class_files, upgraded_record
from urma.system import hardware
from urma.system.drafts import is_draft
from urma.system.files import StrPath, check_format, read_json, renaming_errors, several, write_json
from urma.system.progress import log
from urma.system.text import command_line

FORMAT = 2  # of a distilled run, which an urma that knows only 1 would misread. The others are still 1
RUNS = Path("runs")


@dataclass(frozen=True)
class Run:
    """A run folder. It holds no path to itself, so it can be moved."""

    folder: Path
    record: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.folder)

    __str__ = __fspath__

    def __repr__(self) -> str:
        return run_line(self.folder, self.record)

    def _repr_html_(self) -> str:
        return run_html(self.folder, self.record)

    @property
    def verdict(self) -> RecordedVerdict | None:
        """What the guard says of the result, with its `outcome` and its `text`."""
        return RecordedVerdict(found) if (found := self.record.get("verdict")) else None

    @property
    def in_memory(self) -> list[str]:
        """Which of model, student and images came from Python, and have no path."""
        return self.record.get("in_memory", [])

    @property
    def size(self) -> Size:
        return parse_size(self.record["size"])

    @property
    def pixels(self) -> PixelFormat:
        """Of the frames that it learnt from."""
        record = self.record
        return PixelFormat(record.get("channels", 3), record.get("dtype", BYTES), record.get("bits"))

    @property
    def tiling(self) -> Tiling | None:
        return chosen_tiling(self.record.get("tile"), self.record.get("frame_size"), None)

    @property
    def model_file(self) -> Path:
        return self.folder / "model" / "model.toml"

    @property
    def source_weights(self) -> Path:
        return self.folder / "source.safetensors"

    @property
    def adapted_weights(self) -> Path:
        return self.folder / "adapted.safetensors"

    @property
    def student_weights(self) -> Path:
        return self.folder / "student.safetensors"

    @property
    def product_weights(self) -> Path:
        return self.folder / f"{self.product}.safetensors"

    @property
    def teacher_folder(self) -> Path:
        """In a distilled run, the teacher, with model/ and source.safetensors as a run has them."""
        return self.folder / "teacher"

    @property
    def pseudo_label_folder(self) -> Path:
        return self.folder / "pseudo-labels"

    def pseudo_label(self, frame: int) -> Path:
        return self.pseudo_label_folder / f"{frame:06}.png"

    @property
    def label_folder(self) -> Path:
        """The run's copy of the labelled frames that it learnt from."""
        return self.folder / "labelled"

    @property
    def pick_folder(self) -> Path:
        """A folder for each that urma pick filled from this run, with a copy of its record and drafts."""
        return self.folder / "picks"

    @property
    def feature_folder(self) -> Path:
        return self.folder / "features"

    @property
    def ignore_mask(self) -> Path:
        return self.folder / "ignore.png"

    @property
    def original_folder(self) -> Path:
        """In a run that continues another, the first source model, laid out as a run's own is."""
        return self.folder / "original"

    @property
    def cities(self) -> list[str]:
        return several(self.record.get("city"))

    @property
    def export_folder(self) -> Path:
        return self.folder / "export"

    @property
    def sample_folder(self) -> Path:
        return self.folder / "frames"

    @property
    def resume_folder(self) -> Path:
        return self.folder / "resume"

    @property
    def tensorboard_folder(self) -> Path:
        return self.folder / "tensorboard"

    @property
    def metrics_file(self) -> Path:
        return self.folder / "metrics.jsonl"

    @property
    def product(self) -> str:
        """Which model the run hands back: 'adapted', 'student', or 'source' from a run that trained one."""
        usual = {"adapt": "adapted", "distil": "student"}.get(self.record["command"], "source")
        return self.record.get("product", usual)  # adapting an ONNX file gives a student

    def sample(self) -> list[Path]:
        """The training frames that the run keeps, so that export needs no data folder."""
        return find_frames(self.sample_folder)

    def update(self, **fields: object) -> None:
        self.record.update(fields)
        write_json(self.folder / "run.json", self.record)

    def log_step(self, step: int, **metrics: object) -> None:
        length = self.metrics_file.stat().st_size
        try:
            with self.metrics_file.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"step": step, **metrics}) + "\n")
        except OSError as error:
            os.truncate(self.metrics_file, length)  # a full disk may take half a line
            error.filename = str(self.metrics_file)
            raise

    def sync_log(self) -> int:
        """Put the metrics on the disk, and give their length in bytes."""
        with renaming_errors(self.metrics_file, self.metrics_file), self.metrics_file.open("ab") as file:
            os.fsync(file.fileno())
            return file.tell()

    def rewind(self, logged_bytes: int) -> None:
        """Drop the metrics past this length, and the drafts of files that a kill left behind."""
        with self.metrics_file.open("ab") as file:
            file.truncate(min(logged_bytes, file.tell()))
        for path in self.folder.rglob(".*"):
            if _is_left_by_kill(path) and path.is_file():
                path.unlink()

    def remove(self, with_folder: bool) -> None:
        """Delete what an unfinished run writes. Whatever else has come into its folder stays."""
        models = self.model_file.parent, self.teacher_folder, self.original_folder
        data = self.sample_folder, self.label_folder, self.feature_folder, self.pseudo_label_folder
        for folder in *models, *data, self.resume_folder, self.tensorboard_folder:
            shutil.rmtree(folder, ignore_errors=True)
        files = self.source_weights, self.product_weights, self.ignore_mask, self.metrics_file
        for path in *files, self.folder / "run.json", self.folder / LOCK:
            with suppress(OSError):
                path.unlink()
        if with_folder:
            with suppress(OSError):
                self.folder.rmdir()


def _is_left_by_kill(path: Path) -> bool:
    return is_draft(path) or is_old_draft(path.name)


def check_free(out: StrPath | None) -> None:
    """Refuse an --out that holds anything, except what a run leaves that is killed before it has a record."""
    if out is None or not (folder := Path(out)).exists():
        return
    if folder.is_file() or any(not (p.name == LOCK or _is_left_by_kill(p)) for p in folder.iterdir()):
        other = ", or pass --resume to continue that run" * (folder / "resume").is_dir()
        raise InputError(f"{out} is not empty, and urma never overwrites a run. Choose another --out{other}.")


def claim_folder(out: StrPath | None, name: str) -> Path:
    """Make the folder `out`, or else the first free runs/<name>-<number>."""
    check_free(out)
    folder = _claim(name) if out is None else Path(out)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def create_run(out: StrPath | None, name: str, **fields: object) -> Run:
    """Start an unfinished run in `claim_folder(out, name)`. Whoever fills it holds its lock first."""
    version = FORMAT if fields.get("command") == "distil" or "product" in fields else 1
    record = {"format": version, "created": datetime.now(timezone.utc).isoformat(), "finished": False}
    run = Run(claim_folder(out, name), record)
    run.update(**fields, versions=hardware.versions(), hardware=hardware.describe())
    run.metrics_file.touch()
    return run


def find_resumable(out: StrPath | None, command: str) -> Run | None:
    """The run in `out`, or else the command's newest under runs/, where unfinished ones come first."""
    if out is None:
        runs = [run for run in _newest_first() if run.record["command"] == command]
        return min(runs, key=lambda run: run.record["finished"], default=None)
    if not Path(out, "run.json").is_file():
        return None
    run = read_run(Path(out))
    if run.record["command"] != command:
        raise InputError(f"urma {command} did not start {out}. To continue it, run: {resume_command(run)}")
    return run


def resume_command(run: Run, *options: object) -> str:
    """`options` are flags, each before its value. What came from Python can only be passed there."""
    if run.in_memory:
        more = [f"{str(flag)[2:]}={value}" for flag, value in zip(options[::2], options[1::2], strict=True)]
        arguments = [*(f"{name}=…" for name in run.in_memory), f"out={str(run)!r}", "resume=True", *more]
        return f"{run.record['command']}({', '.join(arguments)})"
    return command_line("urma", run.record["command"], "--resume", "--out", run.folder, *options)


def export_folder_of(path: Path) -> Path:
    """A run's export folder, or the folder itself where urma export --out made it."""
    return path if is_export(path) else open_run(path).export_folder


def is_export(folder: Path) -> bool:
    has_files = any(folder.glob("model*.onnx")) or any(folder.glob("model*.engine"))
    return has_files and not (folder / "run.json").exists()


def open_run(folder: StrPath | None = None) -> Run:
    """The finished run in `folder`, or else the newest one under runs/."""
    if folder is None:
        return _newest()
    run = read_run(Path(folder))
    if not run.record["finished"]:
        raise InputError(
            f"The run {run.folder} has not finished. Wait for it, or continue it with: {resume_command(run)}"
        )
    return run


def _claim(name: str) -> Path:
    name = re.sub(r"\W+", "-", name.lower()).strip("-") or "run"
    RUNS.mkdir(exist_ok=True)
    for number in itertools.count(1):
        try:
            (folder := RUNS / f"{name}-{number}").mkdir()
        except FileExistsError:
            continue
        break
    return folder


def read_run(folder: Path) -> Run:
    """The run in `folder`, finished or not."""
    path = folder / "run.json"
    if not path.is_file():
        cause = "has no run.json, so it is not a run" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {cause}. Give a folder that urma adapt or urma train wrote.")
    record = read_json(path, "run record")
    check_format(record.get("format"), FORMAT, path)
    for key, kind in ("created", str), ("finished", bool), ("command", str), ("size", str | list):
        if not isinstance(record.get(key), kind):
            raise InputError(f"{path} has no valid '{key}', so it is damaged. Restore it from a copy.")
    upgrade_class_files(folder)
    return Run(folder, upgraded_record(record))


def _newest_first() -> list[Run]:
    runs = []
    for path in sorted(RUNS.glob("*/run.json")):
        try:
            runs.append(read_run(path.parent))
        except InputError as error:
            log.warning(f"Passed over a run: {error}")
    return sorted(runs, key=lambda run: run.record["created"], reverse=True)


def _newest() -> Run:
    for run in _newest_first():
        if run.record["finished"]:
            log.info(f"Using the newest run, {run.folder}")
            return run
        log.warning(f"Passed over {run.folder}, which has not finished.")
    raise InputError(f"There is no finished run under {RUNS}/. Name a run folder, or run urma adapt first.")
