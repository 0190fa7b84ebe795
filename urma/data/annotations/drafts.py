"""Telling the model's own drafts from corrections. Agreeing with the model does not make a label a draft."""

import hashlib
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from urma.data.annotations.annotation import BACKGROUND
from urma.data.annotations.picks import Pick
from urma.data.classes import IGNORE, Classes, Colour
from urma.data.colours import BLACK
from urma.data.folders import is_image
from urma.data.images import Labels, Size, open_image, resize_labels
from urma.data.pairs import PLAIN_MASKS, AnyPair, Pair
from urma.errors import InputError, listing
from urma.system.prefetch import prefetch
from urma.system.progress import log

STAMP = "urma draft"  # a PNG's text under this key is the hash of the pixels that it was written with


def draft_colours(classes: Classes) -> tuple[Colour, ...]:
    """CVAT tells classes by colour and keeps black for the background, so a taken colour is nudged."""
    colours: list[Colour] = []
    for name, (red, green, blue) in zip(classes.names, classes.colours, strict=True):
        near = ((red ^ r, green ^ g, blue ^ b) for r, g, b in product(range(0, 256, 32), repeat=3))
        free = (each for each in near if each != BLACK and each not in colours)
        colours.append(BLACK if name == BACKGROUND else next(free))
    return tuple(colours)


def draft_member(image: Path) -> str:
    return f"SegmentationClass/{image.stem}.png"


def pixel_hash(pixels: Labels) -> str:
    return hashlib.sha256(f"{pixels.shape}".encode() + pixels.tobytes()).hexdigest()[:32]


def draft_hash(labels: Labels, classes: Classes) -> str:
    return pixel_hash(_drawn(labels, classes))


def without_drafts(
    pairs: Sequence[AnyPair], classes: Classes, picks: Sequence[Pick], where: object
) -> list[AnyPair]:
    """The pairs whose labels somebody made or changed."""
    drafts = _Drafts(picks, classes)
    unchanged = list(prefetch(drafts.holds, pairs))
    if pairs and all(unchanged):
        raise InputError(
            f"{where} holds only the model's own drafts, as urma pick wrote them. They can teach and measure "
            "nothing. Correct them, and give your export."
        )
    if names := [pair.image.name for pair, is_draft in zip(pairs, unchanged, strict=True) if is_draft]:
        log.warning(f"Left out {len(names)} of the model's own drafts, uncorrected: {listing(names, 3)}")
    return [pair for pair, is_draft in zip(pairs, unchanged, strict=True) if not is_draft]


class _Drafts:
    def __init__(self, picks: Sequence[Pick], classes: Classes) -> None:
        self.classes, self.by_hash = classes, {pick.draft_hash: pick for pick in picks}
        self.by_stem: dict[str, list[Pick]] = defaultdict(list)
        for pick in picks:
            for stem in {pick.image.stem, pick.source.stem}:
                self.by_stem[stem].append(pick)

    def holds(self, pair: Pair) -> bool:
        if _is_stamped(pair.label):
            return True
        if not self.by_stem:
            return False
        try:
            frame, decoded = pair.read(self.classes)
        except InputError:  # whoever reads the label next reports it
            return False
        labels = _drawn(decoded.labels, self.classes)
        is_empty = labels.min() == labels.max()
        # A true mask can equal a draft that the model was certain of. Drafts never come as class values.
        may_be_true = pair.form == PLAIN_MASKS and _holds_values(pair.label)
        if (twin := self.by_hash.get(pixel_hash(labels))) and not is_empty:
            return not (twin.certain and may_be_true)
        namesakes = {*self.by_stem.get(pair.image.stem, ()), *self.by_stem.get(pair.drawn_on.stem, ())}
        return any(
            self._repeats(labels, pick, is_traced=not is_image(pair.label))
            for pick in namesakes
            if not (pick.certain and may_be_true)
            and (not is_empty or pick.frame_hash in (None, pixel_hash(frame)))  # empty masks are all alike
        )

    def _repeats(self, labels: Labels, pick: Pick, is_traced: bool) -> bool:
        """Turning a mask into polygons moves its outlines by a pixel."""
        if (draft := self._read(pick)) is None:
            return False
        draft = resize_labels(draft, Size.of(labels))
        if not is_traced:
            return np.array_equal(labels, draft)
        (height, width), padded = draft.shape, np.pad(draft, 1, "edge")
        explained = labels == draft
        for top, left in product(range(3), repeat=2):
            near = padded[top : top + height, left : left + width]
            explained |= (near == labels) | ((labels == IGNORE) & (near != draft))
        return bool(explained.all())

    def _read(self, pick: Pick) -> Labels | None:
        with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(pick.drafts) as archive:
            with archive.open(draft_member(pick.image)) as file:
                packed = np.asarray(Image.open(file).convert("RGBA")).view("<u4")[..., 0] & 0xFFFFFF
            labels = np.full(packed.shape, IGNORE, np.uint8)
            for index, (red, green, blue) in enumerate(draft_colours(self.classes)):
                labels[packed == red | green << 8 | blue << 16] = index
            return _drawn(labels, self.classes)
        return None


def _drawn(labels: Labels, classes: Classes) -> Labels:
    """Some forms hold the background, and some leave it undrawn."""
    if classes.background is None:
        return labels
    return np.where(labels == classes.background, np.uint8(IGNORE), labels)


def _is_stamped(label: Path) -> bool:
    """An editor may keep the stamp, but not the pixels."""
    if label.suffix.lower() == ".png":
        with suppress(InputError), open_image(label) as image:
            return STAMP in image.info and image.info[STAMP] == pixel_hash(np.asarray(image))
    return False


def _holds_values(label: Path) -> bool:
    with open_image(label) as image:
        return len(image.getbands()) == 1
