"""Where the unlabelled frames are: as given, or else as a resumed run recorded it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from urma.adapt.data.frames import Frames, Sampling, Survey, survey, working_size
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import Model
from urma.adapt.state.resume import located, recalled
from urma.data.datasets import City, find_city, find_footage
from urma.data.folders import is_video
from urma.data.ignore_mask import IgnoreMask, read_mask
from urma.data.images import Size, SizeLike, parse_size
from urma.data.video import sampling_rate
from urma.errors import InputError, UsageError, listing
from urma.runs.folder import Run
from urma.system.files import StrPath, several
from urma.system.progress import log

T = TypeVar("T")

_LONGEST_NAME = 60


@dataclass(frozen=True)
class Footage:
    """The images and videos of some cities, or else of the folders `images`, not read yet."""

    paths: list[Path]
    data: StrPath | None
    cities: Sequence[City]
    images: Sequence[StrPath]
    video_rate: float
    size: Size | None
    mask: IgnoreMask | None = None

    @property
    def name(self) -> str:
        names = [city.name for city in self.cities] or [Path(one).resolve().name for one in self.images]
        whole = "-".join(dict.fromkeys(names))
        return whole if len(whole) <= _LONGEST_NAME or len(names) == 1 else f"{names[0]}-and-others"

    def places(self) -> dict[str, object]:
        return {
            "data": located(self.data),
            "images": _recorded(map(located, self.images)),
            "city": _recorded(city.name for city in self.cities),
        }

    def read(self, model: Model, earlier: Run | None) -> tuple[Frames, Survey, dict[str, object]]:
        """The frames at a size that suits the model, and what run.json needs to read them alike again."""
        video_sizes = recalled(earlier, "video_sizes", None, [self.size, model.size])
        asked, trained = (each and parse_size(each) for each in video_sizes)
        found = survey(self.paths, Sampling(self.video_rate, asked, trained, model.resize))
        working = fit(model, working_size(self.size, model.size, found.size), exact=self.size is not None)
        record: dict[str, object] = {
            "video_rate": self.video_rate if any(map(is_video, self.paths)) else None,
            "video_sizes": [each and str(each) for each in video_sizes],
            "ignore": self.mask and located(self.mask.path),
        }
        ignore = None
        if self.mask:
            self.mask.check_fits(found.sizes)
            if (ignore := self.mask.at(working)).all():
                raise InputError(f"The mask {self.mask.path} leaves no pixel at {working}. Ignore less.")
            self.mask.announce()
        if others := [size for size in found.sizes if not size.has_shape_of(found.sizes[0], 0.15)]:
            log.warning(
                f"The frames differ in shape: {listing(others)} beside {found.sizes[0]}. All are stretched "
                f"to {working}, as the export will stretch them. A run for each shape may do better."
            )
        return Frames(found.readable, working, model.resize, ignore), found, record


@dataclass(frozen=True)
class Target:
    data: StrPath | None = None
    city: str | Sequence[str] | None = None
    images: StrPath | Sequence[StrPath] | None = None
    video_rate: float | None = None
    size: SizeLike | None = None
    ignore: StrPath | None = None

    def inputs(self) -> dict[str, StrPath | Sequence[StrPath] | None]:
        city, images = several(self.city) or None, several(self.images) or None
        return {"data": self.data, "city": city, "images": images, "ignore": self.ignore}

    def fixed(self, earlier: Run) -> dict[str, object]:
        return {
            "size": self.size,
            "video_rate": self.video_rate if earlier.record.get("video_rate") else None,
            "ignore": None if earlier.record.get("ignore") else self.ignore,  # its own is known by its hash
        }

    def find(self, earlier: Run | None) -> Footage:
        """A resumed run's frames may have moved from a city to a plain folder, or back."""
        given = self.inputs()
        for_city, for_images = (None if given[other] else earlier for other in ("images", "data"))
        data, names = (
            recalled(for_city, "data", self.data),
            several(recalled(for_city, "city", given["city"])),
        )
        images, size = several(recalled(for_images, "images", given["images"])), self.size
        rate = sampling_rate(recalled(earlier, "video_rate", self.video_rate))
        size = None if (size := recalled(earlier, "size", size)) is None else parse_size(size)
        if images and data is None and not names:
            images = list({os.path.realpath(one): one for one in images}.values())
            paths = _joined(find_footage(Path(one)) for one in images)
            return Footage(paths, None, [], images, rate, size, self._mask(earlier))
        if images or data is None or not names:
            raise UsageError("Say where the frames are, with either --data DIR --city NAME or --images DIR.")
        cities = sorted({find_city(data, name) for name in names}, key=lambda city: city.name)
        paths = _joined(city.footage() for city in cities)
        return Footage(paths, data, cities, [], rate, size, self._mask(earlier))

    def _mask(self, earlier: Run | None) -> IgnoreMask | None:
        kept = earlier.ignore_mask if earlier and earlier.ignore_mask.is_file() else None
        path = recalled(earlier, "ignore", self.ignore or kept)
        return None if path is None else read_mask(path)


def _joined(groups: Iterable[list[Path]]) -> list[Path]:
    """A file that two groups hold, as a data set and its town do, comes once: it must not judge itself."""
    paths: list[Path] = []
    for group in groups:
        seen = {path.resolve() for path in paths}
        paths += [path for path in group if not seen or path.resolve() not in seen]
    return paths


def _recorded(values: Iterable[T]) -> T | list[T] | None:
    """One as itself, as every release has recorded it, and several as a list."""
    found = list(values)
    return found[0] if len(found) == 1 else found or None
