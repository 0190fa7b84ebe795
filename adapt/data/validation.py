"""A user's few labelled frames, by which the guard then chooses."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from urma.data.annotations import read_annotations
from urma.data.annotations.archives import as_given
from urma.data.annotations.splits import exported_labels
from urma.data.classes import IGNORE, Classes
from urma.data.datasets import City, Pair, pair_up, subfolder
from urma.data.folders import find_frames, is_image
from urma.data.ignore_mask import IgnoreMask
from urma.data.pairs import announced
from urma.errors import InputError
from urma.system.prefetch import prefetch

# Where the known layouts keep the labels that are scored.
_SCORED = re.compile(r"/(labels/test|gtFine/val|sem_seg/masks/val|gt/(\w+/)?val)/", re.IGNORECASE)


def find_validation(
    folder: Path,
    classes: Classes,
    label_format: str,
    cities: Sequence[City],
    mask: IgnoreMask | None = None,
    frames: Sequence[Path] = (),
) -> list[Pair]:
    """The pairs in folder/images and folder/labels, or in an export, all read once to be sure of them."""
    pairs = [replace(pair, mask=mask) for pair in _pairs(folder, classes, label_format, frames)]
    scored = [test.resolve() for city in cities for test in city.folders("labels", "test")]
    for label in (Path(as_given(pair.label)).resolve() for pair in pairs):
        if _SCORED.search(label.as_posix()) or any(map(label.is_relative_to, scored)):
            raise InputError(
                f"The validation folder {folder} holds test labels, such as {label}, and choosing by them "
                "would flatter the score. Label other frames, and give a folder of those."
            )
    if not sum(
        (decoded.labels != IGNORE).any() for _, decoded in prefetch(lambda pair: pair.read(classes), pairs)
    ):
        raise InputError(
            f"Every pixel in {folder} is ignored. Check that the labels use the model's classes."
        )
    return pairs


def _pairs(folder: Path, classes: Classes, label_format: str, frames: Sequence[Path]) -> list[Pair]:
    images, labels = subfolder(folder, "images"), subfolder(folder, "labels")
    if images is None or labels is None:
        return [
            each.pair
            for each in read_annotations(folder, classes, list(filter(is_image, frames)), label_format)
        ]
    if exported := exported_labels(labels, find_frames(images), label_format):
        return announced(exported, images, labels).pairs
    return pair_up(images, labels, label_format).pairs
