"""A command's arguments, with what a resumed run or an earlier one hands on merged in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from urma.adapt.commands.in_memory import InMemory, check_passed_again
from urma.adapt.guard.checks import Watcher
from urma.adapt.models.sources import is_run
from urma.adapt.settings import DEFAULT_METHOD, DINOV2, MAX_STEPS, PRESETS, Settings, check_number
from urma.adapt.state.resume import check_options, recorded_options, same_names
from urma.data.images import Size, SizeLike
from urma.errors import UsageError, suggestion
from urma.runs.folder import Run, open_run
from urma.runs.lineage import continued
from urma.system.files import StrPath, several

# A run knows its inputs by their bytes, so they may move. The fixed options must stay as they were.
_INPUTS = "model", "family", "classes", "student", "data", "city", "images", "ignore", "labels", "validation"
_FIXED = (
    "method", "preset", "steps", "minutes", "size", "teacher_size", "seed", "label_format", "imagenet",
    "speedup", "latency", "backend", "export_precision", "tile", "bits",
)  # fmt: skip


@dataclass(frozen=True)
class Options:
    """None is an option that was not given. The commands' docstrings explain them."""

    command: str
    model: StrPath | None = None
    family: str | None = None
    classes: StrPath | None = None
    data: StrPath | None = None
    city: str | Sequence[str] | None = None
    images: StrPath | Sequence[StrPath] | None = None
    ignore: StrPath | None = None
    video_rate: float | None = None
    size: SizeLike | None = None
    teacher_size: SizeLike | None = None  # where the network that learns is another one
    tile: SizeLike | None = None
    bits: int | None = None
    method: str | None = None
    preset: str | None = None
    steps: int | None = None
    minutes: float | None = None
    labels: StrPath | Sequence[StrPath] | None = None
    validation: StrPath | None = None
    label_format: str | None = None
    student: StrPath | None = None
    speedup: float | None = None
    latency: float | None = None
    backend: str | None = None
    export_precision: str | None = None
    timings: StrPath | None = None
    imagenet: bool | None = None
    out: StrPath | None = None
    resume: bool = False
    seed: int | None = None
    device: str | None = None
    accumulate: int | None = None
    tensorboard: bool | None = None
    threads: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # changes to the method's
    preflight: Callable[[Any, Size], object] | None = None
    timer: Any = None
    watcher: Watcher | None = None
    in_memory: InMemory = field(default_factory=InMemory)

    resumed: Run | None = None
    previous: Run | None = None  # the adapted or distilled run that `model` is
    given: frozenset[str] = frozenset()  # the inputs that the user named

    @property
    def has_labels(self) -> bool:
        return bool(self.labels) or self.in_memory.labels is not None

    @property
    def parts(self) -> int:
        """Into which each batch is split."""
        return 1 if self.accumulate is None else self.accumulate

    @property
    def mask_format(self) -> str:
        return self.label_format or "auto"

    def inputs(self) -> dict[str, Any]:
        return {name: value for name in _INPUTS if (value := getattr(self, name)) is not None}

    def check(self) -> None:
        check_number("seed", self.seed or 0, 0, 2**31)
        check_number("steps", self.steps or 0, 0, MAX_STEPS)
        check_number("minutes", self.minutes or 0, 0, 10**6, whole=False)
        if self.steps is not None and self.minutes is not None:
            raise UsageError("--steps and --minutes both set the run's length. Give one.")
        if self.preset not in (None, *PRESETS):
            raise UsageError(f"Unknown preset '{self.preset}'. {suggestion(str(self.preset), PRESETS)}")
        if self.has_labels and self.validation is not None:
            raise UsageError(
                "--labels holds some of its frames out to measure by, so leave out --validation, "
                "and put those frames among the others."
            )


def options_of(command: str, arguments: Mapping[str, Any]) -> Options:
    """From a command's `locals()`."""
    known = {each.name for each in fields(Options)}
    given = {name: value for name, value in arguments.items() if name in known}
    options = Options(command, **{name: value for name, value in given.items() if not _is_empty(value)})
    return replace(options, given=frozenset({*options.inputs(), *options.in_memory.names}))


def _is_empty(value: object) -> bool:
    """click gives an empty tuple for an option that can be repeated."""
    return isinstance(value, tuple | list) and not value


def starting(options: Options) -> Options:
    """A new run's. Where its model is a run, it has that run's frames unless others are given."""
    model = options.model
    run = open_run(model) if model is not None and is_run(Path(model)) else None
    options = replace(options, previous=run if run and run.product != "source" else None)
    if run:
        options = replace(options, bits=run.pixels.bits if options.bits is None else options.bits)
    size = run.size if run and not (run.tiling or options.tile) else None  # a tiled run's model says how
    if run and options.command == "distil":
        options = replace(options, teacher_size=options.teacher_size or size)
        return with_frames_of(options, run)
    if not run or not options.previous or options.command == "train" or _has_frames(options):
        return options
    options = replace(options, size=options.size or size)
    return with_frames_of(options, run)


def _has_frames(options: Options) -> bool:
    return bool(options.data or options.images or options.in_memory.images)


def with_frames_of(options: Options, run: Run) -> Options:
    if "images" in run.in_memory and not _has_frames(options):
        raise UsageError(
            f"{run.folder} was made from frames in memory, and keeps only a sample of them. "
            "Pass them again in Python, as images=…, or give a folder with --images DIR."
        )
    return _filled(options, run, ("data", "city", "images", "video_rate"))


def check_unchanged(options: Options, run: Run) -> None:
    """Refuse options that differ from those of the run to resume."""
    then, changes = recorded_options(run), dict(options.settings)
    fixed = {name: getattr(options, name) for name in _FIXED}
    if options.command != "train":
        was = recorded_settings(run)
        now = was.changed(changes).flat()
        changes = {name: now[name] for name, value in was.flat().items() if now[name] != value}
        for name in "reference", "judge":  # which are inputs too
            changes.pop(name if "none" not in (now[name], was.flat()[name]) else "", None)
        if not (was.length.most_steps or then["steps"]):
            fixed |= {"steps": None, "minutes": None}
    fixed |= {"video_rate": options.video_rate} if then.get("video_rate") else {}
    fixed |= {name: getattr(options, name) for name in ("ignore", "labels") if not then.get(name)}
    check_options(run, fixed | changes)


def resuming(options: Options, run: Run) -> Options:
    """What was not given is the run's own. Its minutes became steps once."""
    check_passed_again(run, options.given)
    names = *_INPUTS, *_FIXED, "video_rate", "accumulate", "tensorboard"
    options = _filled(options, run, [name for name in names if name != "minutes"])
    kept_mask = run.ignore_mask if run.ignore_mask.is_file() and "ignore" not in options.given else None
    changed = {"ignore": kept_mask or options.ignore, "steps": run.record["steps"], "minutes": None}
    if run.record.get("labels_from_copy") and same_names(
        several(run.record["labels"]), several(options.labels)
    ):
        changed["given"] = options.given - {"labels"}
    return replace(options, **changed, resumed=run, previous=continued(run))


def recorded_settings(run: Run) -> Settings:
    """The run's own, whatever its method's are today. One that was added since is off."""
    then = recorded_options(run)
    return Settings().changed({name: then[name] for name in run.record["settings"]})


def reference_of(run: Run | None) -> str | None:
    """A run's reference, where it was the user's choice, so that a folder or `none` need not be repeated."""
    if not run or (method := run.record.get("method")) not in (DEFAULT_METHOD, "distil"):
        return None
    usual = {Settings().changed(each).labelling.reference for each in PRESETS.values()} - {"none"} | {DINOV2}
    usual |= {"none"} if method == "distil" else set()
    return None if (name := recorded_options(run).get("reference")) in usual else name


def _filled(options: Options, run: Run, names: Sequence[str]) -> Options:
    """Frames may have moved from a city to a plain folder, or back."""
    passed = {"images"} if options.data else {"data", "city"} if options.images else set()
    passed |= {*options.in_memory.names, *(("data", "city") if options.in_memory.images else ())}
    then = recorded_options(run)
    lacking = [name for name in names if getattr(options, name) is None and name not in passed]
    found: dict[str, Any] = {name: then.get(name) for name in lacking}
    return replace(options, **found)
