"""Labels that come with no picture, and are named after a frame that `pick` handed out.

That frame may be another camera's than the known one of its name.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from urma.data.annotations.annotation import Annotation
from urma.data.annotations.exports import Export
from urma.data.annotations.matching import match_frames
from urma.data.annotations.names import Names
from urma.data.annotations.outlines import fit
from urma.data.annotations.picks import Pick
from urma.data.classes import Classes
from urma.data.images import Size, read_view
from urma.data.lookalikes import FRAME_FOLDERS
from urma.errors import InputError, listing

_CLEAR = math.log(1.3)  # between two pictures' fits

# The pictures that one label may be of, by the folder that each was picked into. None is the known frames.
Choices = dict[Path | None, Path]


def picked_pictures(
    export: Export, frames: Sequence[Path], picks: Sequence[Pick], classes: Classes, label_format: str
) -> dict[Annotation, Path]:
    """The picked picture of each label that is of one. Where names leave it open, the outlines decide."""
    own, known = Names(export.pictures), Names(frames, export.annotations)
    bare = [each for each in export.annotations if not (own.find(each) or each.embedded_picture())]
    by_image = {pick.image: pick for pick in picks if pick.picture}
    picked, choices = Names(by_image), dict[Annotation, Choices]()
    for each in bare:
        namesakes = [frame for frame in known.find(each) if not known.is_of_another_folder(each, frame)]
        choices[each] = {None: namesakes[0]} if len(namesakes) == 1 else {}
        if not (choices[each] and _names_its_folder(each, namesakes[0])):
            for pick in (by_image[image] for image in picked.find(each)):
                choices[each][pick.image.parent] = pick.picture or pick.image
    open_ = {each: found for each, found in choices.items() if _differ(list(found.values()))}
    homes = _by_outlines(open_, classes, label_format)
    # One labelling job is of one set of frames, so the others follow.
    likely = set(homes.values()) or {
        home for home in _homes(open_) if all(home in one for one in choices.values())
    }
    for each, found in open_.items():
        if each not in homes:
            if len(left := likely & found.keys()) != 1:
                raise _undecided(each, found)
            homes[each] = left.pop()
    for each, found in choices.items():
        homes.setdefault(each, next(iter(found), None))
    return {each: choices[each][home] for each, home in homes.items() if home}


def _names_its_folder(annotation: Annotation, frame: Path) -> bool:
    folder = frame.absolute().parent.name
    return folder.lower() not in FRAME_FOLDERS and folder in (*annotation.folders, *annotation.stated_folders)


def _differ(pictures: list[Path]) -> bool:
    """`pick` changes no pixel, so its copy of a frame is exact."""
    return len(pictures) > 1 and len({read_view(path).tobytes() for path in pictures}) > 1


def _homes(choices: dict[Annotation, Choices]) -> set[Path | None]:
    return {home for found in choices.values() for home in found}


def _by_outlines(
    choices: dict[Annotation, Choices], classes: Classes, label_format: str
) -> dict[Annotation, Path | None]:
    """The labels that clearly fit one of their pictures best. One of another size fits not at all."""
    fits: dict[Annotation, dict[Path | None, float]] = defaultdict(dict)
    for home in _homes(choices):
        pictures = {each: found[home] for each, found in choices.items() if home in found}
        for pair in match_frames(Export(list(pictures), []), [], label_format, pictures)[0]:
            with suppress(InputError):
                frame, (labels, _) = pair.read(classes)
                if Size.of(labels) == Size.of(frame):
                    fits[pair.annotation][home] = fit(labels, frame) or 0
    chosen = {}
    for each, found in fits.items():
        best = max(found, key=found.__getitem__)
        close = [choices[each][home] for home in found if found[best] - found[home] < _CLEAR]
        if not _differ(close):
            chosen[each] = best
    return chosen


def _undecided(annotation: Annotation, choices: Choices) -> InputError:
    folder = next(home for home in choices if home).parent
    return InputError(
        f"{annotation} could be the label of {listing(choices.values())}, which differ. If it is of the "
        f"frames that urma pick wrote to {folder}, put the labels in that folder. If not, put their frames "
        "beside them, in images/."
    )
