"""A labelling tool's export as a city. It has the splits that the tool gave it, or none."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from urma.data.annotations.archives import errors_as_given, is_zip, unpacked
from urma.data.annotations.exports import VOC_MASKS, Export, read_export, tool_of
from urma.data.annotations.matching import match_frames, one_for_each
from urma.data.cities import City
from urma.data.folders import all_footage, is_image, split_named, subfolder, subfolders
from urma.data.labels import check_label_format
from urma.data.layouts import Layout
from urma.data.lookalikes import FRAME_FOLDERS
from urma.data.pairs import Labelled
from urma.errors import InputError

_HOMES = {"annotations", "jpegimages", "images"}  # where tools put their files, besides the splits' folders


@dataclass(frozen=True)
class ExportedCity(City):
    """Nothing is read until a split is asked for, and no label at all where folders tell the splits."""

    @property
    def name(self) -> str:
        return self.folder.stem if is_zip(self.folder) else self.folder.name

    def split_name(self, split: str) -> str:
        named = set(self._splits.values())
        if named <= {"", "train"}:  # Roboflow calls even the only split train
            return ""
        return "val" if split == "test" and "test" not in named and "val" in named else split

    def folders(self, kind: str, split: str) -> list[Path]:
        """Those of the split's files that no other split shares."""
        own = self._files(kind, split)
        others = self._files(kind, "test" if split == "train" else "train") if self.split_name(split) else []
        return sorted({path.parent for path in own} - {path.parent for path in others}) or own

    def home(self, kind: str, split: str) -> Path:
        return self.folder

    def frames(self, split: str) -> list[Path]:
        return self._needed_frames([path for path in self._footage(split) if is_image(path)], split)

    def footage(self) -> list[Path]:
        return self._needed_frames(self._footage("train"), "train")

    def require(self, split: str) -> None:
        self.frames(split)

    def matched(self, split: str, label_format: str = "auto") -> Labelled:
        check_label_format(label_format)
        frames = dict.fromkeys(filter(is_image, self._footage(split)))
        with errors_as_given():
            pairs, orphans = match_frames(self._export, [], label_format)
            own = one_for_each([pair for pair in pairs if pair.image in frames])
        unlabelled = sorted(frames.keys() - {pair.image for pair in own})
        return Labelled([*own], [*unlabelled, *(orphan.path for orphan in orphans)])

    @cached_property
    def _export(self) -> Export:
        with errors_as_given():
            return read_export(self.folder)

    @cached_property
    def _splits(self) -> dict[Path, str]:
        """Every frame and video, with its split or ''."""
        top = unpacked(self.folder) if is_zip(self.folder) else self.folder
        try:
            paths = all_footage(subfolder(top, "images") or top)
        except InputError:
            paths = []  # LabelMe's JSON may hold them
        folders = {path: map(split_named, path.parts[len(top.parts) : -1]) for path in paths}
        splits = {path: next(filter(None, names), "") for path, names in folders.items()}
        if not any(splits.values()):
            with suppress(InputError):  # a fault in the labels is for those who need them to hear of
                pairs, _ = match_frames(self._export, [], "auto")
                splits |= {pair.image: pair.annotation.split for pair in pairs}
        return splits

    def _footage(self, split: str) -> list[Path]:
        name = self.split_name(split)
        return [path for path, own in self._splits.items() if not name or (own or "train") == name]

    def _files(self, kind: str, split: str) -> list[Path]:
        if kind == "images":
            return self._footage(split)
        return list(dict.fromkeys(pair.label for pair in self.matched(split).pairs))

    def _needed_frames(self, found: list[Path], split: str) -> list[Path]:
        if not found:
            wanted = f"{self.split_name(split)} frames".strip()
            raise InputError(
                f"{self.folder} has no {wanted}. Export it with its images, or put the export in a city's "
                f"labels/{split}/ and the frames in its images/{split}/."
            )
        return found


def exported_city(folder: Path) -> ExportedCity | None:
    """The folder as a city, if a tool's files lie near its top. A zip is taken on trust."""
    tool = "zip" if is_zip(folder) else tool_of(_near_the_top(folder))
    if not tool and subfolder(folder, VOC_MASKS):
        tool = "Pascal VOC"
    return ExportedCity(folder, Layout(tool, "", "", None)) if tool else None


def is_part_of_export(folder: Path) -> bool:
    return bool(split_named(folder.name)) or folder.name.lower() in _HOMES | FRAME_FOLDERS


def _near_the_top(folder: Path, depth: int = 2) -> Iterator[Path]:
    yield from (path for path in folder.glob("[!.]*") if not is_image(path))
    for child in filter(is_part_of_export, subfolders(folder) if depth else []):
        yield from _near_the_top(child, depth - 1)
