"""Label files, decoded to class indices."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from urma.data import cityscapes
from urma.data.binary_masks import PeerValues, without_white
from urma.data.classes import IGNORE, Classes, Colour
from urma.data.colours import BLACK, MAX_STRAY_SHARE, match_colours
from urma.data.images import Labels
from urma.data.label_files import Stored, read_stored, tally
from urma.data.tables import folded
from urma.errors import InputError, UsageError, listing, suggestion

LABEL_FORMATS = ("auto", "class-ids", *cityscapes.IDS)
UNDRAWN = "undrawn:"  # starts a further format, which names the class of the pixels that nobody drew on

_ADD = "Add them to the class file, under the name void if they are to be ignored."
_OTHER_CLASSES = "To score labels of other classes, give urma bench --label-classes and --mapping."


class Decoded(NamedTuple):
    labels: Labels
    stray: int = 0  # pixels of an unknown colour, which are ignored


class Drawing(NamedTuple):
    """A label before it is known what its undrawn pixels stand for. Until then they are IGNORE."""

    labels: Labels
    stray: int = 0
    undrawn: NDArray[np.bool_] | None = None

    def filled(self, index: int) -> Labels:
        return self.labels if self.undrawn is None else np.where(self.undrawn, np.uint8(index), self.labels)

    def without(self, clear: NDArray[np.bool_] | None) -> "Drawing":
        """With these pixels undrawn too."""
        if clear is None:
            return self
        undrawn = clear if self.undrawn is None else clear | self.undrawn
        return Drawing(np.where(clear, np.uint8(IGNORE), self.labels), self.stray, undrawn)


def check_label_format(label_format: str) -> None:
    if label_format not in LABEL_FORMATS and not label_format.startswith(UNDRAWN):
        advice = suggestion(label_format, [*LABEL_FORMATS, f"{UNDRAWN}CLASS"])
        raise UsageError(f"Unknown label format '{label_format}'. {advice}")


def read_labels(path: Path, classes: Classes, label_format: str = "auto") -> Decoded:
    """One file on its own: indices (grey or palette) or colours (RGB or RGBA), as its mode says."""
    drawing = decode(read_stored(path), classes, label_format, path, list)
    return Decoded(
        drawing.filled(IGNORE if classes.background is None else classes.background), drawing.stray
    )


def decode(stored: Stored, classes: Classes, label_format: str, path: Path, peers: PeerValues) -> Drawing:
    pixels = stored.pixels
    if label_format == "auto" and stored.promises == "synthia-ids":
        raise InputError(
            f"{path} holds ids in the red of 16-bit RGB, as SYNTHIA's labels do. Pass --label-format "
            "synthia-ids, or class-ids if they are the class file's own."
        )
    if label_format == "auto" and _cityscapes_names(classes):
        label_format = stored.promises
    if pixels.ndim == 3:
        red = label_format == "synthia-ids" and pixels[..., 0].max() <= cityscapes.LAST_IDS[label_format]
        if not (red or _holds_indices(pixels, classes)):
            return _from_colours(pixels, classes, path).without(stored.clear)
        pixels = pixels[..., 0]
    if label_format in cityscapes.IDS:
        return Drawing(_from_published_ids(pixels, classes, label_format, path)).without(stored.clear)
    pixels = without_white(pixels, classes, peers, path)
    return Drawing(_from_ids(pixels, classes, path)).without(stored.clear)


def paint(labels: Labels, colours: tuple[Colour, ...]) -> NDArray[np.uint8]:
    """Labels as an RGB picture, with ignored pixels black."""
    palette = np.zeros((256, 3), np.uint8)
    palette[: len(colours)] = colours
    return palette[labels]


def _holds_indices(rgb: NDArray[np.integer], classes: Classes) -> bool:
    """Whether this is an index image saved as RGB: all grey, in greys that are not class colours."""
    if not all(np.array_equal(rgb[..., 0], rgb[..., channel]) for channel in (1, 2)):
        return False
    known = {*classes.colours, *classes.ignored_colours}
    counts = tally(rgb[..., 0])
    others = sum(count for grey, count in counts.items() if (grey,) * 3 not in known)
    # A few odd greys in a picture of grey classes are a blurred edge, unless every grey is an id.
    ids = {IGNORE, *classes.ids, *classes.ignored_ids}
    return others > (0 if counts.keys() <= ids else MAX_STRAY_SHARE * rgb[..., 0].size)


def _from_ids(ids: NDArray[np.integer], classes: Classes, path: Path) -> Labels:
    meaning = dict.fromkeys((IGNORE, *classes.ignored_ids), IGNORE)
    meaning |= {value: index for index, value in enumerate(classes.ids)}
    found = list(tally(ids))
    if unknown := [value for value in found if value not in meaning]:
        raise InputError(
            f"{path} has the values {listing(unknown)}, but the model has {len(classes)} classes. "
            + _likely_format(unknown, classes)
        )
    return _looked_up(ids, meaning)


def _likely_format(unknown: list[int], classes: Classes) -> str:
    fits = [
        name
        for name in ("cityscapes-train-ids", "cityscapes-ids")
        if unknown[-1] <= cityscapes.LAST_IDS[name]
    ]
    if fits and unknown[0] >= 0 and _cityscapes_names(classes):
        if len(fits) == 1:
            return "These look like Cityscapes label ids. Pass --label-format cityscapes-ids."
        return (
            "These look like Cityscapes' ids. Pass --label-format cityscapes-ids if road is 7, "
            "or cityscapes-train-ids if road is 0."
        )
    if unknown == [len(classes)]:
        return (
            f"If {unknown[0]} marks pixels to ignore, add it to the class file under the name void. "
            "If the labels count from 1, so must the class file's ids."
        )
    likely = "These may be Cityscapes label ids. " if fits == ["cityscapes-ids"] else ""
    return f"{likely}{_ADD} {_OTHER_CLASSES}"


def _cityscapes_names(classes: Classes) -> list[str] | None:
    names = [cityscapes.SYNONYMS.get(name, name) for name in map(folded, classes.names)]
    return names if len(cityscapes.CLASSES.keys() & names) == len(names) else None


def _from_published_ids(ids: NDArray[np.integer], classes: Classes, label_format: str, path: Path) -> Labels:
    names = _cityscapes_names(classes)
    if names is None:
        raise InputError(
            f"{path} holds {label_format}, but the model's classes ({listing(classes.names)}) are not all "
            f"Cityscapes'. Use one of the class sets {listing(cityscapes.CLASS_SETS)}, or give urma bench a "
            "--mapping. If the class file has these ids, pass --label-format class-ids."
        )
    found, last = list(tally(ids)), cityscapes.LAST_IDS[label_format]
    past = [value for value in found if value > last and value != IGNORE]
    if past and label_format != "cityscapes-ids":  # there, every id that is no class's means 'ignore'
        raise InputError(
            f"{path} has the values {listing(past)}, but {label_format} end at {last}. "
            "If these are Cityscapes label ids, pass --label-format cityscapes-ids."
        )
    table = cityscapes.IDS[label_format]
    meaning = {table[name]: index for index, name in enumerate(names) if name in table}
    return _looked_up(ids if ids.dtype == np.uint8 else ids.clip(-1, IGNORE).astype(np.uint8), meaning)


def _looked_up(ids: NDArray[np.integer], meaning: dict[int, int]) -> Labels:
    table = np.full(max(IGNORE, *meaning) + 1, IGNORE, np.uint8)
    table[list(meaning)] = list(meaning.values())
    return table[ids]


def _from_colours(rgb: NDArray[np.integer], classes: Classes, path: Path) -> Drawing:
    """Black is undrawn, unless the class file says what it is."""
    if len(set(classes.colours)) < len(classes):
        raise InputError(f"{path} holds colours, but two classes share one. Mend the class file.")
    meaning = dict.fromkeys(classes.ignored_colours, IGNORE)
    if _cityscapes_names(classes):  # the Cityscapes classes that this model leaves out
        meaning |= dict.fromkeys(cityscapes.COLOURS, IGNORE)
    meaning |= {colour: index for index, colour in enumerate(classes.colours)}
    places = match_colours(rgb, [*meaning, *{BLACK} - meaning.keys()], path, f"{_ADD} {_OTHER_CLASSES}")
    labels = np.array([*meaning.values(), IGNORE, IGNORE], np.uint8)[places]
    return Drawing(labels, int((places < 0).sum()), None if BLACK in meaning else places == len(meaning))
