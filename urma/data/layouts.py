"""The folder layouts that data sets are published in, and which of them a folder has."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from urma.data.folders import SPLITS, subfolder, subfolders

UNPACKED = "_trainval"  # in the name of a folder that an archive such as gtFine_trainvaltest.zip unpacks to


@dataclass(frozen=True)
class Layout:
    name: str
    images: str
    labels: str
    scoring: str | None  # the split whose labels are published for scoring; None where there are no splits
    label_format: str = "auto"  # of a label with its frame's own name
    parts: bool = False  # whether the folders beside the splits' are towns or conditions
    aliases: tuple[str, ...] = ()

    def root(self, folder: Path, kind: str) -> Path | None:
        """Where the 'images' or the 'labels' lie in a data set's folder."""
        names = getattr(self, kind).split("/")
        homes = [folder, *(child for child in subfolders(folder) if UNPACKED in child.name.lower())]
        return next((found for home in homes if (found := subfolder(home, *names))), None)


PLAIN = Layout("plain", "images", "labels", "test")
UNSPLIT = Layout("plain, with no splits", "images", "labels", None)
GTA5 = Layout("GTA5", "images", "labels", None, "cityscapes-ids", aliases=("gta5", "gtav", "gta"))
BDD100K = Layout(
    "BDD100K", "images/10k", "labels/sem_seg/masks", "val", "cityscapes-train-ids", aliases=("bdd100k", "bdd")
)
CITYSCAPES = Layout("Cityscapes", "leftImg8bit", "gtFine", "val", parts=True, aliases=("cityscapes",))
FOGGY = Layout(
    "Foggy Cityscapes",
    "leftImg8bit_foggy",
    "gtFine",
    "val",
    parts=True,
    aliases=("foggy-cityscapes", "cityscapes-foggy", "foggy"),
)
ACDC = Layout("ACDC", "rgb_anon", "gt", "val", parts=True, aliases=("acdc",))
DARK_ZURICH = replace(ACDC, name="Dark Zurich", aliases=("dark-zurich",))
SYNTHIA = Layout("SYNTHIA", "RGB", "GT/LABELS", None, "synthia-ids", aliases=("synthia",))


def layouts_of(folder: Path) -> list[Layout]:
    """The folder's layout, or two where Cityscapes and Foggy Cityscapes share it. No file is opened."""
    found = [layout for layout in (CITYSCAPES, FOGGY) if layout.root(folder, "images")]
    if not found:
        others = (layout for layout in (BDD100K, ACDC, PLAIN, SYNTHIA) if layout.root(folder, "images"))
        found = list(others)[:1]
    return [_refined(layout, folder) for layout in found]


def parts_of(images: Path) -> list[str]:
    """The towns or conditions, which lie either just inside the splits' folders or just outside them."""
    names = set()
    for child in subfolders(images):
        inside = [folder.name for folder in subfolders(child)]
        if child.name.lower() in SPLITS:
            names.update(inside)
        elif any(name.lower() in SPLITS for name in inside):
            names.add(child.name)
    return sorted(names)


def _refined(layout: Layout, folder: Path) -> Layout:
    roots = [root for kind in ("images", "labels") if (root := layout.root(folder, kind))]
    if layout.scoring is None:
        return layout
    if any(_has_splits(root) for root in roots):
        return DARK_ZURICH if layout == ACDC and _has_splits(roots[0], 1) else layout
    if layout == PLAIN:
        return GTA5 if re.search(r"(?<![a-z])gta", folder.name.lower()) else UNSPLIT
    return replace(layout, scoring=None, parts=False)


def _has_splits(folder: Path, depth: int = 2) -> bool:
    return depth > 0 and any(
        child.name.lower() in SPLITS or _has_splits(child, depth - 1) for child in subfolders(folder)
    )
