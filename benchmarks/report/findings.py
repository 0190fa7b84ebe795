"""What a page shows of a city beyond report.json: the classes' pixels, and a few frames as pictures."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from urma.benchmarks.measure import Segment
from urma.benchmarks.scoring import Scores, Survey
from urma.benchmarks.splits import Split
from urma.data.classes import Classes, Colour
from urma.data.folders import spread
from urma.data.images import Frame, Labels, Size, read_frame, resize_frame, resize_labels
from urma.data.pixels import rgb_view
from urma.metrics.mapping import ClassMapping
from urma.metrics.scores import Confusion

SHOWN = 5  # frames from each end of the ranking
_TILE = Size(600, 400)  # no picture is wider or higher


class Strip(NamedTuple):
    """One frame: its image, its labels if it has any, and each model's answer."""

    name: str
    figures: list[float]  # each model's mIoU on it, or with no labels the percent that they disagree on
    size: Size
    pictures: list[str]  # data URIs
    classes: set[int]  # in the pictures. One past the last class stands for pixels that are not scored


@dataclass(frozen=True)
class Findings:
    names: Sequence[str]
    colours: Sequence[Colour]
    matrices: Confusion  # as in Scores, or with no labels the one matrix of the Survey
    frames: int
    changes: list[float]  # of each frame's mIoU, lowest first. Empty with no labels, or one model
    first: list[Strip]  # most improved, or else best scored; with no labels, most disputed
    last: list[Strip]  # the other end, furthest first


def ends(ranked: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
    """Up to five from each end, and none from both."""
    count = min(SHOWN, (len(ranked) + 1) // 2)
    return ranked[:count], ranked[count:][::-1][:SHOWN]


def with_labels(
    scores: Scores,
    models: Sequence[Segment],
    split: Split,
    classes: Classes,
    mapping: ClassMapping,
    widest: bool,
) -> Findings:
    """Frames are ranked by the last model's gain on the first, or by the `widest` gap between any two."""
    by_frame, (truth_table, said_table) = scores.by_frame(), mapping.tables()
    colours = [classes.colours[group.labels[0]] for group in mapping.groups]
    changes = {at: figures[-1] - figures[0] for at, figures in by_frame.items()}
    if widest:
        changes = {at: max(figures) - min(figures) for at, figures in by_frame.items()}

    def strip(at: int) -> Strip:
        frame, truth = split.pairs[at].read(classes)
        masks = [truth_table[truth.labels], *(said_table[segment(frame)] for segment in models)]
        return _strip(_name(split.pairs[at].image, split), by_frame[at], frame, masks, colours)

    first, last = ends(sorted(by_frame, key=lambda at: (-changes[at], -by_frame[at][-1])))
    return Findings(
        [group.name for group in mapping.groups],
        colours,
        scores.matrices,
        len(by_frame),
        sorted(changes.values()) if len(models) == 2 else [],
        list(map(strip, first)),
        list(map(strip, last)),
    )


def without_labels(found: Survey, models: Sequence[Segment], split: Split) -> Findings:
    classes, strips = found.classes, []
    differing = {path: float(percents.max()) for path, percents in found.differing.items()}
    disputed = sorted(filter(differing.get, differing), key=lambda path: -differing[path])
    for path in disputed[:SHOWN] or spread(list(differing), SHOWN):
        frame = read_frame(path, split.pixels)
        masks = [segment(frame) for segment in models]
        if ignored := split.mask_of(path):
            masks = [ignored.blank(mask).clip(max=len(classes)) for mask in masks]
        strip = _strip(_name(path, split), [differing[path]], frame, masks, classes.colours)
        if disputed:
            strip.pictures.append(_photograph(_lit(frame, np.ptp(masks, 0) > 0, strip.size)))
        strips.append(strip)
    return Findings(classes.names, classes.colours, found.matrices[0, -1:], len(differing), [], strips, [])


def _name(path: Path, split: Split) -> str:
    """The file's name, with its folders where another frame has the same."""
    others = [*split.sample, *(pair.image for pair in split.pairs)]
    twins = [other for other in others if other.name == path.name]
    depth = next(
        depth
        for depth in range(1, len(path.parts) + 1)
        if all(other == path or other.parts[-depth:] != path.parts[-depth:] for other in twins)
    )
    return Path(*path.parts[-depth:]).as_posix()


def _strip(
    name: str, figures: list[float], frame: Frame, masks: list[Labels], colours: Sequence[Colour]
) -> Strip:
    whole = Size.of(frame)
    scale = min(1, _TILE.width / whole.width, _TILE.height / whole.height)
    size = Size(*(max(1, round(side * scale)) for side in whole))
    masks = [resize_labels(mask, size) for mask in masks]
    pictures = [
        _photograph(resize_frame(rgb_view(frame), size)),
        *(_painting(mask, colours) for mask in masks),
    ]
    return Strip(name, figures, size, pictures, set(np.unique(masks).tolist()))


def _lit(frame: Frame, where: Labels, size: Size) -> Frame:
    """The frame in dim grey, with these pixels in amber."""
    grey = resize_frame(rgb_view(frame), size).mean(2, keepdims=True)
    chosen = resize_labels(where.astype(np.uint8), size)[..., None]
    return np.where(chosen, 0.2 * grey + (204, 150, 0), 0.45 * grey).astype(np.uint8)


def _photograph(frame: Frame) -> str:
    return _uri(Image.fromarray(frame), "jpeg", quality=80)


def _painting(mask: Labels, colours: Sequence[Colour]) -> str:
    """Pixels of no scored class are clear, and not black, because black may be a class's colour."""
    image = Image.fromarray(mask)
    image.putpalette([channel for colour in (*colours, (0, 0, 0)) for channel in colour])
    return _uri(image, "png", transparency=len(colours))


def _uri(image: Image.Image, kind: str, **options: int) -> str:
    content = io.BytesIO()
    image.save(content, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
