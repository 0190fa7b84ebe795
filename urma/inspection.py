"""What urma sees in a data folder or a folder of frames, quickly even where there are many thousands."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from urma.data.annotations.archives import as_given
from urma.data.annotations.matching import classes_named
from urma.data.classes import class_file_in, load_classes
from urma.data.datasets import City, find_cities, find_city
from urma.data.exported_cities import ExportedCity
from urma.data.folders import all_footage, find_files, is_video, passed_over
from urma.data.labels import check_label_format
from urma.data.pairs import CROSS_CITY_LABEL, Pair, published_classes
from urma.data.pixels import PixelFormat
from urma.data.spot_checks import FrameFacts, LabelFacts, check_frames, check_labels
from urma.data.video import describe_streams, sampling_rate
from urma.errors import InputError, UnavailableError, UsageError, listing
from urma.system.files import StrPath

__all__ = ["inspect"]

FORMAT = 1
PIXELS = 120_000_000  # that are decoded in all, unless every file is asked for
_OTHER_PICTURES = (".heic", ".heif", ".avif", ".gif", ".jp2", ".jxl", ".ppm", ".pgm", ".exr", ".dng", ".zip")


@dataclass(frozen=True)
class VideoFacts:
    path: str
    size: str
    seconds: float | None
    rate: float
    taken: int | None  # about how many frames adaptation would take
    streams: int = 1  # of pictures. The size and the rate are the main one's


@dataclass
class SplitFacts:
    name: str  # as the folders spell it, or 'all'
    folder: str
    frames: FrameFacts
    videos: list[VideoFacts] = field(default_factory=list)
    labels: LabelFacts | None = None
    unpaired: list[str] = field(default_factory=list)


@dataclass
class CityFacts:
    name: str
    folder: str
    layout: str
    parts: list[str] = field(default_factory=list)  # further names that --city takes
    splits: list[SplitFacts] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Inspection:
    cities: list[CityFacts]
    format: int = FORMAT


def inspect(
    *,
    data: StrPath | None = None,
    images: StrPath | None = None,
    city: Sequence[str] = (),
    classes: StrPath | None = None,
    label_format: str = "auto",
    video_rate: float | None = None,
    every_file: bool = False,
    bits: int | None = None,
) -> Inspection:
    """Counts, sizes, label formats, class shares and problems, of a folder of cities or of any frames.

    Every file is counted and checked for being cut short. Without `every_file`, only a sample is decoded.
    `bits` is the depth of frames that do not fill their 16 bits.
    """
    check_label_format(label_format)
    rate, bits = sampling_rate(video_rate), PixelFormat(bits=bits).bits
    if images is not None and data is None and not city:
        return Inspection([_folder(Path(images), rate, None if every_file else PIXELS, bits)])
    if data is None or images is not None:
        raise UsageError("Say what to inspect, with either --data DIR [--city NAME] or --images DIR.")
    known, names = find_cities(Path(data)), [city] if isinstance(city, str) else city
    chosen = [find_city(data, name) for name in names] or [one for one in known if one.is_whole]
    if not chosen:
        raise InputError(
            f"{data} holds no city or data set of a known layout, such as <city>/images/train/. "
            "For a plain folder of frames, pass --images."
        )
    look = _Look(
        Path(data), classes, label_format, rate, None if every_file else PIXELS // (2 * len(chosen)), bits
    )
    return Inspection([look.at(one, known) for one in dict.fromkeys(chosen)])


@dataclass(frozen=True)
class _Look:
    data: Path
    classes: StrPath | None
    label_format: str
    rate: float
    pixels: int | None  # for each split
    bits: int | None

    def at(self, city: City, known: list[City]) -> CityFacts:
        facts = CityFacts(city.name, str(city.folder), city.layout.name)
        if city.is_whole:
            same = (one for one in known if (one.folder, one.layout) == (city.folder, city.layout))
            facts.parts = [one.name for one in same if not one.is_whole]
        for split in ("train", "test") if city.split_name("test") else ("train",):
            if isinstance(city, ExportedCity) or any(
                city.folders(kind, split) for kind in ("images", "labels")
            ):
                self._split(city, split, facts)
            elif city.is_whole:
                unable = "adapt and train have no frames" if split == "train" else "bench cannot score"
                facts.problems.append(f"{city.home('images', split)} does not exist, so {unable}.")
        return facts

    def _split(self, city: City, split: str, facts: CityFacts) -> None:
        try:
            paths = city.footage() if split == "train" else city.frames(split)
            found = _frames(
                city.home("images", split), paths, self.rate, self.pixels, self.bits, facts.problems
            )
            found.name = city.split_name(split) or found.name
            facts.splits.append(found)
            if not city.folders("labels", split):
                if split == "test":
                    absent = "has no test labels" if isinstance(city, ExportedCity) else "does not exist"
                    facts.problems.append(f"{city.home('labels', split)} {absent}, so bench cannot score.")
                return
            pairs, unpaired = city.matched(split, self.label_format)
        except InputError as error:
            facts.problems.append(str(error))
            return
        found.unpaired = list(map(as_given, unpaired))
        if unpaired:
            facts.problems.append(
                f"Images or labels with no partner ({len(unpaired)}): {listing(found.unpaired, 3)}"
            )
        if pairs:
            found.labels = self._labels(city, pairs, facts)

    def _labels(self, city: City, pairs: list[Pair], facts: CityFacts) -> LabelFacts:
        if pairs[0].label.stem.endswith(CROSS_CITY_LABEL):
            facts.layout = "Cross-City"
        source = self.classes or published_classes(pairs[0]) or class_file_in(city.folder, self.data)
        classes = load_classes(source) if source else classes_named(pairs)
        origin = str(source or "the export's own") if classes else None
        return check_labels(pairs, classes, origin, self.pixels, facts.problems)


def _folder(source: Path, rate: float, pixels: int | None, bits: int | None) -> CityFacts:
    paths = all_footage(source)
    facts = CityFacts(source.resolve().name, str(source), "frames")
    facts.splits.append(_frames(source, paths, rate, pixels, bits, facts.problems))
    return facts


def _frames(
    home: Path, paths: list[Path], rate: float, pixels: int | None, bits: int | None, problems: list[str]
) -> SplitFacts:
    images = [path for path in paths if not is_video(path)]
    facts = SplitFacts("all", str(home), check_frames(images, pixels, problems, bits))
    for path in filter(is_video, paths):
        try:
            streams = describe_streams(path)
        except (InputError, UnavailableError) as error:
            problems.append(str(error))
            continue
        video, taken = streams[0], sum(one.frames_at(rate) or 0 for one in streams) or None
        facts.videos.append(
            VideoFacts(str(path), str(video.size), video.seconds, float(video.rate), taken, len(streams))
        )
    endings = Counter(path.suffix.lower() for path in find_files(home, passed_over)) if home.is_dir() else {}
    if others := [f"{endings[ending]} {ending}" for ending in _OTHER_PICTURES if ending in endings]:
        problems.append(f"{home} has {listing(others)} files, which are not read. Make PNG or JPEG of them.")
    return facts
