"""Finding a city's test split, and reading all of it before any model is run on it."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from urma.adapt.data.video_frames import FramePaths
from urma.benchmarks.class_sets import ClassSet
from urma.benchmarks.masks import Masks, union
from urma.benchmarks.results import Coverage
from urma.data.annotations.archives import as_given
from urma.data.annotations.matching import classes_named
from urma.data.classes import IGNORE, Classes, class_file_in, load_classes
from urma.data.datasets import City, Pair, find_files, find_footage, find_frames, parts_with, subfolder
from urma.data.exported_cities import ExportedCity
from urma.data.folders import is_video
from urma.data.ignore_mask import IgnoreMask
from urma.data.images import Frame, Size, read_frame
from urma.data.label_files import tally
from urma.data.pairs import published_classes
from urma.data.spot_checks import spread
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


def unscored_split(city: City, masks: Masks) -> Split:
    """Frames to time and to compare on: test frames if there are any, and otherwise any of the city's."""
    try:
        paths = city.frames("test")
    except InputError:
        paths = city.frames("train") if isinstance(city, ExportedCity) else []
        paths = paths or find_frames(city.layout.root(city.folder, "images") or city.folder)
    return _sampled(city.name, city.folder, paths, masks)


def folder_split(name: str, folder: Path, masks: Masks) -> Split:
    """The same from any folder of frames and videos. Of the videos, about as many frames as are sampled."""
    footage = find_footage(folder)
    videos, paths = list(filter(is_video, footage)), FramePaths(itertools.filterfalse(is_video, footage))
    for video in spread(videos, SAMPLED_FRAMES):
        try:
            frames = describe_video(video).frames_at(DEFAULT_RATE) or 1
            rate = DEFAULT_RATE * min(1, math.ceil(SAMPLED_FRAMES / len(videos)) / frames)
            list(paths.add_video(video, rate, lambda frame: frame))
        except InputError as error:
            log.warning(str(error))
    return replace(_sampled(name, folder, paths, masks), stills=paths)


def _sampled(name: str, folder: Path, paths: list[Path], masks: Masks) -> Split:
    timed = list(itertools.islice((path for path in paths if read_or_warn(path) is not None), TIMED_FRAMES))
    if not timed:
        raise InputError(f"No image in {folder} can be read. Replace them.")
    coverage, mask = _masked(Coverage(name, str(folder.resolve()), 0, (), 0), masks, timed[0])
    # The first timed frame is known to be readable, so the sample never comes to nothing.
    later = paths[paths.index(timed[0]) + 1 :]
    return Split([], timed, coverage, sample=[timed[0], *spread(later, SAMPLED_FRAMES - 1)], mask=mask)


def _masked(coverage: Coverage, masks: Masks, frame: Path) -> tuple[Coverage, IgnoreMask | None]:
    used = masks.fitting(Size.of(read_frame(frame))) if masks.masks else []
    if (mask := union(used)) is None:
        return coverage, None
    return replace(coverage, masks=tuple(str(one.path) for one in used), ignored_percent=mask.share), mask


def check_split(city: City, known: ClassSet, spelling: Spelling, data: Path, masks: Masks) -> Split:
    """Refuse a split with any broken file, since a score without it could not be compared with another."""
    pairs, unpaired = city.labelled("test", spelling.label_format)
    names = tuple(Path(as_given(path)).relative_to(city.folder).as_posix() for path in unpaired)
    coverage = Coverage(city.name, str(city.folder.resolve()), len(pairs), names, 0)
    coverage, mask = _masked(coverage, masks, pairs[0].image)
    pairs = [replace(pair, mask=mask) for pair in pairs]
    cautions = []
    if not city.split_name("test"):
        cautions.append(
            f"{city.name} has no splits, so all its frames are scored, even those that a run saw."
        )
        log.warning(cautions[0])
    if (data.resolve().parent / GENERATED).is_file():
        cautions.append("These streets are generated, so the figures say nothing about real ones.")
    classes, mapping, described = known.first, identity(known.first.names), None
    if known.left_out or spelling.mapping is not None or spelling.label_classes is not None:
        named = classes_named(pairs)
        source = spelling.label_classes or published_classes(pairs[0]) or class_file_in(city.folder, data)
        own = "the export" if named else "the first run" if known.left_out else "the model"
        log.info(f"Reading {city.name}'s labels with the classes of {source or own}")
        classes = load_classes(source) if source else named or known.first
        mapping = _mapping(known, classes, spelling.mapping)
        described = mapping.describe()
    pixels, stray = _read_all(city, pairs, classes)
    scored = [group.name for group in mapping.groups if any(pixels[at] for at in group.labels)]
    if not scored:
        raise InputError(
            f"Every pixel of the test labels in {city.folder} is ignored, so there is nothing to score. "
            f"Check that they use these classes: {listing(group.name for group in mapping.groups)}."
        )
    if len(scored) == 1 and pixels[IGNORE] and not mask:
        log.warning(
            f"All that {city.name}'s labels hold is '{scored[0]}', and the rest is ignored. If they are "
            "masks of 0 and 255, give 255 a class in a class file, and pass that as --label-classes."
        )
    coverage = replace(coverage, stray_pixels=stray, mapping=described)
    timed = [pair.image for pair in pairs[:TIMED_FRAMES]]
    return Split(pairs, timed, coverage, classes, mapping, cautions=cautions, mask=mask)


def _mapping(known: ClassSet, labels: Classes, file: StrPath | None) -> ClassMapping:
    if not known.left_out:
        return read_mapping(None if file is None else Path(file), known.classes.names, labels.names)
    if file is not None:
        raise UsageError("--mapping joins one set of classes, and these models' differ. Bench each alone.")
    return known.against(labels)


def read_or_warn(path: Path) -> Frame | None:
    try:
        return read_frame(path)
    except InputError as error:
        log.warning(str(error))
        return None


def _read_all(city: City, pairs: list[Pair], classes: Classes) -> tuple[Counter[int], int]:
    """The pixels of each class, and how many are stray."""
    findings = prefetch(partial(_inspect, classes), pairs)
    broken, pixels, stray = {}, Counter[int](), 0
    for pair, finding in zip(pairs, track(findings, f"Checking {city.name}", len(pairs)), strict=True):
        if isinstance(finding, str):
            broken[pair.image] = finding
        else:
            pixels.update(finding[0])
            stray += finding[1]
    if broken:
        first, *others = broken
        rest = f" Other test frames that cannot be scored: {listing(path.name for path in others)}."
        raise InputError(broken[first] + rest * bool(others))
    return pixels, stray


def _inspect(classes: Classes, pair: Pair) -> tuple[dict[int, int], int] | str:
    try:
        _, decoded = pair.read(classes)
    except InputError as error:
        return str(error)
    return tally(decoded.labels), decoded.stray


def _unreadable(error: OSError) -> None:
    raise error
