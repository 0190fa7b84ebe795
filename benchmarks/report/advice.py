"""From one city's rows to the file to deploy."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from urma.benchmarks.results import Advice, Coverage, Row
from urma.errors import UsageError, listing
from urma.system.progress import log

TOLERANCE = 1.0  # points of mIoU that speed may cost
MOST_UNLABELLED = 0.1  # of a test split, for --min-miou to pass
SLIGHT_GAIN = 1.1
LEAST_NOISE = 0.03  # of a latency. A model's rounds share one place in memory, so they miss some noise
_PLAINEST_FIRST = "fp32", "fp16", "bf16", "int8"
_FP16_ON_A_CPU = (
    "fp16 is not recommended on a CPU, which computes it mostly in fp32. Use the fp32 file there."
)


@dataclass(frozen=True)
class Limits:
    min_miou: float | None = None  # percent
    max_latency: float | None = None  # the median from frame to labels, in milliseconds

    def __post_init__(self) -> None:
        for flag, value in ("--min-miou", self.min_miou), ("--max-latency", self.max_latency):
            if value is not None and not 0 <= value < math.inf:
                raise UsageError(f"{flag} is {value}. Give a finite number, 0 or more.")

    def allow(self, row: Row) -> bool:
        accurate = self.min_miou is None or _miou(row) >= self.min_miou
        return accurate and (self.max_latency is None or _ms(row) <= self.max_latency)

    def __str__(self) -> str:
        given = {"--min-miou": self.min_miou, "--max-latency": self.max_latency}
        return listing(f"{flag} {value:g}" for flag, value in given.items() if value is not None)


def in_percent(min_miou: float | None) -> float | None:
    """Nobody gates on an mIoU of 1% or less, so such a number is a fraction."""
    if min_miou is None or not 0 < min_miou <= 1:
        return min_miou
    log.info(f"Taking --min-miou {min_miou:g} as {100 * min_miou:g} percent.")
    return round(100 * min_miou, 9)


def with_coverage(advice: Advice, coverage: Coverage, limits: Limits) -> Advice:
    """A score on a small part of the test split passes no gate."""
    total = coverage.frames + coverage.learnt + min(coverage.unlabelled, len(coverage.unpaired))
    if limits.min_miou is None or coverage.unlabelled <= MOST_UNLABELLED * total:
        return advice
    some = f" These have no partner: {listing(coverage.unpaired, 3)}." * bool(coverage.unpaired)
    unmet = (
        f"In {coverage.city}, {coverage.unlabelled} of {total} test frames lack a label or an image, and "
        f"--min-miou allows {MOST_UNLABELLED:.0%}.{some} Label them, or take them out of the test split."
    )
    return replace(advice, recommended=None, notes=(), unmet=f"{unmet} {advice.unmet or ''}".strip())


def advise(rows: Sequence[Row], limits: Limits) -> Advice:
    """The fastest exported file that suits its device, keeps to the limits and is near the best mIoU."""
    city, exports = rows[0].city, [row for row in rows if _is_export(row)]
    files = [row for row in exports if (row.device, row.precision) != ("cpu", "fp16")]
    products = {row.run: row for row in rows if row.model != "source"}
    judged = files or exports or list(products.values()) or rows  # with no export, what each run hands back
    allowed = [row for row in judged if limits.allow(row)]
    if not allowed:
        nearest = dict.fromkeys(map(_figures, (max(judged, key=_miou), min(judged, key=_ms))))
        unmet = f"In {city}, nothing meets {limits}. Nearest: {'; '.join(nearest)}."
        return Advice(city, None, tuple(_about_int8(files, rows)), unmet)
    if not files:
        note = _FP16_ON_A_CPU if exports else "No exported file ran, so none is recommended. See urma export."
        return Advice(city, None, (note,), None)
    good = _close(allowed, rows) or _close(allowed, allowed)
    fastest = min(good, key=_ms)
    chosen = min((row for row in good if not _is_faster(fastest, row)), key=partial(_preference, rows))
    notes = [*_why(chosen, rows, limits), *_about_int8(files, rows)]
    if _ms(fastest) < _ms(chosen):
        notes.insert(2, f"{fastest} took {_ms(chosen) - _ms(fastest):.2f} ms less, which is within noise.")
    if any(row not in files and row.name == chosen.name and _ms(row) < _ms(chosen) for row in exports):
        notes.append(_FP16_ON_A_CPU)
    return Advice(city, chosen, tuple(notes), None)


def _is_faster(one: Row, other: Row) -> bool:
    """By more than noise."""
    return _ms(other) - _ms(one) > max(math.hypot(one.noise_ms, other.noise_ms), LEAST_NOISE * _ms(other))


def _preference(rows: Sequence[Row], row: Row) -> tuple[int, float]:
    """Among equally fast files: the most digits, then the best model. The rows' order settles the rest."""
    digits = _PLAINEST_FIRST.index(row.precision) if row.precision in _PLAINEST_FIRST else 0
    return digits, -max(_miou(other) for other in rows if other.name == row.name)


def _is_export(row: Row) -> bool:
    """A source that came as ONNX is kept with its model file, and the runtime does not take it."""
    return row.backend != "torch" and "model/onnx/" not in Path(row.file).as_posix()


def _why(chosen: Row, rows: Sequence[Row], limits: Limits) -> Iterator[str]:
    best, allowed = max(rows, key=_miou), f" that meets {limits}" if str(limits) else ""
    yield f"Recommended: {_figures(chosen)}."
    if chosen.miou is None:
        yield f"It is the fastest file{allowed}. With no labels, its accuracy was not measured."
    elif _close([chosen], rows):
        yield f"It is the fastest file{allowed} within a point of the best mIoU, {best.miou:.1f}."
    else:
        name = best.name or best.model
        yield f"No exported file{allowed} is within a point of the {name} model: {_figures(best)}."


def _about_int8(files: Sequence[Row], rows: Sequence[Row]) -> Iterator[str]:
    """INT8 against the best of the other precisions, on each device where both ran."""
    for device in dict.fromkeys(row.device for row in files):
        here = [row for row in files if row.device == device]
        whole = [row for row in here if row.precision == "int8"]
        floats = [row for row in here if row.precision != "int8"]
        if not (whole and floats):
            continue
        int8, rival = (min(_close(side, rows) or _close(side, side), key=_ms) for side in (whole, floats))
        gain, loss = _ms(rival) / _ms(int8), max(map(_miou, here)) - _miou(int8)
        pace = f"it runs at {gain:.2f} times the speed of {rival.backend} in {rival.precision}"
        if loss > TOLERANCE:
            yield f"INT8 does not pay on {device}: it loses {loss:.1f} mIoU, and {pace}."
        elif gain <= 1:
            yield f"INT8 does not pay on {device}: {pace}."
        elif not _is_faster(int8, rival):
            yield f"INT8 does not pay on {device}: {pace}, which is within noise."
        elif gain < SLIGHT_GAIN:
            yield f"INT8 hardly pays on {device}: {pace}."


def _close(candidates: Sequence[Row], rows: Sequence[Row]) -> list[Row]:
    """The candidates within a point of the best of `rows`. With no labels, that is all of them."""
    best = max(map(_miou, rows))
    return [row for row in candidates if _miou(row) >= best - TOLERANCE]


def _figures(row: Row) -> str:
    return f"{row}, at {'' if row.miou is None else f'{row.miou:.2f} mIoU and '}{_ms(row):.2f} ms"


def _miou(row: Row) -> float:
    return row.miou or 0.0


def _ms(row: Row) -> float:
    return row.latency_ms.p50
