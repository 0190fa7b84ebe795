"""Finding each frame's label by its name."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from urma.data import cityscapes
from urma.data.classes import Classes
from urma.data.folders import find_frames
from urma.data.ignore_mask import IgnoreMask
from urma.data.images import Frame, Size, read_frame
from urma.data.labels import Decoded, check_label_format, read_labels
from urma.data.lookalikes import LABEL_ENDING
from urma.errors import InputError, listing
from urma.system.progress import log

CROSS_CITY_LABEL = "_eval"
FRAME_ENDING = re.compile(r"(_leftImg8bit(_foggy.*)?|_rgb_anon)$")
# What a label's stem has in place of its frame's ending, and the format that this promises. The first wins.
LABEL_ENDINGS = {
    CROSS_CITY_LABEL: "cityscapes-ids",
    "_gtFine_labelIds": "cityscapes-ids",
    "_gtFine_labelTrainIds": "cityscapes-train-ids",
    "_gt_labelTrainIds": "cityscapes-train-ids",
    "_gt_labelIds": "cityscapes-ids",
    "_train_id": "cityscapes-train-ids",
}


@dataclass(frozen=True)
class Pair:
    image: Path
    label: Path
    label_format: str
    mask: IgnoreMask | None = None  # what it marks is read as ignored

    @property
    def label_files(self) -> tuple[Path, ...]:
        return (self.label,)

    def decode(self, classes: Classes, frame: Size) -> Decoded:
        return read_labels(self.label, classes, self.label_format)

    def read(self, classes: Classes) -> tuple[Frame, Decoded]:
        frame = read_frame(self.image)
        decoded = self.decode(classes, Size.of(frame))
        self.check_shapes(Size.of(frame), Size.of(decoded.labels))
        if self.mask:
            self.mask.check_fits([Size.of(frame)])
            decoded = decoded._replace(labels=self.mask.blank(decoded.labels))
        return frame, decoded

    def check_shapes(self, image: Size, label: Size) -> None:
        # Rounding alone changes a small picture's ratio by up to a pixel in its shorter side.
        if not image.has_shape_of(label, max(0.02, 0.5 / min(*image, *label))):
            raise InputError(
                f"{self.label} is {label}, but {self.image} is {image}. "
                "A label needs its image's aspect ratio. Replace or remove them."
            )


class Labelled(NamedTuple):
    pairs: list[Pair]
    unpaired: list[Path]  # images with no label, and labels with no image


def files_of(pairs: Iterable[Pair]) -> list[Path]:
    """Each image and then its label's files. One that serves many frames comes once."""
    return list(dict.fromkeys(path for pair in pairs for path in (pair.image, *pair.label_files)))


def published_classes(pair: Pair) -> str | None:
    """The built-in class set that the pair's data set is labelled in, if its format tells."""
    if pair.label_format not in cityscapes.IDS:
        return None
    if pair.label.stem.endswith(CROSS_CITY_LABEL):
        return "cross-city-13"
    return "synthia-16" if pair.label_format == "synthia-ids" else "cityscapes-19"


def pair_up(images: Path, labels: Path, label_format: str = "auto") -> Labelled:
    """Each image in one folder with its label in another."""
    frames, found = (by_stem(find_frames(folder), folder) for folder in (images, labels))
    return announced(match(frames, found, label_format), images, labels)


def match(frames: dict[str, Path], labels: dict[str, Path], given: str, usual: str = "auto") -> Labelled:
    """Pair files by their stems. A format that is `given` wins over what an ending or the layout promises."""
    check_label_format(given)
    pairs, unpaired, paired, promised = [], [], set(), set()
    for stem, image in frames.items():
        base = FRAME_ENDING.sub("", stem)
        named = [(base + end, kind) for end, kind in LABEL_ENDINGS.items() if base + end not in frames]
        for name, kind in (*named, (stem, usual)):
            if name in labels:
                pairs.append(Pair(image, labels[name], kind if given == "auto" else given))
                paired |= {base, name}
                promised.add(kind)
                break
        else:
            unpaired.append(image)
    if given != "auto" and (others := sorted(promised - {"auto", given})):
        log.warning(f"Reading the labels as {given}, though their names or layout say {listing(others)}.")
    # A label's colour and instance pictures are not labels of their own.
    orphans: dict[str, Path] = {}
    for stem, label in labels.items():
        base = LABEL_ENDING.sub("", stem)
        if not {stem, base} & paired and (base not in orphans or stem.endswith(tuple(LABEL_ENDINGS))):
            orphans[base] = label
    return Labelled(pairs, [*unpaired, *orphans.values()])


def announced(labelled: Labelled, images: Path, labels: Path) -> Labelled:
    """`labelled`, once the user has heard of what was left out."""
    pairs, unpaired = labelled
    if not pairs:
        raise InputError(f"No image in {images} has a label in {labels}. Name each label after its image.")
    if unpaired:
        log.warning(f"Left out {len(unpaired)} images or labels that have no partner: {listing(unpaired)}")
    return labelled


def by_stem(paths: Iterable[Path], folder: Path, prefix: str = "") -> dict[str, Path]:
    """The files by their path inside `folder`, less the suffix. Accents match however they were composed."""
    found: dict[str, Path] = {}
    for path in paths:
        stem = "/".join((prefix, *path.parts[len(folder.parts) : -1], path.stem))
        other = found.setdefault(unicodedata.normalize("NFC", stem), path)
        if other != path:
            raise InputError(f"{other} and {path} have the same stem, so they cannot be paired. Remove one.")
    return found
