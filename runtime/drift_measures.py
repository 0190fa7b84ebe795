"""A few numbers for each frame, and their mean and spread over the frames that a model was adapted to.

Every number is an average over a whole frame or a large part of it, so no picture can be rebuilt from them.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from urma.data.images import Frame, Labels, Size, parse_size, resize_labels

BASELINE = "frames"  # its key in an export's origin
FORMAT = 1
CLASS = "class "  # with a class's index, the name of its share


class Measure(NamedTuple):
    subject: str
    least_spread: float  # so that frames which are nearly the same do not make a slight change look large
    lower: str
    higher: str


# Levels run from 0 to 255, and layout is a difference of brightness as a share of the frame's contrast.
MEASURES = {
    "brightness": Measure("brightness", 5, "are darker", "are brighter"),
    "contrast": Measure("contrast", 4, "have less contrast", "have more contrast"),
    "red_green": Measure("colour", 2, "are greener", "are redder"),
    "blue_yellow": Measure("colour", 2, "are yellower", "are bluer"),
    "saturation": Measure("colour", 3, "are greyer", "are more colourful"),
    "sharpness": Measure("sharpness", 0.08, "are blurrier", "are sharper or noisier"),
    "detail": Measure("detail", 0.1, "have fewer edges", "have more edges"),
    "top_bottom": Measure("layout", 0.15, "are lit more from the bottom", "are lit more from the top"),
    "left_right": Measure("layout", 0.15, "are lit more on the right", "are lit more on the left"),
    "centre_border": Measure("layout", 0.15, "are darker in the middle", "are brighter in the middle"),
    "patchiness": Measure("labels", 0.15, "get labels in fewer pieces", "get labels in more pieces"),
}
LEAST_CLASS_SPREAD = 2  # percent of the pixels


@dataclass(frozen=True)
class Baseline:
    """What an export records of the frames that it was adapted to."""

    frames: int
    sizes: tuple[Size, ...]  # that they were measured at. Sharpness means nothing at another
    statistics: Mapping[str, tuple[float, float]]  # each measure's mean and standard deviation

    @classmethod
    def of(cls, labelled: Iterable[tuple[Frame, Labels]], classes: int) -> "Baseline":
        found = [(Size.of(frame), measure(frame, labels, classes)) for frame, labels in labelled]
        columns = {name: np.array([row[name] for _, row in found]) for name in found[0][1]}
        statistics = {
            name: (round(float(values.mean()), 2), round(float(values.std(ddof=len(found) > 1)), 2))
            for name, values in columns.items()
        }
        return cls(len(found), tuple(dict.fromkeys(size for size, _ in found)), statistics)

    def size_for(self, frame: Frame) -> Size:
        shape = frame.shape[1] / frame.shape[0]
        return min(self.sizes, key=lambda size: abs(math.log(size.width / size.height / shape)))

    def to_json(self) -> dict[str, Any]:
        statistics = {name: list(pair) for name, pair in self.statistics.items()}
        return {"format": FORMAT, "count": self.frames, "sizes": [*map(str, self.sizes)], **statistics}

    @classmethod
    def from_json(cls, record: Mapping[str, Any], classes: int) -> "Baseline":
        names = [*MEASURES, *(f"{CLASS}{index}" for index in range(classes))]
        statistics = {name: (float(record[name][0]), float(record[name][1])) for name in names}
        first, *others = map(parse_size, record["sizes"])
        return cls(int(record["count"]), (first, *others), statistics)


def measure(frame: Frame, labels: Labels, classes: int) -> dict[str, float]:
    labels = resize_labels(labels, Size.of(frame))
    shares = 100 * np.bincount(labels.ravel(), minlength=classes) / labels.size
    borders = np.mean(labels[1:] != labels[:-1]) + np.mean(labels[:, 1:] != labels[:, :-1])
    found = {
        **_appearance(frame),
        "patchiness": math.log(borders + 1 / min(labels.shape)),  # as if there were always one border
        **{f"{CLASS}{index}": share for index, share in enumerate(shares[:classes])},
    }
    return {name: float(value) for name, value in found.items()}


def measure_named(name: str, classes: Sequence[str]) -> Measure:
    if name in MEASURES:
        return MEASURES[name]
    what = classes[int(name.removeprefix(CLASS))]
    return Measure("class shares", LEAST_CLASS_SPREAD, f"show less {what}", f"show more {what}")


def _appearance(frame: Frame) -> dict[str, Any]:
    planes = np.moveaxis(frame, -1, 0).astype(np.float32, order="C") * (1 if frame.dtype == np.uint8 else 255)
    red, green, blue = planes if len(planes) == 3 else [planes.mean(0)] * 3
    grey = (red + green + blue) / 3
    contrast, fine, coarse = grey.std(), _steps(grey, 1), _steps(grey, 4)
    rows, columns = (side // 3 for side in grey.shape)
    unit = contrast + 4  # a blank frame has no layout, whatever its noise
    return {
        "brightness": grey.mean(),
        "contrast": contrast,
        "red_green": (red - green).mean(),
        "blue_yellow": (blue - (red + green) / 2).mean(),
        "saturation": (planes.max(0) - planes.min(0)).mean(),
        "sharpness": math.log(fine / coarse),
        "detail": math.log(coarse),
        "top_bottom": (grey[:rows].mean() - grey[-rows:].mean()) / unit,
        "left_right": (grey[:, :columns].mean() - grey[:, -columns:].mean()) / unit,
        "centre_border": (grey[rows:-rows, columns:-columns].mean() - grey.mean()) / unit,
    }


def _steps(grey: NDArray[np.float32], reach: int) -> float:
    """The mean difference between pixels so far apart. It is never 0."""
    down, across = grey[reach:] - grey[:-reach], grey[:, reach:] - grey[:, :-reach]
    return float(np.abs(down).mean() + np.abs(across).mean()) / 2 + 0.1
