"""Finding the frame that a label is of: by name and folder, and by the picture where an export brings one."""

import filecmp
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np

from urma.data.annotations.annotation import Annotation, is_blank, known_indices
from urma.data.annotations.archives import errors_as_given
from urma.data.annotations.exports import Export
from urma.data.annotations.names import RENAMED, Names, best, common
from urma.data.binary_masks import PeerValues
from urma.data.classes import MAX_CLASSES, Classes, default_colour
from urma.data.folders import split_named
from urma.data.images import Frame, Labels, Size, read_view, resize_frame, resize_labels
from urma.data.labels import Decoded, Drawing
from urma.data.lookalikes import is_flat
from urma.data.pairs import Pair, with_peers
from urma.data.tables import folded
from urma.errors import InputError, listing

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

    @property
    def form(self) -> str:
        return self.annotation.form

    @property
    def drawn_on(self) -> Path:
        return self.copy or self.image

    @property
    def only_lines(self) -> bool | None:
        return self.annotation.only_lines

    def offered(self, classes: Classes) -> frozenset[int]:
        return _offered(self.annotation.class_names, classes)

    def read(self, classes: Classes) -> tuple[Frame, Decoded]:
        with errors_as_given():
            return super().read(classes)

    def decode(self, classes: Classes, frame: Size, peers: PeerValues) -> Drawing:
        return self.annotation.decode(classes, self.value_format, frame, peers)

    def fitted(self, labels: Labels, frame: Size, seen: Size) -> Labels:
        if (self.exact or self.stretched) and (size := Size.of(labels)) not in (frame, seen):
            raise InputError(
                f"{self.annotation} is {size}, but {self.drawn_on} is {seen}. Check that it is "
                "the label of that frame, and save it at that size."
            )
        return resize_labels(labels, frame) if self.stretched else super().fitted(labels, frame, seen)


@lru_cache
def _offered(names: tuple[str, ...], classes: Classes) -> frozenset[int]:
    return frozenset(known_indices(names, classes).values())


def match_frames(
    export: Export,
    frames: Iterable[Path],
    label_format: str,
    drawn_on: Mapping[Annotation, Path] | None = None,
) -> tuple[list[AnnotatedPair], list[Annotation]]:
    """The labels that have a frame, among the known ones or the export's own, and those that have none."""
    known, own, pairs, orphans = Names(frames, export.annotations), Names(export.pictures), [], []
    for annotation in export.annotations:
        picture = (drawn_on or {}).get(annotation) or _own_picture(annotation, own)
        if pair := _pair(annotation, picture, known, label_format):
            pairs.append(pair)
        else:
            orphans.append(annotation)
    return with_peers(pairs), orphans


def one_for_each(pairs: list[AnnotatedPair]) -> list[AnnotatedPair]:
    """For scoring, where a frame must not count twice. Roboflow's copies of one frame say the same."""
    kept: dict[Path, AnnotatedPair] = {}
    for pair in pairs:
        if (first := kept.get(pair.image)) is None or first.annotation.is_empty:
            kept[pair.image] = pair  # each round of labelling may list all the frames
        elif not (pair.stretched or pair.annotation.is_empty):
            raise InputError(f"{first.annotation} and {pair.annotation} both label {pair.image}. Remove one.")
    return list(kept.values())


def classes_named(pairs: Sequence[Pair], background: str | None = None) -> Classes | None:
    """The classes that an export itself names, if these pairs are of one that does.

    `background` is the name of a class to add for what is undrawn.
    """
    named = (pair.annotation.class_names for pair in pairs if isinstance(pair, AnnotatedPair))
    names = {folded(name): name for each in dict.fromkeys(named) for name in each if not is_blank(name)}
    if not 0 < len(names) < MAX_CLASSES:
        return None
    listed = (*([background] if background else []), *names.values())
    ids = tuple(range(len(listed)))
    return Classes(listed, tuple(map(default_colour, ids)), ids)


def difference(one: Path, other: Path) -> float:
    """Between two pictures, whatever their sizes."""
    if filecmp.cmp(one, other, shallow=False):
        return 0
    first, second = (resize_frame(read_view(path), _THUMBNAIL).astype(np.int16) for path in (one, other))
    return float(np.abs(first - second).mean())


def is_mask_of(path: Path, frame: Path) -> bool:
    return is_flat(path) and difference(path, frame) > _SAME_SCENE


def _own_picture(annotation: Annotation, own: Names) -> Path | None:
    found = own.find(annotation)
    found = best(found, lambda path: common(path.parts[:-1], annotation.source.parts))
    if annotation.split:
        found = best(found, lambda path: split_named(path.parent.name) == annotation.split)
    if len(found) > 1 and any(difference(found[0], other) > _SAME_SCENE for other in found[1:]):
        found = [path for path in found if not is_flat(path)] or found
        return _only(found, annotation)
    return found[0] if found else None


def _pair(
    annotation: Annotation, picture: Path | None, known: Names, label_format: str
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

    namesakes = known.find(annotation)
    if picture in namesakes:
        return pair(picture, picture)
    if (picture := picture or annotation.embedded_picture()) is None:
        namesakes = [frame for frame in namesakes if not known.is_of_another_folder(annotation, frame)]
        return pair(frame := _only(namesakes, annotation), frame) if namesakes else None
    if not namesakes:
        return pair(picture, None)
    apart, frame = min((difference(picture, frame), frame) for frame in namesakes)
    if RENAMED.fullmatch(picture.stem):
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
