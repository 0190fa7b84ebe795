"""Which pixels a bench leaves out: those of --ignore, or else those that any of its runs ignored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from urma.benchmarks.subject import Subject
from urma.data.ignore_mask import IgnoreMask, read_mask
from urma.data.images import Size
from urma.errors import InputError, listing
from urma.system.files import StrPath
from urma.system.progress import log


@dataclass(frozen=True)
class Masks:
    masks: Sequence[IgnoreMask] = ()
    asked: bool = False

    def fitting(self, frames: Size) -> list[IgnoreMask]:
        """A run's own mask is passed over on frames of another shape, which are another camera's."""
        found = []
        for mask in self.masks:
            try:
                mask.check_fits([frames])
                found.append(mask)
            except InputError:
                if self.asked:
                    raise
                log.warning(f"{mask.path} has another shape than frames of {frames}, so it is not used.")
        return found


def find_masks(subjects: Sequence[Subject], given: StrPath | None) -> Masks:
    if given is not None:
        return Masks([] if str(given).lower() == "none" else [read_mask(given)], asked=True)
    runs = [subject.run for subject in subjects if subject.run and subject.run.record.get("ignore")]
    return Masks(list({(mask := read_mask(run.ignore_mask)).digest: mask for run in runs}.values()))


def union(masks: Sequence[IgnoreMask]) -> IgnoreMask | None:
    """So that every model is measured on the same pixels."""
    if not masks:
        return None
    size = max(Size.of(mask.pixels) for mask in masks)
    pixels = np.logical_or.reduce([mask.at(size) for mask in masks])
    if pixels.all():
        raise InputError(f"{listing(mask.path for mask in masks)} together ignore everything. Pass --ignore.")
    return IgnoreMask(masks[0].path, pixels)
