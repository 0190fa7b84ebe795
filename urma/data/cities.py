"""A place, a data set or a part of one, with its frames and labels."""

from dataclasses import dataclass, replace
from pathlib import Path

from urma.data.annotations.archives import is_zip
from urma.data.annotations.splits import exported_labels
from urma.data.folders import (
    IMAGE_SUFFIXES,
    all_footage,
    find_files,
    find_frames,
    passed_over,
    subfolder,
    subfolders,
    without_references,
)
from urma.data.holdout import FEWEST, is_held_out
from urma.data.layouts import PLAIN, UNSPLIT, Layout, parts_of
from urma.data.lookalikes import without_labels
from urma.data.pairs import Labelled, announced, by_stem, match
from urma.errors import InputError, listing
from urma.system.progress import log


@dataclass(frozen=True)
class City:
    """A split is 'train' or 'test', and 'test' is whichever split the layout scores on."""

    folder: Path
    layout: Layout = PLAIN
    title: str = ""  # where the name is not the folder's
    part: str = ""  # one town or condition of a data set
    density: str = ""  # one of Foggy Cityscapes' three

    @property
    def name(self) -> str:
        return self.title or self.folder.name

    @property
    def is_whole(self) -> bool:
        return not (self.part or self.density)

    def split_name(self, split: str) -> str:
        """The split as the folders spell it, or '' where there are no splits."""
        return (self.layout.scoring if split == "test" else self.layout.scoring and split) or ""

    def folders(self, kind: str, split: str) -> list[Path]:
        """The folders that there are of the split's 'images' or 'labels'."""
        root, name = self.layout.root(self.folder, kind), self.split_name(split)
        if root is None or not name:
            return [root] if root else []
        if self.part:
            found = [subfolder(root, name, self.part), subfolder(root, self.part, name)]
        else:
            found = [subfolder(home, name) for home in (root, *subfolders(root) * self.layout.parts)]
        if kind == "labels" and not any(found) and is_zip(zipped := root / f"{name}.zip"):
            return [zipped]
        return [folder for folder in found if folder]

    def home(self, kind: str, split: str) -> Path:
        """Where the split's 'images' or 'labels' are, or belong."""
        if len(found := self.folders(kind, split)) == 1:
            return found[0]
        root = self.layout.root(self.folder, kind) or self.folder / getattr(self.layout, kind)
        return root if found else root / self.split_name(split) / self.part

    def frames(self, split: str) -> list[Path]:
        found = ((find_frames(folder), folder) for folder in self._needed("images", split))
        return self._own([path for paths, folder in found for path in without_labels(paths, folder) or paths])

    def footage(self) -> list[Path]:
        """The images and videos to adapt to. Each of Cityscapes' towns lies in one split alone."""
        folders = self.folders("images", "train")
        if self.part and not folders:
            if scored := self.folders("images", "test"):
                raise InputError(
                    f"{self.name} has frames only in the split that is scored, and adapting to them would "
                    f"flatter the score. Name another town, or to do so anyway, pass --images {scored[0]}"
                )
            folders = replace(self, layout=replace(self.layout, scoring="test")).folders("images", "test")
        folders = folders or self._needed("images", "train")
        return self._own([path for folder in folders for path in all_footage(folder)])

    def labelled(self, split: str, label_format: str = "auto", holds_out: bool = True) -> Labelled:
        """Of a set with no splits, 'test' is all, and 'train' is all but the frames that are held out."""
        self.require(split)
        found = announced(
            self.matched(split, label_format), self.home("images", split), self.home("labels", split)
        )
        kept = [pair for pair in found.pairs if holds_out and not is_held_out(pair.image)]
        if split != "train" or self.split_name("test") or len(found.pairs) < FEWEST or not kept:
            return found
        log.info(
            f"{self.name} has no splits, so {len(found.pairs) - len(kept)} frames are held out for bench."
        )
        return found._replace(pairs=kept)

    def require(self, split: str) -> None:
        for kind in "images", "labels":
            self._needed(kind, split)

    def matched(self, split: str, label_format: str = "auto") -> Labelled:
        """As `labelled`, but with no warning, and no error where nothing pairs."""
        frames, homes = self._by_stem("images", split), self.folders("labels", split)
        may_be_export = homes and self.layout in (PLAIN, UNSPLIT)
        if may_be_export and (found := exported_labels(homes[0], list(frames.values()), label_format)):
            return found
        return match(frames, self._by_stem("labels", split), label_format, self.layout.label_format)

    def _by_stem(self, kind: str, split: str) -> dict[str, Path]:
        found: dict[str, Path] = {}
        root = self.layout.root(self.folder, kind) or self.folder
        for folder in self.folders(kind, split):
            paths = [
                path for path in find_files(folder, passed_over) if path.suffix.lower() in IMAGE_SUFFIXES
            ]
            paths = self._own(without_labels(paths, folder)) if kind == "images" else paths
            prefix = folder.relative_to(root).as_posix().lower()
            found |= by_stem(paths, folder, prefix)
        return found

    def _own(self, frames: list[Path]) -> list[Path]:
        ending = self.density and f"_beta_{self.density}"
        return without_references(path for path in frames if path.stem.endswith(ending))

    def _needed(self, kind: str, split: str) -> list[Path]:
        if found := self.folders(kind, split):
            return found
        name, home = self.split_name(split), self.home(kind, split)
        if self.part and (others := parts_with(self, kind, split)):
            raise InputError(f"{self.name} has no {name} {kind}. These have: {listing(others, 30)}.")
        raise InputError(f"{home} does not exist. Put the {f'{name} {kind}'.strip()} there.")


def parts_with(city: City, kind: str, split: str) -> list[str]:
    """The towns or conditions of the city's data set that have 'images' or 'labels' in the split."""
    root = city.layout.root(city.folder, kind)
    return [
        part for part in (parts_of(root) if root else []) if replace(city, part=part).folders(kind, split)
    ]
