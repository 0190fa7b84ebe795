"""Finding the frame that a label is of: by name, and by the picture where an export brings one."""

import filecmp
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePath

import numpy as np

from urma.data.annotations.annotation import Annotation, is_blank
from urma.data.annotations.archives import errors_as_given
from urma.data.annotations.exports import Export
from urma.data.classes import MAX_CLASSES, Classes, default_colour
from urma.data.folders import split_named
from urma.data.images import Frame, Size, read_frame, resize_frame, resize_labels
from urma.data.labels import Decoded
from urma.data.lookalikes import is_flat
from urma.data.pairs import FRAME_ENDING, Pair
from urma.data.tables import folded
from urma.errors import InputError, listing

# Roboflow turns 'my frame.png' into 'my-frame_png.rf.<hash>.jpg', and may crop, turn or flip the picture.
_RENAMED = re.compile(r"(.*?)(?:_(?:jpe?g|png|webp|tiff?|bmp))?\.rf\.[0-9a-z]+", re.IGNORECASE)
_THUMBNAIL = Size(32, 32)
# Mean differences between thumbnails, of 255. JPEG and resizing stay under the first.
_UNMOVED, _SAME_SCENE = 2, 8


@dataclass(frozen=True)
class AnnotatedPair(Pair):
    """`image` is the known frame, unless the export has a picture that differs from it."""

    annotation: Annotation = field(kw_only=True)
    known: Path | None = field(kw_only=True)
    copy: Path | None = field(kw_only=True, default=None)  # the export's own of `image`, at any size
    stretched: bool = field(kw_only=True, default=False)  # the copy may have another shape
    exact: bool = field(kw_only=True, default=False)  # a label with only its frame's shape will not do

    @property
    def label_files(self) -> tuple[Path, ...]:
        return self.annotation.files

    def read(self, classes: Classes) -> tuple[Frame, Decoded]:
        with errors_as_given():
            return super().read(classes)

    def decode(self, classes: Classes, frame: Size) -> Decoded:
        drawn_on = Size.of(read_frame(self.copy)) if self.copy else frame
        decoded = self.annotation.decode(classes, self.label_format, drawn_on)
        if (self.exact or self.stretched) and (size := Size.of(decoded.labels)) not in (frame, drawn_on):
            raise InputError(
                f"{self.annotation} is {size}, but {self.copy or self.image} is {drawn_on}. Check that it is "
                "the label of that frame, and save it at that size."
            )
        return decoded._replace(labels=resize_labels(decoded.labels, frame)) if self.stretched else decoded


def match_frames(
    export: Export, frames: Iterable[Path], label_format: str
) -> tuple[list[AnnotatedPair], list[Annotation]]:
    """The labels that have a frame, among the known ones or the export's own, and those that have none."""
    known, own, pairs, orphans = _Names(frames), _Names(export.pictures), [], []
    for annotation in export.annotations:
        if pair := _pair(annotation, _own_picture(annotation, own), known, label_format):
            pairs.append(pair)
        else:
            orphans.append(annotation)
    return pairs, orphans


def one_for_each(pairs: list[AnnotatedPair]) -> list[AnnotatedPair]:
    """For scoring, where a frame must not count twice. Roboflow's copies of one frame say the same."""
    kept: dict[Path, AnnotatedPair] = {}
    for pair in pairs:
        if (first := kept.setdefault(pair.image, pair)) is not pair and not pair.stretched:
            raise InputError(f"{first.annotation} and {pair.annotation} both label {pair.image}. Remove one.")
    return list(kept.values())


def classes_named(pairs: Sequence[Pair]) -> Classes | None:
    """The classes that an export itself names, if these pairs are of one that does."""
    named = (pair.annotation.class_names for pair in pairs if isinstance(pair, AnnotatedPair))
    names = {folded(name): name for each in dict.fromkeys(named) for name in each if not is_blank(name)}
    if not 0 < len(ids := tuple(range(len(names)))) <= MAX_CLASSES:
        return None
    return Classes(tuple(names.values()), tuple(map(default_colour, ids)), ids)


def difference(one: Path, other: Path) -> float:
    """Between two pictures, whatever their sizes."""
    if filecmp.cmp(one, other, shallow=False):
        return 0
    first, second = (resize_frame(read_frame(path), _THUMBNAIL).astype(np.int16) for path in (one, other))
    return float(np.abs(first - second).mean())


def is_mask_of(path: Path, frame: Path) -> bool:
    return is_flat(path) and difference(path, frame) > _SAME_SCENE


class _Names:
    """Files by their stems: as they are, as tools and data sets change them, and in any letter case."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths: dict[tuple[int, str], dict[Path, None]] = defaultdict(dict)
        for path in paths:
            # urma pick puts their folders in front of stems that clash.
            joined = ("-".join((*path.parts[-depth:-1], path.stem)) for depth in (2, 3, 4))
            keys = [*enumerate(_spellings(path.stem)), *((3, name) for name in joined)]
            for key in *keys, (4, _mangled(path.stem)):
                self._paths[key][path] = None

    def find(self, names: Sequence[PurePath]) -> list[Path]:
        """Those that have the first name that any has, and that agree with most of its folders."""
        for name, key in self._keys(names):
            if found := self._paths.get(key):
                return _best(found, partial(_common_folders, name))
        return []

    @staticmethod
    def _keys(names: Sequence[PurePath]) -> Iterator[tuple[PurePath, tuple[int, str]]]:
        for name in names:
            yield from ((name, key) for key in (*enumerate(_spellings(name.name)), (3, name.name)))
        for name in names:
            if renamed := _RENAMED.fullmatch(name.name):
                yield from ((name, key) for key in ((0, renamed[1]), (4, _mangled(renamed[1]))))


def _spellings(stem: str) -> tuple[str, str, str]:
    stem = unicodedata.normalize("NFC", stem)
    return stem, stem.casefold(), FRAME_ENDING.sub("", stem)


def _mangled(stem: str) -> str:
    return re.sub("[^0-9a-z]+", "-", stem.lower()).strip("-")


def _common(one: Sequence[str], other: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _common_folders(one: PurePath, other: PurePath) -> int:
    """How many agree, counted outwards from the files."""
    return _common(one.parts[-2::-1], other.parts[-2::-1])


def _best(paths: Iterable[Path], score: Callable[[Path], float]) -> list[Path]:
    scores = {path: score(path) for path in paths}
    most = max(scores.values(), default=0)
    return [path for path in scores if scores[path] == most]


def _own_picture(annotation: Annotation, own: _Names) -> Path | None:
    found = own.find(annotation.frame_names)
    found = _best(found, lambda path: _common(path.parts[:-1], annotation.source.parts))
    if annotation.split:
        found = _best(found, lambda path: split_named(path.parent.name) == annotation.split)
    if len(found) > 1 and any(difference(found[0], other) > _SAME_SCENE for other in found[1:]):
        found = [path for path in found if not is_flat(path)] or found
        return _only(found, annotation)
    return found[0] if found else None


def _pair(
    annotation: Annotation, picture: Path | None, known: _Names, label_format: str
) -> AnnotatedPair | None:
    def pair(
        image: Path, frame: Path | None, copy: Path | None = None, stretched: bool = False
    ) -> AnnotatedPair:
        return AnnotatedPair(
            image,
            annotation.source,
            label_format,
            annotation=annotation,
            known=frame,
            copy=copy,
            stretched=stretched,
        )

    namesakes = known.find(annotation.frame_names)
    if picture in namesakes:
        return pair(picture, picture)
    if (picture := picture or annotation.embedded_picture()) is None:
        return pair(frame := _only(namesakes, annotation), frame) if namesakes else None
    if not namesakes:
        return pair(picture, None)
    apart, frame = min((difference(picture, frame), frame) for frame in namesakes)
    if _RENAMED.fullmatch(picture.stem):
        return pair(frame, frame, picture, stretched=True) if apart <= _UNMOVED else pair(picture, frame)
    if apart <= _SAME_SCENE:
        return pair(frame, frame, picture)
    if is_flat(picture):  # no picture, but a mask that was made from the annotation
        return pair(frame := _only(namesakes, annotation), frame)
    return pair(picture, None)


def _only(frames: list[Path], annotation: Annotation) -> Path:
    if len({frame.resolve() for frame in frames}) > 1:
        raise InputError(
            f"{annotation} could be the label of {listing(frames)}. "
            "Put it in a subfolder that is named as its frame's is, or export it with its image."
        )
    return frames[0]
