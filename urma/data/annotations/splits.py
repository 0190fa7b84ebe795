"""A tool's export that stands where a folder of labels would."""

from pathlib import Path

from urma.data.annotations.archives import errors_as_given, is_zip
from urma.data.annotations.documents import form_of
from urma.data.annotations.exports import VOC_MASKS, is_legend, legends_above, read_export
from urma.data.annotations.label_studio import LAYER
from urma.data.annotations.matching import is_mask_of, match_frames, one_for_each
from urma.data.folders import find_files, is_image, passed_over, subfolder
from urma.data.labels import check_label_format
from urma.data.pairs import Labelled


def exported_labels(home: Path, frames: list[Path], label_format: str) -> Labelled | None:
    """The frames with their labels in `home`, or None where it is a plain folder of masks."""
    check_label_format(label_format)
    if not (is_zip(home) or _holds_export(home, frames)):
        return None
    with errors_as_given():
        pairs, orphans = match_frames(read_export(home, frames), frames, label_format)
        strangers = [pair.annotation for pair in pairs if pair.known is None]
        pairs = one_for_each([pair for pair in pairs if pair.known])
    labelled = {pair.known for pair in pairs}
    unlabelled = [frame for frame in frames if frame not in labelled]
    return Labelled([*pairs], [*unlabelled, *(orphan.path for orphan in (*orphans, *strangers))])


def _holds_export(home: Path, frames: list[Path]) -> bool:
    """Masks with no legend outrank any JSON or zip beside them, which they may have been made from."""
    files = find_files(home, passed_over)
    if subfolder(home, VOC_MASKS) or any(is_legend(path) or LAYER.fullmatch(path.name) for path in files):
        return True
    if not any(is_zip(path) or form_of(path) for path in files):
        return any(map(is_image, files)) and any(legends_above(home))
    by_stem = {frame.stem: frame for frame in frames}
    image = next((path for path in files if is_image(path) and path.stem in by_stem), None)
    return image is None or not is_mask_of(image, by_stem[image.stem])
