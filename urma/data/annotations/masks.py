"""Labels that are images: plain masks, and those of CVAT, Pascal VOC and Roboflow, which have a legend."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import ImageOps

from urma.data import cityscapes
from urma.data.annotations.annotation import BACKGROUND, Annotation, class_indices
from urma.data.annotations.legends import Legend
from urma.data.classes import IGNORE, Classes
from urma.data.images import Size, open_image
from urma.data.label_files import Stored, packed, read_stored, tally, unpacked
from urma.data.labels import MAX_STRAY_SHARE, Decoded, decode
from urma.data.tables import folded
from urma.errors import InputError, listing

_BLACK, _VOC_VOID = (0, 0, 0), (224, 224, 192)


@dataclass(frozen=True, kw_only=True, eq=False)
class Mask(Annotation):
    legend: Legend | None = None
    promises: str = "auto"  # the label format that its name points to

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.source, self.legend.path) if self.legend else (self.source,)

    def decode(self, classes: Classes, label_format: str, frame: Size) -> Decoded:
        stored, (clear, palette) = read_stored(self.source), _extras(self.source)
        if clear is not None:  # whatever lies under the transparency must not count as a class
            stored = stored._replace(pixels=stored.pixels.copy())
            stored.pixels[clear] = stored.pixels[~clear][0]
        label_format = self.promises if label_format == "auto" else label_format
        if self.legend and label_format not in cityscapes.IDS:
            decoded = _by_legend(stored, palette, self.legend, classes, self.source)
        else:
            classes = replace(classes, ignored_colours=(*classes.ignored_colours, _BLACK))
            decoded = decode(stored, classes, label_format, self.source)
        if clear is not None:
            decoded.labels[clear] = IGNORE
        return decoded


def _extras(path: Path) -> tuple[NDArray[np.bool_] | None, list[int]]:
    """Where a mask that is transparent in part is so, and its palette."""
    with open_image(path) as image:
        if "A" in image.getbands():
            ImageOps.exif_transpose(image, in_place=True)
            if (clear := np.asarray(image.getchannel("A")) == 0).any() and not clear.all():
                return clear, []
        return None, (image.getpalette() or []) if image.mode == "P" else []


def _by_legend(stored: Stored, palette: list[int], legend: Legend, classes: Classes, path: Path) -> Decoded:
    values, colours = stored.pixels, _colour_names(legend)
    if values.ndim == 3 and _holds_values(values, legend, colours):
        values = values[..., 0]
    if coloured := values.ndim == 3:
        values, meanings = packed(values), colours
    else:
        meanings = {IGNORE: ["void"]} | {value: [name] for value, name in legend.values.items()}
        # An editor may renumber a palette. Where it shows the legend's colours, those tell the class.
        shown = {at: int.from_bytes(bytes(palette[3 * at : 3 * at + 3]), "big") for at in tally(values)}
        if palette and len(set(shown.values())) == len(shown) and set(shown.values()) <= colours.keys():
            meanings = {at: colours[colour] for at, colour in shown.items()} if legend.colours else meanings
    present = list(tally(values))
    if shared := [meanings[value] for value in present if len(meanings.get(value, [])) > 1]:
        raise InputError(
            f"{path} cannot tell {listing(shared[0])} apart, because {legend.path} gives them one colour. "
            "Give each its own, and export again."
        )
    names = {value: meanings[value][0] for value in present if value in meanings}
    unknown = [value for value in present if value not in names]
    stray = np.isin(values, unknown)
    if unknown and not (coloured and _is_blurred_edge(stray)):
        kind, some = ("colours", map(unpacked, unknown)) if coloured else ("values", unknown)
        raise InputError(f"{path} has the {kind} {listing(some)}, which {legend.path} lacks. Add them to it.")
    indices = class_indices(names.values(), classes, path)
    # Tools call all that was left blank background. Only a model that starts with that class means it too.
    indices |= {name: IGNORE for name, index in indices.items() if index and folded(name) == BACKGROUND}
    table = np.array([indices[names[value]] if value in names else IGNORE for value in present], np.uint8)
    return Decoded(table[np.searchsorted(present, values)], int(stray.sum()))


def _colour_names(legend: Legend) -> dict[int, list[str]]:
    names: dict[int, list[str]] = {}
    for colour, name in legend.colours:
        names.setdefault(int.from_bytes(bytes(colour), "big"), []).append(name)
    return {int.from_bytes(bytes(colour), "big"): ["void"] for colour in (_BLACK, _VOC_VOID)} | names


def _holds_values(rgb: NDArray[np.integer], legend: Legend, colours: dict[int, list[str]]) -> bool:
    """Whether this is an index image saved as RGB."""
    if (rgb != rgb[..., :1]).any():
        return False
    greys = tally(rgb[..., 0]).keys()
    painted = all(grey * 0x010101 in colours for grey in greys)
    return not legend.colours or (not painted and greys <= {IGNORE, *legend.values})


def _is_blurred_edge(stray: NDArray[np.bool_]) -> bool:
    """Few pixels, and nowhere a solid patch, as a stroke in an unknown colour would have."""
    solid = sliding_window_view(np.pad(stray, 2), (4, 4)).all((2, 3)).any()
    return bool(stray.mean() <= MAX_STRAY_SHARE and not solid)
