"""The contact sheet: the same frames as the network labels them after each preprocessing."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor

from urma.adapt.preprocessing.ranking import Ranked
from urma.data.classes import Classes
from urma.data.images import Frame
from urma.data.sheets import legend, overlay

_CAPTION, _LEAST_WIDTH = 36, 640


def contact_sheet(pixels: Tensor, ranking: Sequence[Ranked], classes: Classes) -> Frame:
    frames = np.hstack(list(pixels.permute(0, 2, 3, 1).byte().cpu().numpy()))
    rows = [("The frames", frames)]
    for place, each in enumerate(ranking, 1):
        labels = np.hstack(list(each.labels.byte().cpu().numpy()))
        rows.append((f"{place}. {each.name}\n{each.input.describe()}", overlay(frames, labels, classes)))
    height = _CAPTION + frames.shape[0]
    sheet = Image.new("RGB", (max(frames.shape[1], _LEAST_WIDTH), height * len(rows)), "white")
    for place, (caption, picture) in enumerate(rows):
        ImageDraw.Draw(sheet).text((4, place * height + 3), caption, "black", font_size=12)
        sheet.paste(Image.fromarray(picture), (0, place * height + _CAPTION))
    return np.vstack([legend(classes, sheet.width), np.array(sheet)])
