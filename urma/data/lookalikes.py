"""Telling frames from the masks, overlays and depth maps that lie among them."""

import re
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

from urma.data.images import open_image
from urma.errors import InputError

FRAME_FOLDERS = {"images", "image", "img", "imgs", "jpegimages", "frames", "rgb", "leftimg8bit"}
LABEL_FOLDER = re.compile(
    r"labels?|masks(_machine|_human|_instances?)?|annotations|gt(fine|coarse)?|depth|pseudo-labels"
    r"|segmentation(class|object)\w*",
    re.IGNORECASE,
)
# A folder with such a word in its name holds no frames, if its files are named after frames elsewhere.
_LIKELY_FOLDER = re.compile(
    r"(?<![a-z])(labels?|masks?|ann|annotations?|(train|val|test|default)?annot|gt|ground.?truth|instances?"
    r"|panoptic|semantic|segs?|segmentations?|overlays?|viz|visuali[sz]ations?|depth|disparity)(?![a-z])",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"(?<![a-z])(no|not|without|to|for|needs?)(?![a-z])", re.IGNORECASE)  # as in to_label
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")  # as in AnnotationsVisualization
# A name that ends in the first way is always a label's. The second is one only beside its frame.
_SURE = r"_gt(fine|coarse)_\w+|_gt_(ref_)?(label|inv)\w+|_label(train)?ids|_train_(id|color)"
_LIKELY = r"_(eval|city|bgr|visual|viz|overlay|mask|labels?|colou?r|gt|seg|instances?|(color|watershed)_mask)"
LABEL_ENDING = re.compile(f"(?:(?P<sure>{_SURE})|{_LIKELY})$", re.IGNORECASE)
_CAMERA_ENDINGS = "_color", "_colour"  # a depth camera names its frames so too
_ANY_ENDING = re.compile(r"_[^\W\d_]+$")

_FLAT = 64  # colours at most. A photograph has more, even in grey
_SAMPLE = 3  # files of a folder that are looked at


def without_labels(files: list[Path], top: Path) -> list[Path]:
    """The files under `top` that may be frames, to judge by their names and by their namesakes."""
    stems = {(path.parent, path.stem) for path in files}

    def is_label(path: Path) -> bool:
        if any(map(LABEL_FOLDER.fullmatch, path.parts[len(top.parts) : -1])):
            return True
        if path.stem in ("label", "label_viz") and (path.parent, "img") in stems:  # LabelMe's export of one
            return True
        if not (ending := LABEL_ENDING.search(path.stem)) or ending["sure"]:
            return bool(ending)
        beside = (path.parent, path.stem[: ending.start()]) in stems
        return beside and (ending[0].lower() not in _CAMERA_ENDINGS or is_flat(path))

    return _without_masks(_without_derived([path for path in files if not is_label(path)], top))


def is_flat(path: Path) -> bool:
    """Whether the image has as few colours as a mask."""
    with suppress(InputError), open_image(path) as image:
        return (image.convert("I") if image.mode.startswith("I") else image).getcolors(_FLAT) is not None
    return False


def _without_derived(files: list[Path], top: Path) -> list[Path]:
    @cache
    def is_likely(folder: Path) -> bool:
        for name in reversed(folder.parts[len(top.parts) :]):
            words = _HUMP.sub(" ", name)
            if _LIKELY_FOLDER.search(words) and not _DENIAL.search(words):
                return True
            if name.lower() in FRAME_FOLDERS:
                break
        return False

    frames = {path.stem for path in files if not is_likely(path.parent)}
    return [
        path
        for path in files
        if not (is_likely(path.parent) and frames & {path.stem, _ANY_ENDING.sub("", path.stem)})
    ]


def _without_masks(files: list[Path]) -> list[Path]:
    """Less flat PNG files, in a folder of any name, that are named after photographs."""
    namesakes, kinds = defaultdict(list), defaultdict(list)
    for path in files:
        namesakes[path.stem].append(path)

    def others(path: Path) -> list[Path]:
        found = namesakes[path.stem][: _SAMPLE + 1] + namesakes[_ANY_ENDING.sub("", path.stem)][: _SAMPLE + 1]
        return [other for other in found if other != path]

    for path in files:
        if path.suffix.lower() == ".png" and others(path):
            kinds[path.parent, "".join(_ANY_ENDING.findall(path.stem))].append(path)
    masks: set[Path] = set()
    for paths in kinds.values():
        sample = paths[:: -(-len(paths) // _SAMPLE)]
        if all(_is_mask(path) and any(map(_is_photograph, others(path))) for path in sample):
            masks.update(paths)
    return [path for path in files if path not in masks]


def _is_mask(path: Path) -> bool:
    """A mask is small for its pixels, which spares decoding most frames. One colour is a blank frame."""
    with suppress(InputError), open_image(path) as image:
        small = path.stat().st_size < 2048 + image.width * image.height / 4
        return small and is_flat(path) and image.convert("RGB").getcolors(1) is None
    return False


def _is_photograph(path: Path) -> bool:
    with suppress(InputError), open_image(path):
        return not is_flat(path)
    return False
