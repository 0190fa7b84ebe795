"""The trials behind the manual's tables of methods and of the guard.

python -m scripts.evidence --home DIR --work DIR --out FILE.json [NAME…]
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from scripts.evidence.not_streets import NOT_STREETS
from scripts.evidence.targets import Target
from scripts.evidence.trials import Trial, run_trials
from urma.adapt.settings import DEFAULT_METHOD, METHODS
from urma.data.images import Size
from urma.errors import UrmaError

KARLSRUHE, DUSK, NEARBY = Target("karlsruhe"), Target("cambridge-dusk"), Target("nearby")
ROWS = [
    ("StreetNet", KARLSRUHE),
    ("StreetNet", DUSK),
    ("ESPNet", KARLSRUHE),
    ("ESPNet", DUSK),
    ("CGNet", KARLSRUHE),
    ("Cell U-Net", Target("blood")),
    ("W-Net", Target("retina")),
    ("Aerial U-Net", Target("dubai")),
    ("StreetNet", NEARBY),
]
LABELS = {("StreetNet", KARLSRUHE): 20, ("StreetNet", NEARBY): 5}  # how many frames are picked and labelled
SEEDS, ACCURATE, SHIPPED = (0, 1), "accurate", "dinov2-small"
_STREETNET, _ESPNET, _CGNET = "StreetNet", "ESPNet", "CGNet"
_SMALL_DUSK = Target("cambridge-dusk", 14, Size(320, 240), 21)
_NEARBY = Target("nearby", 14, scored=14)
_BLOOD, _RETINA, _DUBAI = (
    Target("blood", 20),
    Target("retina", 12, scored=5),
    Target("dubai", size=Size(448, 512)),
)
VARIANTS: dict[str, dict[str, Any]] = {
    "The default": {},
    "No auxiliary decoders": {"decoders": 0},
    "Their loss weight times 100": {"uncertainty_weight": 10.0},
    "That, with 10% dropout": {"uncertainty_weight": 10.0, "dropout": 0.1},
    "No edges": {"edge_passes": 0},
    "Thresholds in place of soft labels": {"sharpness": 0.0},
    "No pull towards the starting weights": {"anchor": 0.0},
    "No Dice loss": {"dice_weight": 0.0},
}


def defaults() -> Iterator[Trial]:
    return (Trial(network, target, seed=seed) for seed in SEEDS for network, target in ROWS)


def with_labels(name: str, count: int) -> str:
    return f"{name}, {count} labels"


def labelled(run: Trial) -> Iterator[Trial]:
    if count := LABELS.get((run.network, run.target)):
        yield replace(run, name=with_labels(run.name, count), after=run, labels=count)


def labels() -> Iterator[Trial]:
    return (trial for each in defaults() for trial in labelled(each))


def accurate() -> Iterator[Trial]:
    """A GPU's default. Each takes a CPU hours."""
    for each in defaults():
        yield (run := replace(each, name=ACCURATE, preset=ACCURATE))
        yield from labelled(run)


def shipped() -> Iterator[Trial]:
    """DINOv2 as the student of each default run."""
    for each in defaults():
        yield replace(each, name=SHIPPED, after=each, student=SHIPPED)
        for run in labelled(each):
            yield replace(each, name=with_labels(SHIPPED, run.labels), after=run, student=SHIPPED)


def baselines() -> Iterator[Trial]:
    for target in DUSK, KARLSRUHE:
        for method in METHODS:
            if method != DEFAULT_METHOD:
                yield Trial(_STREETNET, target, method, method, changes={"checks": 1})


def guard() -> Iterator[Trial]:
    """Short runs, good and bad, on networks near their source and far from it."""

    def short(network: str, target: Target, name: str = "short", steps: int = 40, **changes: Any) -> Trial:
        method, after = changes.pop("method", DEFAULT_METHOD), changes.pop("after", None)
        return Trial(network, target, name, method, steps, {"checks": 1} | changes, after=after)

    streets = _CGNET, _ESPNET, _STREETNET
    others = [("Cell U-Net", _BLOOD), ("W-Net", _RETINA), ("Aerial U-Net", _DUBAI)]
    for name, network in zip(NOT_STREETS, (_CGNET, _STREETNET, _ESPNET), strict=True):
        yield short(network, Target(name, 7, Size(320, 240), 11), steps=16)
    first = {network: short(network, _SMALL_DUSK) for network in streets}
    yield from first.values()
    yield from (short(network, target) for network, target in others)
    yield from (short(network, _NEARBY) for network in (_CGNET, _STREETNET))
    for network, target in *((each, _NEARBY) for each in streets), *others:
        yield Trial(network, target, "bn", "bn")
    yield from (short(network, _SMALL_DUSK, "adapted again", 30, after=first[network]) for network in streets)
    cells = Trial("Cell U-Net", Target("blood"))  # of the defaults
    yield short(cells.network, cells.target, "adapted again", 100, after=cells)
    yield short(_STREETNET, _SMALL_DUSK, "rate times 10", 16, lr=4e-3)
    yield short("Cell U-Net", _BLOOD, "rate times 10", 16, lr=4e-3)
    yield short("Cell U-Net", _BLOOD, "bn-amount 0.5", 100, batch_norm="set", bn_amount=0.5)
    yield short("W-Net", _RETINA, "rate times 30", 16, lr=0.012)
    yield short(_CGNET, _SMALL_DUSK, "tent, rate times 50", 20, method="tent", lr=5e-3)
    yield short(_ESPNET, _SMALL_DUSK, "urma", 20, method="urma")


def ingredients() -> Iterator[Trial]:
    """Small and short, so that there can be several seeds."""
    target = Target("cambridge-dusk", 32, Size(320, 240), 31)
    for seed in range(3):
        for name, changes in VARIANTS.items():
            changes = {"checks": 1, "guard": False} | changes
            yield Trial(_ESPNET, target, name, steps=100, changes=changes, seed=seed)


PLANS: dict[str, Callable[[], Iterator[Trial]]] = {
    plan.__name__: plan for plan in (defaults, labels, shipped, accurate, guard, ingredients, baselines)
}


@click.command()
@click.option("--home", type=click.Path(path_type=Path), required=True, help="Holds models/ and data/.")
@click.option(
    "--work", type=click.Path(path_type=Path), required=True, help="For the runs and their records."
)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, metavar="FILE.json")
@click.option("--only", default="", metavar="TEXT", help="Run only the trials whose key holds this.")
@click.argument("plans", nargs=-1, type=click.Choice(list(PLANS)))
def main(home: Path, work: Path, out: Path, only: str, plans: tuple[str, ...]) -> None:
    """Run the trials that FILE.json lacks. Stop it at any time, and start it again to continue."""
    warnings.filterwarnings("ignore", ".*upsample. is deprecated")  # CGNet's, at every call
    trials = (trial for name in plans or PLANS for trial in PLANS[name]() if only in trial.key)
    try:
        for trial, result in run_trials(trials, home, work.absolute(), out):
            scores = " ".join(f"{each['miou']:.1f}" for each in result.get("checkpoints", ()))
            click.echo(f"{trial.key}: {result.get('failed') or result.get('miou') or scores}")
    except UrmaError as error:
        raise click.ClickException(str(error)) from None
