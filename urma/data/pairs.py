"""A frame with its label, and finding each frame's label by its name."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from urma.data import cityscapes
from urma.data.binary_masks import PeerValues
from urma.data.classes import IGNORE, Classes
from urma.data.folders import find_frames, is_image
from urma.data.ignore_mask import IgnoreMask
from urma.data.images import Frame, Labels, Size, read_frame, read_view
from urma.data.label_files import read_stored
from urma.data.labels import UNDRAWN, Decoded, Drawing, check_label_format, decode
from urma.data.lookalikes import LABEL_ENDING
from urma.data.orientation import CLEAR, UPRIGHT, evidence_for_turning, orientation_of, turned, undoing
from urma.data.peers import Peers
from urma.data.pixels import PixelFormat, rgb_view
from urma.data.undrawn import stated_meaning
from urma.errors import InputError, listing
from urma.system.progress import log

PLAIN_MASKS = "masks"  # the form of those that no tool's legend lies beside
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
_SHOW_UPRIGHT = "LabelMe", "Label Studio"  # tools that are known to apply a photo's orientation


@dataclass(frozen=True)
class Pair:
    image: Path
    label: Path
    label_format: str
    mask: IgnoreMask | None = None  # what it marks is read as ignored
    pixels: PixelFormat | None = field(default=None, kw_only=True)  # with none, the frame is only a view
    peers: Peers | None = field(default=None, compare=False, repr=False, kw_only=True)

    @property
    def label_files(self) -> tuple[Path, ...]:
        return (self.label,)

    @property
    def form(self) -> str:
        return PLAIN_MASKS

    @property
    def drawn_on(self) -> Path:
        """The picture that the labeller saw."""
        return self.image

    @property
    def only_lines(self) -> bool | None:
        """Whether all that is drawn is lines and points. None if nothing is drawn."""
        return False

    def offered(self, classes: Classes) -> frozenset[int]:
        """Those of the classes that the label's export names."""
        return frozenset()

    def decode(self, classes: Classes, frame: Size, peers: PeerValues) -> Drawing:
        return decode(read_stored(self.label), classes, self.value_format, self.label, peers)

    @property
    def value_format(self) -> str:
        return "auto" if self.label_format.startswith(UNDRAWN) else self.label_format

    def read(self, classes: Classes) -> tuple[Frame, Decoded]:
        frame = read_frame(self.image, self.pixels) if self.pixels else read_view(self.image)
        seen = rgb_view(frame) if self.drawn_on == self.image else read_view(self.drawn_on)
        labels, stray = self.labels(classes, Size.of(seen))
        labels = self.fitted(self._upright(labels, seen, classes), Size.of(frame), Size.of(seen))
        if self.mask:
            self.mask.check_fits([Size.of(frame)])
            labels = self.mask.blank(labels)
        return frame, Decoded(labels, stray)

    def labels(self, classes: Classes, frame: Size) -> Decoded:
        """As the label lies, with a class for what is undrawn. No frame is read."""
        peers, index = self.peers or Peers([self]), stated_meaning(self.label_format, classes)
        drawing = self.decode(classes, frame, peers.values)
        if index is None and drawing.undrawn is not None and drawing.undrawn.any():
            index = peers.evidence(classes).meaning(classes)
        return Decoded(drawing.filled(IGNORE if index is None else index), drawing.stray)

    def fitted(self, labels: Labels, frame: Size, seen: Size) -> Labels:
        self.check_shapes(frame, Size.of(labels))
        return labels

    def possible_turn(self) -> tuple[int, bool]:
        """The orientation that the label may need, and whether to trust it as it is where nothing tells."""
        if is_image(self.label) and (own := orientation_of(self.label)) != UPRIGHT:
            return undoing(own), True  # it is applied already, but may have been copied from the frame
        return orientation_of(self.drawn_on), self.form in _SHOW_UPRIGHT

    def _upright(self, labels: Labels, seen: Frame, classes: Classes) -> Labels:
        turn, trusted = self.possible_turn()
        if turn == UPRIGHT or (evidence := evidence_for_turning(seen, labels, turn)) is None:
            return labels
        if math.isfinite(evidence):  # one tool treats all photos alike, so the set knows better than a frame
            evidence = (self.peers or Peers([self])).evidence_for_turning(classes, evidence)
        if abs(evidence) < CLEAR and not trusted:
            raise InputError(
                f"{self.drawn_on} has an EXIF orientation, and nothing shows whether {self.label} was drawn "
                "on it upright or as it is stored. Save both without the tag, turned so that they agree."
            )
        return turned(labels, turn) if evidence >= CLEAR else labels

    def check_shapes(self, image: Size, label: Size) -> None:
        # Rounding alone changes a small picture's ratio by up to a pixel in its shorter side.
        if not image.has_shape_of(label, max(0.02, 0.5 / min(*image, *label))):
            raise InputError(
                f"{self.label} is {label}, but {self.image} is {image}. "
                "A label needs its image's aspect ratio. Replace or remove them."
            )


AnyPair = TypeVar("AnyPair", bound=Pair)


def with_peers(pairs: Iterable[AnyPair]) -> list[AnyPair]:
    """The pairs, each knowing the others of its form."""
    groups, joined = defaultdict[str, Peers](lambda: Peers([])), []
    for pair in pairs:
        joined.append(replace(pair, peers=groups[pair.form]))
        groups[pair.form].pairs.append(joined[-1])
    return joined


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
    is_open = given == "auto" or given.startswith(UNDRAWN)
    pairs, unpaired, paired, promised = [], [], set(), set()
    for stem, image in frames.items():
        base = FRAME_ENDING.sub("", stem)
        named = [(base + end, kind) for end, kind in LABEL_ENDINGS.items() if base + end not in frames]
        for name, kind in (*named, (stem, usual)):
            if name in labels:
                pairs.append(Pair(image, labels[name], kind if is_open and kind != "auto" else given))
                paired |= {base, name}
                promised.add(kind)
                break
        else:
            unpaired.append(image)
    if not is_open and (others := sorted(promised - {"auto", given})):
        log.warning(f"Reading the labels as {given}, though their names or layout say {listing(others)}.")
    # A label's colour and instance pictures are not labels of their own.
    orphans: dict[str, Path] = {}
    for stem, label in labels.items():
        base = LABEL_ENDING.sub("", stem)
        if not {stem, base} & paired and (base not in orphans or stem.endswith(tuple(LABEL_ENDINGS))):
            orphans[base] = label
    return Labelled(with_peers(pairs), [*unpaired, *orphans.values()])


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
