"""The parts of a contact sheet."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from urma.data.classes import Classes
from urma.data.images import Frame, Labels
from urma.data.labels import paint

_ENTRY = 128, 20  # of the legend, in pixels
_CAPTION, _GAP = 20, 4


def overlay(frame: Frame, labels: Labels, classes: Classes) -> Frame:
    return frame // 3 + paint(labels, classes.colours) // 3 * 2


def grid(tiles: Sequence[tuple[str, Sequence[Frame]]], classes: Classes) -> Frame:
    """Under the legend, each tile's caption with its pictures one above another."""
    pictures = [Image.fromarray(np.vstack(each)) for _, each in tiles]
    wide = max(_ENTRY[0], *(each.width for each in pictures)) + _GAP
    high = max(each.height for each in pictures) + _CAPTION
    across = math.ceil(math.sqrt(len(tiles)))
    sheet = Image.new("RGB", (wide * across, high * math.ceil(len(tiles) / across)), "white")
    for place, ((caption, _), picture) in enumerate(zip(tiles, pictures, strict=True)):
        left, top = place % across * wide, place // across * high
        ImageDraw.Draw(sheet).text((left + _GAP, top + _GAP), caption, "black", font_size=12)
        sheet.paste(picture, (left, top + _CAPTION))
    return np.vstack([legend(classes, sheet.width), np.array(sheet)])


def legend(classes: Classes, width: int) -> Frame:
    across, (wide, high) = width // _ENTRY[0], _ENTRY
    legend = Image.new("RGB", (width, high * -(-len(classes) // across)), "white")
    draw = ImageDraw.Draw(legend)
    for place, (name, colour) in enumerate(zip(classes.names, classes.colours, strict=True)):
        left, top = place % across * wide, place // across * high
        draw.rectangle((left + 4, top + 4, left + 16, top + 16), colour)
        draw.text((left + 20, top + 3), name[:16], "black", font_size=12)
    return np.array(legend)
