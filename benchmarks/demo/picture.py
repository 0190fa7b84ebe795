"""Frames beside their labels and the models' answers, in the paper's four columns."""

from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont

from urma.benchmarks.measure import Segment
from urma.data.classes import Classes
from urma.data.datasets import Pair
from urma.data.labels import paint

_TILE_WIDTH, _GAP, _LINE = 384, 6, 46
_INK = (30, 30, 30)


def comparison(
    pairs: Sequence[Pair], classes: Classes, models: Mapping[str, Segment], caption: str
) -> Image.Image:
    """A row for each pair and a column for each model, under its key, with a legend and the caption below."""
    rows = [_tiles(pair, classes, models) for pair in pairs]
    across, down = _TILE_WIDTH + _GAP, max(row[0].height for row in rows) + _GAP
    bottom = _LINE + down * len(rows)
    sheet = Image.new("RGB", (_GAP + across * len(rows[0]), bottom + _LINE - _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(24)
    for column, heading in enumerate(["Image", "Ground truth", *models]):
        left = _GAP + across * column
        pen.text((left + _TILE_WIDTH / 2, _LINE / 2), heading, _INK, font, anchor="mm")
        for index, row in enumerate(rows):
            sheet.paste(row[column], (left, _LINE + down * index))
    x, middle = float(_GAP), bottom + _LINE / 2 - _GAP
    for name, colour in zip(classes.names, classes.colours, strict=True):
        pen.rectangle((x, middle - 10, x + 20, middle + 10), colour)
        pen.text((x + 27, middle), name, _INK, font, anchor="lm")
        x += 48 + pen.textlength(name, font)
    pen.text((sheet.width - _GAP, middle), caption, _INK, font, anchor="rm")
    return sheet


def _tiles(pair: Pair, classes: Classes, models: Mapping[str, Segment]) -> list[Image.Image]:
    frame, truth = pair.read(classes)
    size = _TILE_WIDTH, round(_TILE_WIDTH * frame.shape[0] / frame.shape[1])
    masks = truth.labels, *(segment(frame) for segment in models.values())
    pictures = frame, *(paint(mask, classes.colours) for mask in masks)
    return [Image.fromarray(picture).resize(size, Image.Resampling.NEAREST) for picture in pictures]
