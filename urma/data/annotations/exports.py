"""Finding the labels, and the pictures that came with them, in a folder or zip as it was downloaded."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath

from urma.data.annotations import coco, labelme
from urma.data.annotations.annotation import Annotation
from urma.data.annotations.archives import as_given, is_zip, unpacked
from urma.data.annotations.documents import form_of
from urma.data.annotations.legends import CLASS_FILE, LEGENDS, read_legend
from urma.data.annotations.masks import Mask
from urma.data.folders import find_files, is_image, split_named, subfolder, without_suffix
from urma.data.lookalikes import FRAME_FOLDERS, LABEL_ENDING, without_labels
from urma.data.pairs import LABEL_ENDINGS
from urma.errors import InputError, listing
from urma.system.files import read_text
from urma.system.progress import log

PICKS = "picks.json"  # marks a folder that urma pick wrote
VOC_MASKS = "segmentationclass"
_VOC_FOLDERS = {VOC_MASKS, "segmentationclasspng"}  # LabelMe used to write the second
_PLAIN = "masks"  # the form of those that no tool's legend lies beside
_PICKED = re.compile(r"drafts-\d+\.zip|sheet-\d+\.jpg")
_OF_ONE_SHAPE = re.compile(r"_mask_\d+$")
_MASK_FOLDERS = {"labels", "label", "masks", "mask", "annotations", "gt", "gtfine"}
_MASK_ENDINGS = (*LABEL_ENDINGS, "_mask", "_label", "_labels", "_gt", "_seg")


@dataclass(frozen=True)
class Export:
    annotations: list[Annotation]
    pictures: list[Path]


def read_export(path: Path, frames: Collection[Path] = ()) -> Export:
    """A folder, a zip or one JSON file. Any of the known `frames` that lie in it are no masks."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the folder or zip of labels.")
    if path.is_file() and path.suffix.lower() not in (".zip", ".json"):
        raise InputError(f"{path} is no folder, zip or JSON file. Give the folder that holds the labels.")
    in_voc = path.name.lower() == VOC_MASKS and tool_of(path.parent.glob("*.txt"))  # its legend lies outside
    export = _read(path.parent if in_voc else path, {frame.resolve() for frame in frames})
    if not export.annotations:
        raise InputError(
            f"{path} holds no labels. Give PNG masks named as their frames are, CVAT's Segmentation mask, "
            "LabelMe's JSON, COCO with outlines, or Roboflow's masks."
        )
    if (path.parent / PICKS).is_file() and (picked := subfolder(path.parent, "images")):
        return Export(export.annotations, [*export.pictures, *filter(is_image, _files(picked))])
    return export


def tool_of(files: Iterable[Path]) -> str:
    """The tool that some of these files are a sign of, or ''."""
    return next(filter(None, (LEGENDS.get(path.name.lower()) or form_of(path) for path in files)), "")


def _read(path: Path, frames: set[Path]) -> Export:
    top = unpacked(path) if is_zip(path) else path
    files = _files(top) if top.is_dir() else [top]
    picked = [file for file in files if _PICKED.fullmatch(file.name) and file.with_name(PICKS).is_file()]
    files = [file for file in files if file not in picked]
    loose, zips = _loose(files, top, frames), list(filter(is_zip, files))
    if not zips:
        _refuse_xml(files, loose.annotations)
    if loose.annotations:
        if zips:
            log.warning(f"Read the labels that lie unpacked in {path}, and not {listing(zips)}.")
        return loose
    if not zips and (zips := list(filter(is_zip, picked))):
        log.warning(f"{path} holds only the model's own drafts. Correct them, and put your export there.")
    inner = [_read(archive, frames) for archive in zips]
    return Export(
        [annotation for export in inner for annotation in export.annotations],
        [picture for export in (loose, *inner) for picture in export.pictures],
    )


def _refuse_xml(files: list[Path], annotations: list[Annotation]) -> None:
    """CVAT's default form is XML. So is the one that it calls LabelMe, with a mask for each shape."""
    xml = next((file for file in files if file.suffix.lower() == ".xml"), None)
    if xml and all(_OF_ONE_SHAPE.search(each.source.stem) for each in annotations):
        raise InputError(
            f"{xml} is XML, which urma does not read, and no class masks come with it. "
            "In CVAT, export as Segmentation mask 1.1."
        )


def _loose(files: list[Path], top: Path, frames: set[Path]) -> Export:
    readers = {labelme.FORM: labelme.read_labelme, coco.FORM: coco.read_coco}
    drawn = [each for file in files if (form := form_of(file)) for each in readers[form](file)]
    images = list(filter(is_image, files))
    stems = {frame.stem for frame in frames}
    masks = _masks(_chosen([image for image in images if image.resolve() not in frames], top, stems), files)
    if drawn:  # with no other tool's legend, an image beside JSON is its frame, or was made from it
        masks = [mask for mask in masks if mask.form not in (_PLAIN, labelme.FORM)]
    taken = {mask.source for mask in masks}
    pictures = [image for image in without_labels(images, top) if image not in taken]
    return Export([*drawn, *masks], pictures)


def _masks(images: list[Path], files: list[Path]) -> list[Mask]:
    legends = {file.parent: file for file in files if file.name.lower() == CLASS_FILE}
    legends |= {file.parent: file for file in files if file.name.lower() in LEGENDS}
    read, splits = cache(read_legend), _image_sets(files)
    masks = []
    for path in images:
        source = next((legends[folder] for folder in path.parents if folder in legends), None)
        legend, names = read(source) if source else None, _frame_names(path)
        ending = _ending(path)
        masks.append(
            Mask(
                source=path,
                form=LEGENDS.get(source.name.lower() if source else "", _PLAIN),
                frame_names=names,
                class_names=tuple(legend.values.values()) if legend else (),
                split=splits.get(path.with_suffix(""), ""),
                legend=legend,
                promises=LABEL_ENDINGS.get(ending, "auto"),
            )
        )
    return masks


def _chosen(images: list[Path], top: Path, stems: set[str]) -> list[Path]:
    """The class masks, without frames, overlays, and masks of instances."""
    homes = {path: {name.lower() for name in path.parts[len(top.parts) : -1]} for path in images}
    if voc := [path for path in images if homes[path] & _VOC_FOLDERS]:
        return voc
    if single := list(filter(_is_labelmes, images)):
        return single
    if apart := [path for path in images if homes[path] & _MASK_FOLDERS]:
        images = apart
    else:
        images = [path for path in images if not homes[path] & FRAME_FOLDERS or _ending(path)]
    versions: dict[tuple[Path, str], list[Path]] = {}
    for path in images:
        base = path.stem.removesuffix(_ending(path)) if _ending(path) else LABEL_ENDING.sub("", path.stem)
        versions.setdefault((path.parent, path.stem if path.stem in stems else base), []).append(path)
    chosen = [min(paths, key=_rank) for paths in versions.values()]
    if apart or len(chosen) == len(images):
        return chosen
    # The masks lie among frames, of which some may have none.
    return list(filter(_ending, chosen)) or [path for path in chosen if not _is_jpeg(path)]


def _is_labelmes(path: Path) -> bool:
    """LabelMe's export of one frame is a folder of its name, with img.png and label.png in it."""
    return path.name == "label.png" and path.with_name("label_names.txt").is_file()


def _rank(path: Path) -> tuple[int, bool, int]:
    """Among files that are named after one frame, the class mask comes first."""
    ending = _ending(path)
    return _MASK_ENDINGS.index(ending) if ending else len(_MASK_ENDINGS), _is_jpeg(path), len(path.stem)


def _ending(path: Path) -> str:
    return next((end for end in _MASK_ENDINGS if path.stem.endswith(end) and path.stem != end), "")


def _is_jpeg(path: Path) -> bool:
    return path.suffix.lower() in (".jpg", ".jpeg")


def _frame_names(mask: Path) -> tuple[PurePath, ...]:
    """a_mask.png is of the frame a, and a.jpg.png of the frame a.jpg."""
    if _is_labelmes(mask):
        folder = mask.absolute().parent
        return folder.with_name(folder.name.removesuffix("_json")), mask.with_name("img")
    whole, bare = mask.with_suffix(""), mask.with_name(mask.stem.removesuffix(_ending(mask)))
    return tuple(dict.fromkeys((whole, bare, without_suffix(bare))))


def _image_sets(files: Sequence[Path]) -> dict[Path, str]:
    """The split that Pascal VOC's lists give each mask, by its path less the suffix."""
    splits: dict[Path, str] = {}
    for file in files:
        listed = [name.lower() for name in file.parts[-3:-1]] == ["imagesets", "segmentation"]
        if listed and (split := split_named(file.stem)) and (masks := subfolder(file.parents[2], VOC_MASKS)):
            splits |= {masks / name.strip(): split for name in read_text(file, "list").splitlines()}
    return splits


def _files(folder: Path) -> list[Path]:
    def shut(error: OSError) -> None:
        raise InputError(f"{as_given(error.filename)} cannot be read ({error.strerror}). Check its rights.")

    return find_files(folder, shut)
