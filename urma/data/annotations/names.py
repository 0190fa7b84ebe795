"""Finding files by the names that a label gives its frame, and by the folders that both lie in."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any

from urma.data.annotations.annotation import Annotation
from urma.data.annotations.exports import MASK_FOLDERS
from urma.data.folders import split_named
from urma.data.lookalikes import FRAME_FOLDERS, LABEL_FOLDER
from urma.data.pairs import FRAME_ENDING

# Roboflow turns 'my frame.png' into 'my-frame_png.rf.<hash>.jpg', and may crop, turn or flip the picture.
RENAMED = re.compile(r"(.*?)(?:_(?:jpe?g|png|webp|tiff?|bmp))?\.rf\.[0-9a-z]+", re.IGNORECASE)
# Label Studio turns it into '5c1d09a0-my_frame.png'. A date is eight hexadecimal digits too.
_UPLOADED = re.compile(r"(?!(?:19|20)\d\d[01]\d[0-3]\d)[0-9a-f]{8}(?:-|__)(.+)")
_ANY_FOLDER = {*FRAME_FOLDERS, *MASK_FOLDERS, "default", "..", "/", ""}  # these tell no camera from another


class Names:
    """Files by their stems: as they are, as tools and data sets change them, and in any letter case."""

    def __init__(self, paths: Iterable[Path], annotations: Sequence[Annotation] = ()) -> None:
        self._paths: dict[tuple[int, str], dict[Path, None]] = defaultdict(dict)
        parents = set()
        for path in paths:
            # urma pick puts their folders in front of stems that clash.
            joined = ("-".join((*path.parts[-depth:-1], path.stem)) for depth in (2, 3, 4))
            keys = [*enumerate(_spellings(path.stem)), *((3, name) for name in joined)]
            for key in *keys, (4, _mangled(path.stem)), (5, _as_uploaded(path.stem)):
                self._paths[key][path] = None
            parents.add(path.parent)
        homes = set(map(_folders_of, parents))
        shared = common(*homes)
        self._cameras = {
            name for home in homes for name in home[max(0, shared - 1) :] if not split_named(name)
        }
        # Where the export has folders named as the frames' are, those beside them are other cameras'.
        self._mirrors = {
            own[:at] for own in set(map(_own_folders, annotations)) for at in range(1, len(own))
            if own[at] in self._cameras
        }  # fmt: skip

    def find(self, annotation: Annotation) -> list[Path]:
        """Those that have the first name that any has, and that agree best with the label's folders."""
        found = next(filter(None, map(self._paths.get, _keys(annotation.frame_names))), {})
        own = {*_own_folders(annotation)}

        def agreement(path: Path) -> tuple[int, int]:
            home = _folders_of(path.parent)
            outwards = (
                common(_telling(name.parent.parts)[::-1], home[::-1]) for name in annotation.frame_names
            )
            return len(own & {*home}), max(outwards)

        return best(found, agreement) if len(found) > 1 else list(found)

    def is_of_another_folder(self, annotation: Annotation, frame: Path) -> bool:
        """Whether the label's folders name another camera or clip than its namesake's."""
        own, home = _own_folders(annotation), _folders_of(frame.parent)
        agrees, numbered = self._cameras & {*own} & {*home}, {_unnumbered(name) for name in home[-1:]} - {""}
        return any(
            name in self._cameras
            or (at and not agrees and (own[:at] in self._mirrors or _unnumbered(name) in numbered))
            for at, name in enumerate(own)
            if name not in home and not split_named(name)
        )


def common(*sequences: Sequence[str]) -> int:
    """How many items they all start with."""
    return sum(takewhile(bool, (len(set(items)) == 1 for items in zip(*sequences, strict=False))))


def best(paths: Iterable[Path], score: Callable[[Path], Any]) -> list[Path]:
    scores = {path: score(path) for path in paths}
    most = max(scores.values(), default=0)
    return [path for path in scores if scores[path] == most]


def _keys(names: Sequence[PurePath]) -> Iterator[tuple[int, str]]:
    for name in names:
        yield from (*enumerate(_spellings(name.name)), (3, name.name))
    for name in names:
        if renamed := RENAMED.fullmatch(name.name):
            yield from ((0, renamed[1]), (4, _mangled(renamed[1])))
        if uploaded := _UPLOADED.fullmatch(name.name):
            yield from ((0, uploaded[1]), (5, _as_uploaded(uploaded[1])), (3, uploaded[1]))


def _spellings(stem: str) -> tuple[str, str, str]:
    stem = unicodedata.normalize("NFC", stem)
    return stem, stem.casefold(), FRAME_ENDING.sub("", stem)


def _mangled(stem: str) -> str:
    return re.sub("[^0-9a-z]+", "-", stem.lower()).strip("-")


def _as_uploaded(stem: str) -> str:
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFC", stem).replace(" ", "_"))


def _unnumbered(name: str) -> str:
    """clip# for clip7, and '' for a name with no number."""
    return re.sub(r"\d+", "#", name) if re.search(r"\d", name) else ""


def _telling(folders: Iterable[str]) -> tuple[str, ...]:
    names = (unicodedata.normalize("NFC", name).casefold() for name in folders)
    return tuple(name for name in names if name not in _ANY_FOLDER and not LABEL_FOLDER.fullmatch(name))


def _folders_of(folder: Path) -> tuple[str, ...]:
    return _telling(folder.absolute().parts)


def _own_folders(annotation: Annotation) -> tuple[str, ...]:
    """The export's name, the label's folders in it, and those that the label itself states."""
    top, *inner = annotation.folders or ("",)
    return top.casefold(), *dict.fromkeys(_telling([*inner, *annotation.stated_folders]))
