"""Score and time runs' models and exports, or exported files, in cities or on folders of frames."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import datetime, timezone
from functools import reduce
from pathlib import Path

from urma.benchmarks.arrays import ArrayPairs, place_of
from urma.benchmarks.class_sets import ClassSet, common_classes
from urma.benchmarks.entrants import describe_hardware
from urma.benchmarks.footprint import Footprint, footprint
from urma.benchmarks.learnt import Learnt, find_learnt
from urma.benchmarks.lineup import Lineup, line_up
from urma.benchmarks.masks import Masks, find_masks
from urma.benchmarks.places import Place, find_places
from urma.benchmarks.reading import Reading, reading_for
from urma.benchmarks.report.advice import Limits, advise, in_percent, with_coverage
from urma.benchmarks.report.cities import write_table
from urma.benchmarks.report.city import write_comparison, write_page
from urma.benchmarks.report.earlier import make_way
from urma.benchmarks.report.findings import Findings, with_labels, without_labels
from urma.benchmarks.results import Report
from urma.benchmarks.rows import measure_rows
from urma.benchmarks.scoring import Scores, Survey, score, survey
from urma.benchmarks.splits import (
    Spelling,
    Split,
    check_split,
    folder_split,
    has_labels,
    unscored_split,
    where_labels_belong,
)
from urma.benchmarks.standings import disagreements, gains, standings
from urma.benchmarks.subject import Subject, open_subjects, report_folder
from urma.data.images import SizeLike
from urma.data.tiles import NO_TILES, check_tiling, chosen_tiling
from urma.errors import InputError, UsageError
from urma.runs.locks import holding
from urma.runtime.backends.selection import check_options
from urma.system import hardware
from urma.system.files import StrPath, several, write_json
from urma.system.progress import log, track
from urma.system.scratch import scratch_folder


def bench(
    run: StrPath | Sequence[StrPath] | None = None,
    *,
    city: str | Sequence[str] | None = None,
    data: StrPath | None = None,
    images: StrPath | Sequence[StrPath] | None = None,
    pairs: ArrayPairs | None = None,
    ignore: StrPath | None = None,
    device: str | None = None,
    label_format: str = "auto",
    backend: str | None = None,
    threads: int | None = None,
    classes: StrPath | None = None,
    memory: bool = True,
    min_miou: float | None = None,
    max_latency: float | None = None,
    reports: StrPath | None = None,
    label_classes: StrPath | None = None,
    mapping: StrPath | None = None,
    tile: SizeLike | None = None,
    size: SizeLike | None = None,
    bits: int | None = None,
) -> Report:
    """Measure a run's models and exports, or an .onnx or .engine file, or compare several of those.

    `run` defaults to the newest under runs/, and `city`, `data` and the mask to `ignore` to the run's own.
    `images`, in place of `city`, are folders or videos with no labels, and `pairs` are frames in memory,
    each with its H×W class indices. Without `device` and `backend`, each export runs in every way that this
    machine has. Each city's report.html and report.json go under `reports`, by default RUN/bench.
    Limits that are not met raise nothing: look at the report's `passed`.
    Labels of other classes than the model's are read with `label_classes`, and scored through `mapping`.
    `tile`, `size` and `bits` are as for `Segmenter`, and by default each model's own.
    """
    device, limits = device and device.lower(), Limits(in_percent(min_miou), max_latency)
    check_options(backend, device, threads, None)
    subjects = _tiled(open_subjects(several(run)), tile, size)
    if pairs is not None and (city or images or data):
        raise UsageError("Give either pairs, or a city or images.")
    masks, spelling = find_masks(subjects, ignore), Spelling(label_format, label_classes, mapping, classes)
    with ExitStack() as stack:
        places = find_places(subjects, several(city), several(images), data) if pairs is None else []
        for subject in subjects:
            if not (subject.bare or reports):
                stack.enter_context(holding(subject.path))
        lineup = line_up(subjects, backend, device, threads, stack)
        reading = reading_for(lineup.entrants, bits, stack)
        if pairs is not None:
            places = [place_of(pairs, stack.enter_context(scratch_folder()), reading.pixels)]
        known, entrants = common_classes(subjects, lineup.entrants, classes, places[0].folder)
        lineup = replace(lineup, entrants=[entrant.given(reading.pixels) for entrant in entrants])
        if known and known.left_out:
            log.warning(known.caution())
        named = {entrant.run for entrant in entrants if entrant.info.names}
        learnt = find_learnt(subjects, [subject for subject in subjects if subject.path in named])
        learnt = replace(learnt, pixels=reading.pixels)
        splits = [_split(place, known, spelling, masks, limits, learnt, reading) for place in places]
        blank = Report(
            run=subjects[0].path,
            folder=report_folder(subjects) if reports is None else Path(reports),
            created=datetime.now(timezone.utc).isoformat(),
            hardware=describe_hardware(entrants),
            versions=hardware.versions(),
            limits=asdict(limits),
            cities=(),
            rows=(),
            skipped=tuple(lineup.skipped),
            advice=(),
            runs=tuple(subject.path for subject in subjects),
        )
        for place in places:  # a folder that cannot be written to fails now, not after the work
            blank.path(place.name).parent.mkdir(parents=True, exist_ok=True)
        footprints = [
            footprint(entrant.entry, splits[0].timed[0], entrant.info.pixels.with_bits(reading.pixels.bits))
            if memory
            else Footprint()
            for entrant in track(entrants, "Loading each model alone", len(entrants))
        ]
        parts = [_in_city(blank, subjects[0], lineup, footprints, split, known, limits) for split in splits]
        report = reduce(Report.joined, parts)
        if len(parts) > 1:
            write_table(report)
    return report


def _tiled(subjects: list[Subject], tile: SizeLike | None, size: SizeLike | None) -> list[Subject]:
    check_tiling(tile, size)
    if not (tiling := chosen_tiling(tile, size, None)):
        return [replace(subject, tile=None if tile is None else NO_TILES) for subject in subjects]
    frames = str(tiling.frame_size) if tiling.frame_size else None
    return [replace(subject, tile=str(tiling.tile), size=frames) for subject in subjects]


def _split(
    place: Place,
    known: ClassSet | None,
    spelling: Spelling,
    masks: Masks,
    limits: Limits,
    learnt: Learnt,
    reading: Reading,
) -> Split:
    if (city := place.city) is None:
        cause, way_out = f"{place.folder} is read with no labels", "Name a labelled city with --city"
    elif not has_labels(city):
        cause = f"{city.name} has no {city.split_name('test') or 'test'} labels"
        way_out = where_labels_belong(city)
    elif known is None:
        cause, way_out = "The file does not name its classes", "Pass --classes"
    else:
        return check_split(city, place, known, spelling, masks, learnt, reading)
    if limits.min_miou is not None:
        raise InputError(
            f"{cause}, so --min-miou cannot be checked. {way_out.rstrip(',')}, or leave out the limit."
        )
    if city is None:
        return folder_split(place.name, place.folder, masks, reading)
    log.warning(f"{cause}, so accuracy is not measured. {way_out} to get scores.")
    return unscored_split(city, masks, reading)


def _in_city(
    blank: Report,
    subject: Subject,
    lineup: Lineup,
    footprints: list[Footprint],
    split: Split,
    known: ClassSet | None,
    limits: Limits,
) -> Report:
    """Measure in one city, and write its report.json and its page."""
    city, entrants, models = split.coverage.city, lineup.entrants, list(lineup.models.values())
    scores = found = None
    if known and split.classes and split.mapping:
        scores = score(entrants, models, split, split.classes, split.mapping)
    elif known:
        found = survey([entrants[at] for at in models], split, known.classes)
    rows = measure_rows(entrants, footprints, split, scores.iou if scores else [{} for _ in entrants])
    report = replace(
        blank,
        cities=(split.coverage,),
        rows=tuple(rows),
        advice=(with_coverage(advise(rows, limits), split.coverage, limits),),
        gains=tuple(gains(lineup, rows, scores)) if scores else (),
        disagreements=tuple(disagreements(lineup, city, found)) if found else (),
        models=tuple(standings(lineup, rows, found)),
    )
    make_way(report, split.coverage)
    write_json(report.path(city), report.to_dict())
    cautions = [*split.cautions, *([known.caution()] if known and known.left_out else [])]
    measured, names = scores or found, list(lineup.models)
    everyone = _findings(lineup, names, measured, split, widest=True) if report.is_comparison else None
    if len(report.runs) > 1:
        write_comparison(report, everyone, cautions)
    else:
        pair = lineup.pairs.get(subject.path, names[:1])
        shown, run = [rows[lineup.models[name]] for name in pair], None if subject.bare else subject.run
        write_page(report, shown, _findings(lineup, pair, measured, split), everyone, run, cautions)
    return report


def _findings(
    lineup: Lineup, names: Sequence[str], measured: Scores | Survey | None, split: Split, widest: bool = False
) -> Findings | None:
    """Of the models that have these names."""
    segments = [lineup.entrants[lineup.models[name]].labels for name in names]
    if isinstance(measured, Survey):
        return without_labels(measured.of(lineup.places(names)), segments, split)
    if measured and split.classes and split.mapping:
        scores = measured.of(lineup.places(names))
        return with_labels(scores, segments, split, split.classes, split.mapping, widest)
    return None
