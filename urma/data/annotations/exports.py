"""Finding the labels, and the pictures that came with them, in a folder or zip as it was downloaded."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path, PurePath

from urma.data.annotations import coco, label_studio, labelme
from urma.data.annotations.annotation import Annotation
from urma.data.annotations.archives import as_given, is_zip, unpacked
from urma.data.annotations.documents import form_of
from urma.data.annotations.legends import CLASS_FILE, LEGENDS, read_legend
from urma.data.annotations.masks import Mask
from urma.data.folders import find_files, is_image, listed_splits, split_named, subfolder, without_suffix
from urma.data.lookalikes import FRAME_FOLDERS, LABEL_ENDING, without_labels
from urma.data.pairs import LABEL_ENDINGS, PLAIN_MASKS
from urma.errors import InputError

PICKS = "picks.json"  # marks a folder that urma pick wrote
VOC_MASKS = "segmentationclass"
_SUPERVISELY_MASKS = "masks_machine"
_CLASS_FOLDERS = {VOC_MASKS, "segmentationclasspng", _SUPERVISELY_MASKS}  # beside other kinds of mask
_PICKED = re.compile(r"drafts-\d+\.zip|sheet-[\d-]+\.jpg")
_OF_ONE_SHAPE = re.compile(r"_mask_\d+$")
MASK_FOLDERS = {"labels", "label", "masks", "mask", "annotations", "gt", "gtfine"}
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
    in_voc = path.name.lower() == VOC_MASKS and tool_of(path.parent.glob("*.txt"))  # its images lie outside
    export = _read(path.parent if in_voc else path, {frame.resolve() for frame in frames})
    if not export.annotations:
        raise InputError(
            f"{path} holds no labels. Give PNG masks named as their frames are, CVAT's Segmentation mask, "
            "the JSON of LabelMe or Label Studio, COCO with outlines, or Roboflow's or Supervisely's masks."
        )
    if (path.parent / PICKS).is_file() and (picked := subfolder(path.parent, "images")):
        return Export(export.annotations, [*export.pictures, *filter(is_image, _files(picked))])
    return export


def tool_of(files: Iterable[Path]) -> str:
    """The tool that some of these files are a sign of, or ''."""
    return next(filter(None, (LEGENDS.get(path.name.lower()) or form_of(path) for path in files)), "")


def is_legend(path: Path) -> bool:
    return path.name.lower() in (CLASS_FILE, *LEGENDS)


def legends_above(folder: Path) -> Iterator[Path]:
    """Those of the export or city of which this folder is a part, as labels/test is."""
    for part in (folder.absolute(), *folder.absolute().parents)[:3]:
        name = part.name.lower()
        is_dataset = subfolder(part, _SUPERVISELY_MASKS)
        if not (is_dataset or split_named(name) or name in {*MASK_FOLDERS, *_CLASS_FOLDERS, "default"}):
            return
        yield from filter(is_legend, part.parent.glob("*.*"))


def _read(path: Path, frames: set[Path]) -> Export:
    top = unpacked(path) if is_zip(path) else path
    files = _files(top) if top.is_dir() else [top]
    picked = [file for file in files if _PICKED.fullmatch(file.name) and file.with_name(PICKS).is_file()]
    files = [file for file in files if file not in picked]
    loose, zips = _loose(files, top, frames), list(filter(is_zip, files))
    if not zips:
        _refuse_xml(files, loose.annotations)
    if loose.annotations:
        for archive in zips:
            _refuse_if_new(archive, files)
        return loose
    if not zips and any(map(is_zip, picked)):
        raise InputError(
            f"{path} holds only the model's own drafts. Correct them, and put your export there."
        )
    inner = [_read(archive, frames) for archive in zips]
    return Export(
        [annotation for export in inner for annotation in export.annotations],
        [picture for export in (loose, *inner) for picture in export.pictures],
    )


def _refuse_if_new(archive: Path, files: list[Path]) -> None:
    """A zip that was unpacked where it lies adds nothing. The labels in any other would be lost."""
    unpacked_files = {(file.name, file.stat().st_size) for file in files}
    if any((file.name, file.stat().st_size) not in unpacked_files for file in _files(unpacked(archive))):
        raise InputError(
            f"{archive} holds other files than those that lie unpacked beside it. Unpack it, or move it away."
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
    layers = [file for file in files if label_studio.LAYER.fullmatch(file.name)]
    readers: dict[str, Callable[[Path], list[Annotation]]] = {
        labelme.FORM: labelme.read_labelme,
        coco.FORM: coco.read_coco,
        label_studio.FORM: partial(label_studio.read_label_studio, layers=layers),
    }
    drawn = [each for file in files if (form := form_of(file)) for each in readers[form](file)]
    if layers and not drawn:
        raise label_studio.lone_layer(layers[0])
    images = sorted({*filter(is_image, files)} - {*layers}, key=lambda path: path.parts)
    chosen = _chosen(
        [image for image in images if image.resolve() not in frames], top, {f.stem for f in frames}
    )
    masks = _masks(chosen, [*legends_above(top), *files])
    if drawn:  # with no other tool's legend, an image beside JSON is its frame, or was made from it
        masks = [mask for mask in masks if mask.form not in (PLAIN_MASKS, labelme.FORM)]
    taken = {mask.source for mask in masks}
    pictures = [image for image in without_labels(images, top) if image not in taken]
    return Export([_placed(each, top) for each in (*drawn, *masks)], pictures)


def _placed(annotation: Annotation, top: Path) -> Annotation:
    own = top.absolute().parent.name if top.is_file() else top.absolute().name.removesuffix(".zip")
    return replace(annotation, folders=(own, *annotation.source.parts[len(top.parts) : -1]))


def _masks(images: list[Path], files: list[Path]) -> list[Mask]:
    ranked = sorted(filter(is_legend, files), key=lambda file: file.name.lower() in LEGENDS)
    legends, read = {file.absolute().parent: file for file in ranked}, cache(read_legend)
    homes = cache(lambda folder: subfolder(folder, VOC_MASKS) or folder)
    splits = {homes(folder) / name: split for (folder, name), split in listed_splits(files).items()}
    masks = []
    for path in images:
        source = next((legends[folder] for folder in path.absolute().parents if folder in legends), None)
        legend = read(source) if source else None
        masks.append(
            Mask(
                source=path,
                form=LEGENDS.get(source.name.lower() if source else "", PLAIN_MASKS),
                frame_names=_frame_names(path),
                class_names=tuple(legend.values.values()) if legend else (),
                split=splits.get(path.with_suffix(""), ""),
                legend=legend,
                promises=LABEL_ENDINGS.get(_ending(path), "auto"),
            )
        )
    return masks


def _chosen(images: list[Path], top: Path, stems: set[str]) -> list[Path]:
    """The class masks, without frames, overlays, and masks of instances."""
    homes = {path: {name.lower() for name in path.parts[len(top.parts) : -1]} for path in images}
    if voc := [path for path in images if homes[path] & _CLASS_FOLDERS]:
        return voc
    if single := list(filter(_is_labelmes, images)):
        return single
    if apart := [path for path in images if homes[path] & MASK_FOLDERS]:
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


def _files(folder: Path) -> list[Path]:
    def shut(error: OSError) -> None:
        raise InputError(f"{as_given(error.filename)} cannot be read ({error.strerror}). Check its rights.")

    return find_files(folder, shut)
