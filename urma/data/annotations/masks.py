"""Labels that are images: plain masks, and those of the tools that write a legend."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from urma.data import cityscapes
from urma.data.annotations.annotation import BACKGROUND, Annotation, class_indices
from urma.data.annotations.legends import Legend
from urma.data.binary_masks import PeerValues, without_white
from urma.data.classes import BACKGROUND_NAMES, IGNORE, IGNORED_NAMES, Classes, Colour
from urma.data.colours import BLACK, match_colours
from urma.data.images import Size
from urma.data.label_files import Stored, read_stored, tally
from urma.data.labels import Drawing, decode
from urma.data.pairs import PLAIN_MASKS
from urma.data.tables import folded
from urma.errors import InputError, listing

_VOC_VOID = 224, 224, 192

Meanings = dict[int, list[str]]  # by value. Two classes may share a colour


@dataclass(frozen=True, kw_only=True, eq=False)
class Mask(Annotation):
    legend: Legend | None = None
    promises: str = "auto"  # the label format that its name points to

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.source, self.legend.path) if self.legend else (self.source,)

    def decode(self, classes: Classes, label_format: str, frame: Size, peers: PeerValues) -> Drawing:
        stored = read_stored(self.source)
        if label_format == "auto" and self.form == PLAIN_MASKS:  # a tool's legend outranks any name
            label_format = self.promises
        if self.legend is None or label_format in cityscapes.IDS:
            return decode(stored, classes, label_format, self.source, peers)
        values, meanings = self._values(stored, self.legend, peers)
        present = list(tally(values))
        names = self._names(present, meanings, self.legend)
        indices = class_indices(names, classes, self.source)
        # Tools call what was left undrawn background. In the user's own class file, it is a class.
        is_class = self.form == PLAIN_MASKS and classes.background is not None
        undrawn = np.array([folded(name) in BACKGROUND_NAMES and not is_class for name in names])
        table = np.where(undrawn, IGNORE, [indices[name] for name in names]).astype(np.uint8)
        places = np.searchsorted(present, values)
        return Drawing(table[places], int((values < 0).sum()), undrawn[places]).without(stored.clear)

    def _values(
        self, stored: Stored, legend: Legend, peers: PeerValues
    ) -> tuple[NDArray[np.integer], Meanings]:
        values, colours = stored.pixels, _colour_names(legend)
        if values.ndim == 3 and not _holds_values(values, legend, colours):
            places = match_colours(values, list(colours), self.source, f"Add them to {legend.path}.")
            return places, {-1: ["void"], **dict(enumerate(colours.values()))}
        values = values[..., 0] if values.ndim == 3 else values
        # An editor may renumber a palette. Where it shows the legend's colours, those tell the class.
        shown = {at: tuple(stored.palette[3 * at : 3 * at + 3]) for at in tally(values)}
        by_colour = {at: names for at in shown for colour, names in colours.items() if colour == shown[at]}
        if legend.colours and len(by_colour) == len(shown) == len(set(shown.values())):
            return values, by_colour
        values = without_white(values, _as_classes(legend), peers, self.source)
        return values, {IGNORE: ["void"]} | {value: [name] for value, name in legend.values.items()}

    def _names(self, values: list[int], meanings: Meanings, legend: Legend) -> list[str]:
        if unknown := [value for value in values if value not in meanings]:
            raise InputError(
                f"{self.source} has the values {listing(unknown)}, which {legend.path} lacks. Add them to it."
            )
        if shared := [meanings[value] for value in values if len(meanings[value]) > 1]:
            raise InputError(
                f"{self.source} cannot tell {listing(shared[0])} apart, because {legend.path} gives them one "
                "colour. Give each its own, and export again."
            )
        return [meanings[value][0] for value in values]


def _as_classes(legend: Legend) -> Classes:
    kept = {value: name for value, name in sorted(legend.values.items()) if folded(name) not in IGNORED_NAMES}
    return Classes(tuple(kept.values()), (), tuple(kept), tuple(legend.values.keys() - kept.keys()))


def _colour_names(legend: Legend) -> dict[Colour, list[str]]:
    names: dict[Colour, list[str]] = {}
    for colour, name in legend.colours:
        names.setdefault(colour, []).append(name)
    return {BLACK: [BACKGROUND], _VOC_VOID: ["void"]} | names


def _holds_values(rgb: NDArray[np.integer], legend: Legend, colours: dict[Colour, list[str]]) -> bool:
    """Whether this is an index image saved as RGB."""
    if (rgb != rgb[..., :1]).any():
        return False
    greys = tally(rgb[..., 0]).keys()
    painted = all((grey, grey, grey) in colours for grey in greys)
    return not legend.colours or (not painted and greys <= {IGNORE, *legend.values})
