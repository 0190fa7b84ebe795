"""The test split, whose frames must not be among the labelled ones. Its labels are not opened."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from urma.adapt.data.copies import first_copy, thumbnail
from urma.adapt.data.files import FrameFiles
from urma.adapt.data.frames import FrameStore
from urma.data.datasets import City
from urma.data.folders import SPLITS, find_frames
from urma.data.layouts import layouts_of
from urma.errors import InputError
from urma.system.prefetch import prefetch
from urma.system.progress import track

_WHY = "Learning from test frames would flatter the score."
_DEEPEST = 3  # folders from a data set's own down to a split's


@dataclass(frozen=True)
class ScoredSplit:
    frames: list[Path]
    label_folders: list[Path]

    @classmethod
    def beside(cls, files: FrameFiles) -> "ScoredSplit":
        cities = [*files.cities, *(city for one in files.images for city in _around(Path(one).resolve()))]
        images, labels = (
            sorted({one for city in cities if city.layout.scoring for one in city.folders(kind, "test")})
            for kind in ("images", "labels")
        )
        frames: list[Path] = []
        for folder in images:
            with suppress(InputError):  # an empty one
                frames += find_frames(folder)
        return cls(frames, [folder.resolve() for folder in labels])

    def refuse_label(self, path: Path) -> None:
        if any(map(path.resolve().is_relative_to, self.label_folders)):
            raise InputError(f"{path} is among the test split's labels. {_WHY} Label training frames.")

    def refuse_copies(self, names: Sequence[str], thumbnails: list[Tensor], like: FrameStore) -> None:
        """The labels' names, and their frames' thumbnails for `like`. One file may hold many labels."""

        def twin(path: Path) -> int | None:
            with suppress(InputError):  # bench will name it
                return first_copy(thumbnail(like.read_file(path), like), thumbnails)
            return None

        twins = track(prefetch(twin, self.frames), "Checking the test split", len(self.frames))
        if found := [
            (names[at], path) for at, path in zip(twins, self.frames, strict=True) if at is not None
        ]:
            (label, frame), more = found[0], f", and {len(found) - 1} more do so too" * (len(found) > 1)
            raise InputError(
                f"{label} labels a frame that is in the test split, as {frame}{more}. {_WHY} "
                "Remove the label, or take the frame out of the test split."
            )


def _around(images: Path) -> Iterator[City]:
    """The data sets that a plain folder of frames is, or is a split of."""
    splits = [folder for folder in (images, *images.parents[:1]) if folder.name.lower() in SPLITS]
    for folder in (images, *(above for split in splits for above in split.parents[1:_DEEPEST])):
        with suppress(OSError):
            yield from (City(folder, layout) for layout in (layouts_of(folder) if folder.is_dir() else ()))
