"""What a benchmark found, and its form in report.json."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from urma.benchmarks.display import report_html, report_line
from urma.metrics.scores import dice_of, mean_score

FORMAT = 1


@dataclass(frozen=True)
class Latency:
    """Percentiles, in milliseconds."""

    p50: float
    p95: float
    p99: float


@dataclass(frozen=True)
class Row:
    """One model on one back end, measured on one city. Scores are in percent, and None with no labels."""

    city: str
    model: str
    backend: str
    device: str
    precision: str
    file: str
    size: str
    threads: int
    miou: float | None
    classes_in_mean: int
    iou: dict[str, float | None]
    latency_ms: Latency  # frame in to labels out
    timed_calls: int
    network_ms: Latency
    batch: int
    throughput_fps: float
    file_bytes: int
    load_ms: float | None
    peak_memory_bytes: int | None
    run: str = ""  # the run folder, or the bare file
    name: str = ""  # the model's, which no other model in the report has
    noise_ms: float = 0.0  # how far the median latency may be off
    dice: dict[str, float | None] = field(init=False)  # by class, as `iou` is
    mean_dice: float | None = field(init=False)

    def __post_init__(self) -> None:
        dice = {name: dice_of(iou) for name, iou in self.iou.items()}
        object.__setattr__(self, "dice", dice)
        object.__setattr__(self, "mean_dice", mean_score(dice.values()))

    def __str__(self) -> str:
        return f"{self.file} with {self.backend} on {self.device} in {self.precision}"


@dataclass(frozen=True)
class Skipped:
    """A back end that could not run. `device` and `file` are None where the reason holds for all."""

    backend: str
    device: str | None
    file: str | None
    reason: str


@dataclass(frozen=True)
class Coverage:
    """How much of a city's test split the scores rest on. With no labels, `frames` is 0."""

    city: str
    folder: str
    frames: int
    unpaired: tuple[str, ...]
    stray_pixels: int
    mapping: dict[str, dict[str, list[str]]] | None = None  # each scored class's classes on both sides
    masks: tuple[str, ...] = ()
    ignored_percent: float = 0  # of each frame, by those masks
    unlabelled: int = 0  # frames with no label or an empty one, or else labels with no frame
    learnt: int = 0  # frames left out because a model may have been trained on their labels


@dataclass(frozen=True)
class Advice:
    """What to deploy in one city, and whether anything keeps to the user's limits there."""

    city: str
    recommended: Row | None  # None where no exported file that suits its device ran and keeps to the limits
    notes: tuple[str, ...]
    unmet: str | None  # why the limits are not met


@dataclass(frozen=True)
class Gain:
    """The mIoU of a run's product less that of what it began with, and its paired bootstrap interval."""

    city: str
    points: float
    low: float | None  # None where there is one frame
    high: float | None
    confidence: int  # percent
    resamples: int
    seed: int
    run: str = ""
    before: str = "source"  # the two models' names
    after: str = "adapted"

    @property
    def sign(self) -> int:
        """1 or -1 where the whole interval is on that side of zero, and otherwise 0."""
        return 0 if self.low is None or self.high is None else (self.low > 0) - (self.high < 0)


@dataclass(frozen=True)
class Disagreement:
    """How the two models differ in a city with no labels, in percent of the pixels."""

    city: str
    frames: int
    percent: float
    source_shares: dict[str, float]
    adapted_shares: dict[str, float]
    run: str = ""


@dataclass(frozen=True)
class Standing:
    """One model among the others in a city. Shares and agreement are in percent, and None with labels."""

    city: str
    name: str
    runs: tuple[str, ...]  # several where they share it
    model: str
    size: str
    miou: float | None
    shares: dict[str, float] | None  # of the pixels, by class
    agreement: dict[str, float] | None  # pixels that get the same class, by the other model's name


@dataclass(frozen=True)
class Report:
    run: Path  # the run folder or the bare file, and of several the first
    folder: Path  # holds a folder for each city
    created: str
    hardware: dict[str, object]
    versions: dict[str, str]
    limits: dict[str, float | None]
    cities: tuple[Coverage, ...]
    rows: tuple[Row, ...]
    skipped: tuple[Skipped, ...]
    advice: tuple[Advice, ...]
    gains: tuple[Gain, ...] = ()
    disagreements: tuple[Disagreement, ...] = ()
    runs: tuple[Path, ...] = ()
    models: tuple[Standing, ...] = ()

    def __repr__(self) -> str:
        return report_line(self)

    def _repr_html_(self) -> str:
        return report_html(self)

    @property
    def is_comparison(self) -> bool:
        """Whether there is more to compare than one network before and after."""
        models = {standing.name: standing.model for standing in self.models}
        return len(self.runs) > 1 or len(models) > (1 if "student" in models.values() else 2)

    @property
    def passed(self) -> bool:
        """Whether the limits, if there are any, are met in every city."""
        return not any(advice.unmet for advice in self.advice)

    def to_dict(self) -> dict[str, Any]:
        """The report as report.json holds it."""
        paths = {"run": str(self.run), "folder": str(self.folder), "runs": list(map(str, self.runs))}
        return {"format": FORMAT, **asdict(self), **paths, "passed": self.passed}

    def row(self, city: str, model: str) -> Row | None:
        """The city's first row for a `model` or a `name`: torch's, where torch ran."""
        rows = (row for row in self.rows if row.city.casefold() == city.casefold())
        return next((row for row in rows if model in (row.model, row.name)), None)

    def row_of(self, standing: Standing) -> Row:
        return next(row for row in self.rows if (row.city, row.name) == (standing.city, standing.name))

    def gain(self, city: str) -> Gain | None:
        """None unless both models were scored in the city. Of several runs, it is the first one's."""
        return next((gain for gain in self.gains if gain.city.casefold() == city.casefold()), None)

    def path(self, city: str) -> Path:
        """Where the city's report.json lies."""
        return self.folder / city.lower() / "report.json"

    def page(self, city: str) -> Path:
        """Where the city's report.html lies."""
        return self.path(city).with_suffix(".html")

    def table(self, suffix: str) -> Path:
        """Where the table of several cities lies, as '.html', '.csv' or '.md'."""
        return self.folder / f"cities{suffix}"

    def joined(self, other: "Report") -> "Report":
        """This report with the cities of another from the same bench."""
        return replace(
            self,
            cities=self.cities + other.cities,
            rows=self.rows + other.rows,
            advice=self.advice + other.advice,
            gains=self.gains + other.gains,
            disagreements=self.disagreements + other.disagreements,
            models=self.models + other.models,
        )
