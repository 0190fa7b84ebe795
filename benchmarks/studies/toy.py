"""Two touching blobs and a rotation of them, adapted by the same student that adapts street models."""

import math
import statistics
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from urma.adapt.compute.devices import Compute
from urma.adapt.data.targets import Targets, hard_targets
from urma.adapt.models.model import Model, norms
from urma.adapt.models.model_file import Input, ModelFile
from urma.adapt.settings import METHODS, Settings
from urma.adapt.teachers.thresholds import assign, histogram, rank, thresholds_of
from urma.adapt.training.student import Student
from urma.benchmarks.markdown import markdown
from urma.benchmarks.studies.outcome import Numbers, Study, publish
from urma.benchmarks.studies.toy_figure import View, draw
from urma.system.progress import track

SEEDS = 5
SPREAD, DEGREES = 0.5, 60  # of blobs whose centres are 2 apart
POINTS, TEST_POINTS = 500, 10_000
SOURCE_STEPS, STEPS = 200, 3000  # the paper adapts for about as many
STAGES = {
    "source": "Source model",
    "statistics": "The target's BatchNorm statistics alone",
    "no_uncertainty": "The paper's method without the uncertainty loss",
    "adapted": "The paper's method",
}


class Blobs(NamedTuple):
    points: Tensor  # N×2
    labels: Tensor


def blobs(count: int, degrees: float) -> Blobs:
    labels, angle = torch.arange(count) % 2, math.radians(degrees)
    centres = (2 * labels[:, None] - 1) * torch.tensor([math.cos(angle), math.sin(angle)])
    return Blobs(centres + SPREAD * torch.randn(count, 2), labels)


def _frames(points: Tensor) -> Tensor:
    return F.pad(points, (0, 1))[..., None, None]


def train_source(source: Blobs) -> Model:
    build = f"{__package__}.toy_network:Network"
    model = Model(ModelFile(Path(__file__), build, ["first", "second"], "classifier", input=Input(scale=1)))
    optimiser = torch.optim.Adam(model.train().parameters(), 0.01, fused=True)
    for _ in range(SOURCE_STEPS):
        F.cross_entropy(model(_frames(source.points)), source.labels[:, None, None]).backward()
        optimiser.step()
        optimiser.zero_grad()
    return model.eval()


@torch.no_grad()
def with_statistics(source: Model, points: Tensor) -> Model:
    model = source.clone()
    for layer in norms(model):
        layer.train().momentum = 1
    model(_frames(points))
    return model.eval()


@torch.no_grad()
def pseudo_labels(model: Model, points: Tensor, share: float) -> Tensor:
    ranking = rank(model(_frames(points)).softmax(1))
    return assign(ranking, thresholds_of(histogram(ranking, 2), share))


def adapt_to(source: Model, points: Tensor, settings: Settings) -> Model:
    """Every step takes all the points, as a step on streets takes all of a frame's pixels."""
    targets = Targets.unpack(hard_targets(pseudo_labels(source, points, settings.labelling.share)))
    student = Student(source.clone(), settings, Compute(source.device))
    for _ in range(STEPS):
        student.step(_frames(points), targets, torch.ones(()))
    return student.model


@torch.no_grad()
def accuracy(model: Model, test: Blobs) -> float:
    return 100 * (model(_frames(test.points)).argmax(1).flatten() == test.labels).double().mean().item()


def _view(title: str, model: Model, shown: Blobs, score: float) -> View:
    def margin(logits: Tensor) -> Tensor:
        return logits.diff(dim=1).flatten()

    with torch.no_grad():
        features = model.network.get_submodule("extractor")(shown.points)
    return View(
        f"{title}: {score:.1f}%", shown.labels, shown.points, features,
        lambda points: margin(model(_frames(points))),
        lambda points: margin(model.head(points[..., None, None])),
    )  # fmt: skip


def _trial(seed: int) -> tuple[dict[str, float], list[View]]:
    torch.manual_seed(seed)
    source, target = blobs(POINTS, 0), blobs(POINTS, DEGREES)
    source_test, test = blobs(TEST_POINTS, 0), blobs(TEST_POINTS, DEGREES)
    model, paper = train_source(source), METHODS["urma"]
    models = {
        "source": model,
        "statistics": with_statistics(model, target.points),
        "no_uncertainty": adapt_to(model, target.points, paper.changed({"decoders": 0})),
        "adapted": adapt_to(model, target.points, paper),
    }
    scores = {name: accuracy(each, test) for name, each in models.items()}
    scores["at_home"] = accuracy(model, source_test)
    return scores, [
        _view("Source", model, source, scores["at_home"]),
        _view("Target, before", model, target, scores["source"]),
        _view("Target, after", models["adapted"], target, scores["adapted"]),
    ]


def run(out: Path, seeds: int = SEEDS) -> Study:
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        scores, views = zip(*map(_trial, track(range(seeds), "Adapting")), strict=True)
    numbers = {
        "spread": SPREAD,
        "degrees": DEGREES,
        "points": POINTS,
        "test_points": TEST_POINTS,
        "steps": STEPS,
        "best_possible": 100 * statistics.NormalDist(0, SPREAD).cdf(1),
        "source_accuracy": [each["at_home"] for each in scores],
        "target_accuracy": {name: [each[name] for each in scores] for name in STAGES},
    }
    return publish("toy", out, numbers, draw(views[0]), summarise(numbers))


def summarise(numbers: Numbers) -> str:
    accuracies = numbers["target_accuracy"]

    def row(name: str) -> list[str]:
        scores = accuracies[name]
        gains = sum(after > before for before, after in zip(accuracies["source"], scores, strict=True))
        better = "" if name == "source" else f"{gains} of {len(scores)}"
        mean = f"{statistics.fmean(scores):.1f}"
        return [STAGES[name], mean, ", ".join(f"{score:.1f}" for score in scores), better]

    head = "Model", "Target accuracy (%)", "By seed", "Seeds that gain"
    return (
        f"{markdown(head, map(row, STAGES))}\n\nAccuracy is on {numbers['test_points']:,} fresh points. "
        f"The source model has {statistics.fmean(numbers['source_accuracy']):.1f}% on the source, and the "
        f"best possible is {numbers['best_possible']:.1f}%. The figure shows the first seed."
    )
