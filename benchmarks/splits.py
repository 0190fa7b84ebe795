"""Finding a city's test split, and reading all of it before any model is run on it."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from urma.benchmarks.class_sets import ClassSet
from urma.benchmarks.learnt import Learnt
from urma.benchmarks.masks import Masks, union
from urma.benchmarks.places import Place
from urma.benchmarks.reading import Reading
from urma.benchmarks.results import Coverage
from urma.benchmarks.stills import FramePaths
from urma.data.annotations.archives import as_given
from urma.data.annotations.drafts import without_drafts
from urma.data.annotations.matching import classes_named
from urma.data.annotations.picks import find_picks
from urma.data.classes import IGNORE, Classes, class_file_in, load_classes
from urma.data.datasets import City, Pair, find_files, find_frames, parts_with, subfolder
from urma.data.exported_cities import ExportedCity
from urma.data.folders import all_footage, is_video, spread
from urma.data.ignore_mask import IgnoreMask
from urma.data.images import Frame, read_frame
from urma.data.label_files import tally
from urma.data.labels import UNDRAWN
from urma.data.orientation import upright_size
from urma.data.pairs import published_classes
from urma.data.pixels import RGB8, PixelFormat, ReadingError
from urma.data.tables import folded
from urma.data.undrawn import GAPS, advice
from urma.data.video import DEFAULT_RATE, describe_video
from urma.errors import InputError, UsageError, listing
from urma.metrics.mapping import ClassMapping, identity, read_mapping
from urma.system.files import StrPath
from urma.system.prefetch import prefetch
from urma.system.progress import log, track

TIMED_FRAMES = 8
SAMPLED_FRAMES = 100
GENERATED = "GENERATED.txt"  # beside the data folder that urma demo writes


@dataclass(frozen=True)
class Spelling:
    """What the user said about the labels."""

    label_format: str = "auto"
    label_classes: StrPath | None = None
    mapping: StrPath | None = None
    classes: StrPath | None = None  # of a bare file


@dataclass(frozen=True)
class Split:
    """Frames and labels that are all known to be readable. Only their paths are held."""

    pairs: list[Pair]  # none in a city with no labels
    timed: list[Path]
    coverage: Coverage
    classes: Classes | None = None  # the labels'
    mapping: ClassMapping | None = None
    sample: Sequence[Path] = ()  # in a city with no labels, frames to compare on, which are not yet read
    cautions: Sequence[str] = ()  # for the top of the page
    mask: IgnoreMask | None = None  # the pairs have it too
    stills: FramePaths | None = None  # videos' frames stay on disk as long as this is held
    pixels: PixelFormat = RGB8
    piece_masks: Mapping[Path, IgnoreMask] = field(default_factory=dict)

    def mask_of(self, path: Path) -> IgnoreMask | None:
        return self.piece_masks.get(path, self.mask)


def has_labels(city: City) -> bool:
    """Whether the city means to have test labels. Misplaced ones are then an error, and not passed over."""
    if isinstance(city, ExportedCity):
        return not city.split_name("test") or bool(city.folders("labels", "test"))
    root = city.layout.root(city.folder, "labels")
    if root is None:
        return False
    if city.layout.parts:
        return bool(city.folders("labels", "test"))
    train = subfolder(root, "train")
    return any(not (train and path.is_relative_to(train)) for path in find_files(root, _unreadable))


def where_labels_belong(city: City) -> str:
    """The way out for a city with no test labels."""
    if city.part and (others := parts_with(city, "labels", "test")):
        return f"Name the whole set, or one of {listing(others, 30)},"
    if isinstance(city, ExportedCity):
        return "Give it a labelled test or val split"
    return f"Put them in {city.home('labels', 'test')}"


def unscored_split(city: City, masks: Masks, reading: Reading) -> Split:
    """Frames to time and to compare on: test frames if there are any, and otherwise any of the city's."""
    try:
        paths = city.frames("test")
    except InputError:
        paths = city.frames("train") if isinstance(city, ExportedCity) else []
        paths = paths or find_frames(city.layout.root(city.folder, "images") or city.folder)
    return _sampled(city.name, city.folder, paths, masks, reading)


def folder_split(name: str, folder: Path, masks: Masks, reading: Reading) -> Split:
    """The same from any folder of frames and videos. Of the videos, about as many frames as are sampled."""
    footage = all_footage(folder)
    videos, paths = list(filter(is_video, footage)), FramePaths(itertools.filterfalse(is_video, footage))
    for video in spread(videos, SAMPLED_FRAMES):
        try:
            frames = describe_video(video).frames_at(DEFAULT_RATE) or 1
            rate = DEFAULT_RATE * min(1, math.ceil(SAMPLED_FRAMES / len(videos)) / frames)
            paths.add_video(video, rate)
        except InputError as error:
            log.warning(str(error))
    return replace(_sampled(name, folder, paths, masks, reading), stills=paths)


def _sampled(name: str, folder: Path, paths: list[Path], masks: Masks, reading: Reading) -> Split:
    readable = (
        path for path in paths if reading.is_cut(path) or read_or_warn(path, reading.pixels) is not None
    )
    if not (timed := list(itertools.islice(readable, TIMED_FRAMES))):
        raise InputError(f"No image in {folder} can be read. Replace them.")
    coverage, mask = _masked(Coverage(name, str(folder.resolve()), 0, (), 0), masks, timed[0])
    # The first timed frame is known to be readable, so the sample never comes to nothing.
    later = paths[paths.index(timed[0]) + 1 :]
    sample, piece_masks = reading.frames([timed[0], *spread(later, SAMPLED_FRAMES - 1)], mask)
    timed = [path for path in timed if not reading.is_cut(path)] or sample[:1]
    return Split(
        [], timed, coverage, sample=sample, mask=mask, pixels=reading.pixels, piece_masks=piece_masks
    )


def _masked(coverage: Coverage, masks: Masks, frame: Path) -> tuple[Coverage, IgnoreMask | None]:
    used = masks.fitting(upright_size(frame)) if masks.masks else []
    if (mask := union(used)) is None:
        return coverage, None
    return replace(coverage, masks=tuple(str(one.path) for one in used), ignored_percent=mask.share), mask


def check_split(
    city: City,
    place: Place,
    known: ClassSet,
    spelling: Spelling,
    masks: Masks,
    learnt: Learnt,
    reading: Reading,
) -> Split:
    """Refuse a split with any broken file, since a score without it could not be compared with another."""
    found, unpaired = city.labelled("test", spelling.label_format)
    pairs = learnt.unseen(city, found)
    names = tuple(Path(as_given(path)).relative_to(city.folder).as_posix() for path in unpaired)
    folder = place.arrays or str(city.folder.resolve())
    coverage = Coverage(city.name, folder, len(pairs), names, 0, learnt=len(found) - len(pairs))
    coverage, mask = _masked(coverage, masks, pairs[0].image)
    classes, mapping, is_mapped = _label_classes(city, place, pairs, known, spelling)
    picks = find_picks(city.folder, (run.pick_folder for run in learnt.runs))
    large, others = ([pair for pair in pairs if reading.is_cut(pair.image) == cut] for cut in (True, False))
    pairs = [*(others and without_drafts(others, classes, picks, city.folder)), *large]
    pairs = [replace(pair, mask=mask) for pair in pairs]
    frames, pairs = len(pairs), reading.pairs(pairs)
    pixels, stray, empty = _read_all(city, pairs, classes)
    _check_scorable(city, pairs, classes, mapping, pixels)
    no_label = len({*city.frames("test")} & {*unpaired}) if unpaired else 0
    coverage = replace(
        coverage,
        frames=frames,
        stray_pixels=stray,
        mapping=mapping.describe() if is_mapped else None,
        unlabelled=max(no_label, len(unpaired) - no_label)
        + sum(not reading.is_piece(one) for one in empty)
        + coverage.frames
        - len(pairs),
    )
    is_generated = (place.folder.resolve().parent / GENERATED).is_file()
    cautions = ["These streets are generated, so the figures say nothing about real ones."] * is_generated
    timed = [pair.image for pair in pairs[:TIMED_FRAMES]]
    return Split(
        pairs, timed, coverage, classes, mapping, cautions=cautions, mask=mask, pixels=reading.pixels
    )


def _label_classes(
    city: City, place: Place, pairs: list[Pair], known: ClassSet, spelling: Spelling
) -> tuple[Classes, ClassMapping, bool]:
    """How the labels spell their classes, how those meet the model's, and whether they differ."""
    first, beside = known.first, class_file_in(city.folder, place.folder)
    if place.arrays:
        first = replace(first, ids=tuple(range(len(first))), ignored_ids=())
    if not known.left_out and spelling.mapping is spelling.label_classes is None:
        respelt = beside and spelling.classes is None and _with_ids_of(beside, first)
        return respelt or first, identity(first.names), False
    named = classes_named(pairs, None if first.background is None else first.names[first.background])
    source = spelling.label_classes or (None if named else published_classes(pairs[0]) or beside)
    own = "the export" if named else "the first run" if known.left_out else "the model"
    log.info(f"Reading {city.name}'s labels with the classes of {source or own}")
    classes = load_classes(source) if source else named or first
    return classes, _mapping(known, classes, spelling.mapping), True


def _with_ids_of(file: Path, classes: Classes) -> Classes:
    """The data's own class file may give the model's classes other ids than the model's file does."""
    own = load_classes(file)
    ids = dict(zip(map(folded, own.names), own.ids, strict=True))
    if ids.keys() != set(map(folded, classes.names)):
        return classes
    ignored = {*own.ignored_ids, *classes.ignored_ids} - {*own.ids}
    return replace(
        classes, ids=tuple(ids[folded(name)] for name in classes.names), ignored_ids=tuple(ignored)
    )


def _check_scorable(
    city: City, pairs: list[Pair], classes: Classes, mapping: ClassMapping, pixels: Counter[int]
) -> None:
    absent = [group for group in mapping.groups if not any(pixels[at] for at in group.labels)]
    if len(absent) == len(mapping.groups):
        raise InputError(
            f"Every pixel of the test labels in {city.folder} is ignored, so there is nothing to score. "
            f"Check that they use these classes: {listing(group.name for group in mapping.groups)}."
        )
    if not (absent and pixels[IGNORE]) or pairs[0].label_format.startswith(UNDRAWN):
        return
    for peers in filter(None, dict.fromkeys(pair.peers for pair in pairs)):
        evidence = peers.evidence(classes)
        if classes.background is None and evidence.undrawn >= GAPS and evidence.meaning(classes) == IGNORE:
            raise InputError(
                f"{as_given(evidence.where)} ({evidence.form}) leaves {evidence.undrawn:.0%} of its pixels "
                f"undrawn, where a false object would cost nothing, and never draws "
                f"{listing(group.name for group in absent)}. {advice(classes.names[absent[0].labels[0]])}"
            )


def _mapping(known: ClassSet, labels: Classes, file: StrPath | None) -> ClassMapping:
    if not known.left_out:
        return read_mapping(None if file is None else Path(file), known.classes.names, labels.names)
    if file is not None:
        raise UsageError("--mapping joins one set of classes, and these models' differ. Bench each alone.")
    return known.against(labels)


def read_or_warn(path: Path, pixels: PixelFormat) -> Frame | None:
    try:
        return read_frame(path, pixels)
    except ReadingError:
        raise
    except InputError as error:
        log.warning(str(error))
        return None


def _read_all(city: City, pairs: list[Pair], classes: Classes) -> tuple[Counter[int], int, list[Path]]:
    """The pixels of each class, how many are stray, and the frames whose labels ignore every pixel."""
    findings = prefetch(partial(_inspect, classes), pairs)
    broken, pixels, stray, empty = {}, Counter[int](), 0, []
    for pair, finding in zip(pairs, track(findings, f"Checking {city.name}", len(pairs)), strict=True):
        if isinstance(finding, str):
            broken[pair.image] = finding
        else:
            pixels.update(finding[0])
            stray += finding[1]
            empty += [pair.image] * (finding[0].keys() == {IGNORE})
    if broken:
        first, *others = broken
        rest = f" Other test frames that cannot be scored: {listing(path.name for path in others)}."
        raise InputError(broken[first] + rest * bool(others))
    return pixels, stray, empty


def _inspect(classes: Classes, pair: Pair) -> tuple[dict[int, int], int] | str:
    try:
        _, decoded = pair.read(classes)
    except InputError as error:
        return str(error)
    return tally(decoded.labels), decoded.stray


def _unreadable(error: OSError) -> None:
    raise error
