"""Walking folders, and finding the frames among the labels and litter in them."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import TypeVar

from urma.data.lookalikes import FRAME_FOLDERS, LABEL_FOLDER, without_labels
from urma.data.video import VIDEO_SUFFIXES
from urma.errors import InputError, listing
from urma.system.files import read_text
from urma.system.progress import log

T = TypeVar("T")

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp")
SPLITS = ("train", "training", "val", "valid", "validation", "eval", "test", "testing")

# ACDC and Dark Zurich show each place again in fair weather.
_REFERENCE_ENDINGS = ("_rgb_ref_anon", "_ref_rgb_anon")


def subfolders(folder: Path) -> list[Path]:
    """The folders directly in `folder` that are not hidden, sorted. None if it cannot be listed."""
    if not (os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()):
        return []
    with os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if _is_content(entry.name) and _is_folder(entry))


def subfolder(folder: Path, *names: str) -> Path | None:
    """folder/name/…, in any letter case."""
    for name in names:
        matches = [child for child in subfolders(folder) if child.name.lower() == name.lower()]
        if not matches:
            return None
        folder = matches[0]
    return folder


def find_files(folder: Path, unreadable: Callable[[OSError], None]) -> list[Path]:
    """Every file under `folder` that is not hidden, sorted. `unreadable` hears of folders that are shut."""
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, onerror=unreadable, followlinks=True):
        real = (here := Path(parent)).resolve()
        if real in seen:  # a link back up the tree
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_is_content, folders))
        found += [here / name for name in filter(_is_content, files)]
    return sorted(found, key=lambda path: path.parts)


def find_frames(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """Every image under `folder`, sorted, without what operating systems leave lying about."""
    if not folder.is_dir():
        raise InputError(f"The folder {folder} does not exist or is no folder. Check the path.")
    files = find_files(folder, passed_over)
    frames = [path for path in files if path.name.lower().endswith(suffixes)]
    if not frames:
        endings = sorted({path.suffix.lower() for path in files} - {""})
        only = f", only {listing(endings)} files" if endings else ""
        raise InputError(f"{folder} has no images{only}. Put {listing(IMAGE_SUFFIXES, 9)} files in it.")
    return frames


def find_footage(source: Path) -> list[Path]:
    """What adaptation may learn from. Of a whole city or data set, the scored frames are left out."""
    frames = all_footage(source)
    if not (scored := _scored(frames, source)):
        return frames
    if len(scored) == len(frames):
        raise InputError(
            f"{source} holds only test frames, such as {frames[0]}, and adapting to them would flatter the "
            "score. Give other frames, or name the test folder itself."
        )
    log.info(f"Left out the {len(scored)} frames of the test and val splits in {source}.")
    return [path for path in frames if path not in scored]


def all_footage(source: Path) -> list[Path]:
    """This image or video, or those under this folder that are no labels."""
    if source.is_file():
        if not source.name.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES):
            raise InputError(
                f"{source} is no folder, image or video. Videos end in {listing(VIDEO_SUFFIXES, 20)}."
            )
        return [source]
    files = find_frames(source, IMAGE_SUFFIXES + VIDEO_SUFFIXES)
    real = source.resolve()
    named = real.parent if real.name.lower() in SPLITS else real
    frames = [] if LABEL_FOLDER.fullmatch(named.name) else without_labels(files, source)
    if not frames:
        raise InputError(
            f"{source} holds only labels, to judge by names such as {files[0]}. Give the folder of frames."
        )
    frames = without_references(frames)
    if others := [path.relative_to(source) for path in sorted(set(files) - set(frames))]:
        log.info(f"Passed over {len(others)} masks, overlays or reference frames: {listing(others, 2)}")
    return frames


def listed_splits(files: Iterable[Path]) -> dict[tuple[Path, str], str]:
    """What Pascal VOC's lists among these files say: by the set's folder and a frame's name, its split."""
    splits: dict[tuple[Path, str], str] = {}
    for file in files:
        listed = [name.lower() for name in file.parts[-3:-1]] == ["imagesets", "segmentation"]
        if listed and (split := split_named(file.stem)):
            splits |= {
                (file.parents[2], name.strip()): split for name in read_text(file, "list").splitlines()
            }
    return splits


def _scored(frames: list[Path], top: Path) -> set[Path]:
    """Those in a test or val split. A folder called test is one only beside train, or in images/."""

    @cache
    def is_scored(folder: Path) -> bool:
        if top not in folder.parents:
            return False
        if split_named(folder.name) in ("test", "val"):
            beside = (split_named(other.name) for other in subfolders(folder.parent))
            if "train" in beside or folder.parent.absolute().name.lower() in FRAME_FOLDERS:
                return True
        return is_scored(folder.parent)

    lists = listed_splits(top.glob("ImageSets/Segmentation/*.txt"))
    names = {name for (_, name), split in lists.items() if split != "train"}
    return {
        path
        for path in frames
        if is_scored(path.parent) or "/".join((*path.parts[len(top.parts) + 1 : -1], path.stem)) in names
    }


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most this many, evenly spaced."""
    count = min(most, len(items))
    return [items[int((place + 0.5) * len(items) / count)] for place in range(count)]


def without_references(frames: Iterable[Path]) -> list[Path]:
    """The frames less the reference frames, unless those are all that there is."""
    frames = list(frames)
    return [path for path in frames if not path.stem.lower().endswith(_REFERENCE_ENDINGS)] or frames


def split_named(name: str) -> str:
    """'train', 'val' or 'test' for any spelling of those, such as Valid or test2017, or else ''."""
    if name.lower().rstrip("0123456789") not in SPLITS:
        return ""
    return next((split for split in ("train", "test") if name.lower().startswith(split)), "val")


def without_suffix(path: PurePath) -> PurePath:
    """Less an image's suffix. Any other dot is a part of the name."""
    return path.with_suffix("") if is_image(path) else path


def is_image(path: PurePath) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_video(path: Path) -> bool:
    return path.name.lower().endswith(VIDEO_SUFFIXES)


def passed_over(error: OSError) -> None:
    log.warning(f"Left out the folder {error.filename}, which cannot be read ({error.strerror}).")


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads in a circle, or to where we may not look
        return False


def _is_content(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")
