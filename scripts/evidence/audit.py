"""Today's guard on stored signs, held against the true scores."""

import itertools
import statistics
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple
from unittest import mock

from scripts.evidence.not_streets import NOT_STREETS
from scripts.evidence.targets import KINDS
from scripts.evidence.trials import SIGNS
from urma.adapt.guard import choice
from urma.adapt.guard.choice import Check, Evidence, Margins
from urma.adapt.guard.verdict import Case, decide
from urma.benchmarks.studies.trials import Result

NEAR_BEST, BELOW_SOURCE = 1.5, 0.5  # what the choice is held to, in mIoU
CLEAR_GAIN = 3  # that the verdict must not call worse
_GRID = [
    Margins(*(percent / 100 for percent in margins))
    for margins in itertools.product(range(0, 13, 4), range(1, 8, 2), range(1, 8, 2), range(7), (0, 3, 6))
]


class Audit(NamedTuple):
    source: float
    last: float
    best: float
    chosen: float
    on_last: str  # the outcome with --no-guard
    harms: list[str]  # a result below the source model, or a loss called better
    misses: list[str]  # a gain forgone, or called worse


def audit(result: Result) -> Audit:
    scores = {each["step"]: each["miou"] for each in result["checkpoints"]}
    checks = [
        Check(each["step"], shares=[], **{name: each.get(name) for name in SIGNS})
        for each in result["checkpoints"]
    ]
    evidence = Evidence(result["held_out"], [], result["familiarity"])
    kept, last = (decide(Case(checks, evidence, [], guarded)) for guarded in (True, False))
    source, best, chosen = scores[None], max(scores.values()), scores[kept.step]
    harms = [f"{source - chosen:.1f} below the source"] * (source - chosen > BELOW_SOURCE)
    misses = [f"{best - chosen:.1f} below the best"] * (best - chosen > NEAR_BEST)
    for step, outcome in dict.fromkeys((each.step, each.outcome) for each in (kept, last)):
        gain = scores[step] - source
        harms += [f"better at {gain:+.1f}"] * (outcome == "better" and gain < 0)
        misses += [f"worse at {gain:+.1f}"] * (outcome == "worse" and gain >= CLEAR_GAIN)
    return Audit(source, scores[last.step], best, chosen, last.outcome, harms, misses)


def audits(results: Sequence[Result], margins: Margins) -> list[Audit]:
    with mock.patch.object(choice, "BY_SEPARABILITY", margins):
        return [audit(result) for result in results]


def costs_of(results: Sequence[Result]) -> dict[Margins, list[int]]:
    """Of each run, under all the margins tried. A harm counts for four misses, "cannot tell" for a fifth."""

    def cost(each: Audit) -> int:
        return 20 * bool(each.harms) + 5 * bool(each.misses) + (each.on_last == "unclear")

    return {margins: list(map(cost, audits(results, margins))) for margins in _GRID}


def fit_margins(costs: dict[Margins, list[int]], without: Collection[int] = ()) -> Margins:
    """The middle of those that do best, on all runs but those at these places."""
    totals = {margins: sum(each) - sum(each[at] for at in without) for margins, each in costs.items()}
    least = min(totals.values())
    best = [margins for margins, total in totals.items() if total == least]
    middle = [statistics.fmean(values) for values in zip(*best, strict=True)]
    return min(best, key=lambda margins: sum((a - b) ** 2 for a, b in zip(margins, middle, strict=True)))


def kind_of(result: Result) -> str:
    place = result["target"].split(",")[0].split(" at ")[0]
    return "other subjects" if place in NOT_STREETS else KINDS.get(place, "streets")


def left_out(results: Sequence[Result]) -> Iterator[tuple[str, list[Audit]]]:
    """Each street network and each kind of image, under the margins that fit the other runs."""
    networks = dict.fromkeys(result["network"] for result in results if kind_of(result) == "streets")
    costs = costs_of(results)
    for name in *networks, *dict.fromkeys(map(kind_of, results)):
        own = [at for at, result in enumerate(results) if name in (result["network"], kind_of(result))]
        yield name, audits([results[at] for at in own], fit_margins(costs, own))
