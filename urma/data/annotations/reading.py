"""Labels joined to the frames that they are of, and all checked before any is used."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from urma.data.annotations.archives import as_given, errors_as_given
from urma.data.annotations.drafts import without_drafts
from urma.data.annotations.exports import read_export
from urma.data.annotations.matching import AnnotatedPair, match_frames
from urma.data.annotations.outlines import are_mismatched
from urma.data.annotations.picked_frames import picked_pictures
from urma.data.annotations.picks import Pick
from urma.data.classes import IGNORE, Classes
from urma.data.images import Labels, Size, read_view, resize_labels
from urma.data.labels import check_label_format
from urma.errors import InputError, listing
from urma.system.files import StrPath
from urma.system.prefetch import prefetch
from urma.system.progress import log, track

_COMPARED = 24  # labels that are tried on each other's frames


@dataclass(frozen=True)
class LabelledFrame:
    """What a zip held lies in a temporary folder until the process ends, so record no path of it."""

    pair: AnnotatedPair  # the picture to learn from, and its label
    classes: Classes
    by_name: bool = False  # whether it came with no picture, so that only its name found the frame

    @property
    def known(self) -> Path | None:
        """The known frame that it is of. None if only the export has the picture."""
        return self.pair.known

    @property
    def frame(self) -> Path:
        """The known frame, unless the export has a picture of its own that differs from it."""
        return self.pair.image

    def labels(self) -> Labels:
        """Class indices at the frame's size, read anew. Unlabelled pixels are IGNORE."""
        frame, decoded = self.pair.read(self.classes)
        return resize_labels(decoded.labels, Size.of(frame))


def read_annotations(
    path: StrPath,
    classes: Classes,
    frames: Sequence[Path],
    label_format: str = "auto",
    picks: Sequence[Pick] | None = None,
) -> list[LabelledFrame]:
    """The frames that a folder or zip labels at all. Labels find the known `frames` by name.

    With `picks`, they find those frames too, and the model's own drafts are left out.
    """
    check_label_format(label_format)
    with errors_as_given():
        export = read_export(Path(path), frames)
        drawn_on = picked_pictures(export, frames, picks, classes, label_format) if picks else {}
        pairs, orphans = match_frames(export, frames, label_format, drawn_on)
        if orphans:
            others = f" Nor have {listing((one.frame_names[0].name for one in orphans[1:]), 4)}."
            raise InputError(
                f"{orphans[0]} has no frame.{others * (len(orphans) > 1)} Name each label and its folder "
                "after its frame's, or export it with its image, or put the export in the folder that urma "
                "pick wrote."
            )
        pairs = pairs if picks is None else without_drafts(pairs, classes, picks, path)
        kept = _checked([replace(pair, exact=True) for pair in pairs], classes)
    if not kept:
        raise InputError(f"Every pixel in {path} is blank or ignored. Check that the labels were saved.")
    return [
        LabelledFrame(pair, classes, pair.annotation in drawn_on or pair.drawn_on == pair.known)
        for pair in kept
    ]


def refuse_mismatched(found: Sequence[LabelledFrame], path: StrPath) -> None:
    """The last check of labels that found their frames by name alone."""
    named = [each for each in found if each.by_name]
    sample = named[:: 1 + len(named) // _COMPARED]
    if are_mismatched(prefetch(lambda each: (read_view(each.frame), each.labels()), sample)):
        raise InputError(
            f"The labels in {path} do not fit the frames of their names, such as {named[0].frame}: their "
            "outlines follow other frames' edges as well. They may be of another camera or clip, or be "
            "numbered otherwise. Put the frames that they were drawn on beside them, in images/."
        )


def _checked(pairs: list[AnnotatedPair], classes: Classes) -> list[AnnotatedPair]:
    """One label for each picture, and none that is all ignored.

    CVAT exports untouched frames too, so a label that is all background gives way to another of its frame.
    """

    def look(pair: AnnotatedPair) -> tuple[bytes, int, bool]:
        labels, stray = pair.read(classes)[1]
        digest = hashlib.sha256(labels.tobytes()).digest() if (labels != IGNORE).any() else b""
        return digest, stray, bool((labels == classes.background).all())

    kept: dict[Path, tuple[AnnotatedPair, bytes, bool]] = {}
    blank, blurred = [], []
    looks = track(prefetch(look, pairs), "Checking labels", len(pairs))
    for pair, (digest, stray, empty) in zip(pairs, looks, strict=True):
        if not digest:
            blank.append(pair.image.name)
            continue
        if pair.image not in kept or kept[pair.image][2]:
            kept[pair.image] = pair, digest, empty
        first, same, _ = kept[pair.image]
        if same != digest and not empty and not (pair.stretched and first.stretched):
            raise InputError(
                f"{first.annotation} and {pair.annotation} label {pair.image} differently. Remove one."
            )
        blurred += [as_given(pair.label)] * bool(stray)
    if blank and kept:
        log.info(f"Passed over {len(blank)} frames whose labels are blank: {listing(blank, 3)}")
    if blurred:
        log.warning(f"Pixels of no class's colour are ignored in {listing(blurred, 3)}.")
    return [pair for pair, _, _ in kept.values()]
