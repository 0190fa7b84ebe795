"""The networks and the targets of the trials, from a folder with models/ and data/ in it."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from scripts.evidence.not_streets import NOT_STREETS
from scripts.evidence.shifts import SHIFTS, write_shifted
from urma.adapt.compute.devices import Compute
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.model import Model
from urma.data.classes import Classes, load_classes
from urma.data.datasets import Pair, find_city
from urma.data.folders import spread
from urma.data.images import Frame, Labels, Size, write_image
from urma.metrics.mapping import read_mapping
from urma.metrics.scores import confusion

NETWORKS = {
    "StreetNet": "streetnet.toml",
    "ESPNet": "espnet/espnet.toml",
    "CGNet": "cgnet/cgnet.toml",
    "Cell U-Net": "unet/blood.toml",
    "W-Net": "wnet/wnet.toml",
    "Aerial U-Net": "unet/aerial.toml",
}
_CAMVID = Size(480, 360)
_SIZES = {
    "karlsruhe": Size(896, 272),
    "blood": Size(128, 128),
    "retina": Size(512, 512),
    "dubai": Size(896, 1024),
}
KINDS = {"blood": "cells", "retina": "retinas", "dubai": "aerial"}  # the others are streets


@dataclass(frozen=True)
class Target:
    """`city` may also be a shift of cambridge, frames that are no streets, or `nearby`.

    That is cambridge's test drive, split anew: its first 60 frames are adapted to, and only the rest scored.
    """

    city: str
    frames: int | None = None  # how many of the training frames, if not all
    size: Size | None = None
    scored: int | None = None  # how many of the test frames, if not all

    def __str__(self) -> str:
        frames, size = f", {self.frames} frames" * bool(self.frames), f" at {self.size}" * bool(self.size)
        return f"{self.city}{frames}{size}"

    @property
    def working_size(self) -> Size:
        return self.size or _SIZES.get(self.city, _CAMVID)


@dataclass(frozen=True)
class TargetFiles:
    """A target's files. Those that are made or chosen lie under `work`."""

    target: Target
    data: Path
    work: Path
    model_classes: Classes | None = None  # which the labels of a target that is no street have

    @cached_property
    def classes(self) -> Classes:
        own = self.model_classes if self.target.city in KINDS else None
        return own or load_classes(self.data / "classes.csv")

    @cached_property
    def images(self) -> Path:
        name, count = self.target.city, self.target.frames
        with _making(folder := self.work / "targets" / f"{name}-{count or 'all'}") as draft:
            if draft and name in NOT_STREETS:
                rng = np.random.default_rng(0)
                for number in range(count or 14):
                    write_image(draft / f"{number:02}.png", NOT_STREETS[name](_CAMVID, rng))
            elif draft:
                paths = self._split()[0]
                for path in spread(paths, count or len(paths)):
                    shutil.copyfile(path, draft / path.name)
        return folder

    @cached_property
    def test(self) -> list[tuple[Frame, Labels]]:
        pairs = self._split()[1]
        read = (pair.read(self.classes) for pair in spread(pairs, self.target.scored or len(pairs)))
        return [(frame, truth.labels) for frame, truth in read]

    def answer(self, stem: str) -> Path:
        """The true labels of a frame that is adapted to. They stand in for a person's."""
        if self.target.city == "nearby":
            return self.data / "cambridge/labels/test" / f"{stem}.png"
        return self.data.parent / "answers" / self.target.city / f"{stem}.png"

    def score(self, model: Model) -> dict[str, float | None]:
        """Each class's IoU in fp32, at each label's own size, as urma bench scores."""
        predictor, size = Predictor(model, Compute(model.device)), self.target.working_size
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return self.score_labels((predictor.segment(frame, size) for frame, _ in self.test), model)

    def score_labels(self, labels: Iterable[Labels], model: Model) -> dict[str, float | None]:
        """Those are in the model's classes, one for each test frame."""
        same = model.classes.names == self.classes.names
        file = None if same else self.data / "cityscapes-to-camvid.csv"
        mapping = read_mapping(file, model.classes.names, self.classes.names)
        matrix = np.zeros((mapping.width,) * 2, np.int64)
        for (_, truth), found in zip(self.test, labels, strict=True):
            matrix += confusion(truth, found, mapping.width)
        return mapping.iou(matrix)

    def _split(self) -> tuple[list[Path], list[Pair]]:
        name = self.target.city
        city = find_city(self.data, "cambridge" if name in ("nearby", *SHIFTS, *NOT_STREETS) else name)
        if name in SHIFTS:
            with _making(self.work / "shifted" / name) as draft:
                if draft:
                    write_shifted(city, self.classes, name, draft)
            city = find_city(self.work / "shifted", name)
        pairs = city.labelled("test").pairs
        return (
            ([pair.image for pair in pairs[:60]], pairs[60:])
            if name == "nearby"
            else (city.frames("train"), pairs)
        )


def mean_of(iou: dict[str, float | None]) -> float:
    return fmean(score for score in iou.values() if score is not None)


@contextmanager
def _making(folder: Path) -> Iterator[Path | None]:
    """A draft that becomes `folder`, or None if that is there. Several processes may be at it."""
    if folder.exists():
        yield None
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    yield (draft := Path(tempfile.mkdtemp(prefix=".", dir=folder.parent)))
    with suppress(OSError):
        draft.rename(folder)
    shutil.rmtree(draft, ignore_errors=True)
