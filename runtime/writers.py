"""Putting one input's results on the disk. No file that is there is ever replaced."""

import errno
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from urma.data.images import Frame
from urma.data.rasters import Window, check_whole, new_raster, write_window
from urma.data.video import TimedFrame, write_video
from urma.runtime.destinations import Destination, Recipes, frame_path
from urma.runtime.info import PROBABILITIES
from urma.runtime.kinds import KINDS, Style
from urma.runtime.marks import Origin, read_origin
from urma.runtime.png import encode_png
from urma.runtime.segmenter import Prediction
from urma.system.files import replacing


class Writer(NamedTuple):
    """`index` is a frame's number in a video, and None for an image."""

    destination: Destination
    origin: Origin
    recipes: Recipes
    style: Style

    def missing(self, index: int | None = None) -> dict[str, Path]:
        """By kind, the frame's files that are still to be written."""
        pictures = self.destination.pictures.items()
        return self._absent(
            {kind: at if index is None else frame_path(at, index, kind) for kind, at in pictures}
        )

    def missing_videos(self) -> dict[str, Path]:
        return self._absent(self.destination.videos)

    def write(self, frame: Frame, found: Prediction, index: int | None = None) -> None:
        for kind, path in self.missing(index).items():
            drawn, mark = KINDS[kind].draw(frame, found, self.style), self.mark(kind)
            with replacing(path) as draft:
                if path.suffix == ".npz":
                    _write_arrays(draft, drawn, self.style.names, mark)
                else:
                    draft.write_bytes(encode_png(drawn, mark.as_png_text()))
                _refuse_if_taken(path)

    def write_tiffs(self, place: dict[str, Any], parts: Iterable[tuple[Window, Frame, Prediction]]) -> None:
        """Each part as it comes. `place` is the input's size and place on the map."""
        with ExitStack() as stack:
            paths, files = self.missing(), {}
            drafts = {kind: stack.enter_context(replacing(path)) for kind, path in paths.items()}
            with ExitStack() as opened:
                for window, frame, found in parts:
                    for kind, draft in drafts.items():
                        drawn = np.atleast_3d(KINDS[kind].draw(frame, found, self.style))
                        if kind not in files:
                            files[kind] = opened.enter_context(new_raster(draft, place, drawn))
                            self._describe(files[kind], kind)
                        write_window(files[kind], window, drawn)
            for kind, path in paths.items():
                check_whole(drafts[kind])
                _refuse_if_taken(path)

    def _describe(self, dataset: Any, kind: str) -> None:
        dataset.update_tags(TIFFTAG_IMAGEDESCRIPTION=self.mark(kind).as_comment())
        if kind == "index":
            dataset.write_colormap(1, dict(enumerate(self.style.colours)))
        elif kind == PROBABILITIES and self.style.names:
            dataset.descriptions = self.style.names

    def mark(self, kind: str) -> Origin:
        return self.origin._replace(recipe=self.recipes[kind])

    def _absent(self, paths: dict[str, Path]) -> dict[str, Path]:
        absent = {kind: path for kind, path in paths.items() if not os.path.lexists(path)}
        for kind in paths.keys() - absent.keys():
            if not self.mark(kind).equals(read_origin(paths[kind])):
                _refuse_if_taken(paths[kind])
        return absent


class VideoWriter(ExitStack):
    """The MP4 files of one input. They are opened by the first frame, so that no frame leaves no file."""

    def __init__(self, writer: Writer, rate: Callable[[], Fraction], *, live: bool = False) -> None:
        super().__init__()
        self._writer, self._rate, self._live = writer, rate, live
        self.paths = writer.missing_videos()
        self._adders: dict[str, Callable[[TimedFrame], None]] = {}

    def draw(self, timed: TimedFrame, found: Prediction) -> dict[str, TimedFrame]:
        """The frame of each video, by kind. Any thread may call it."""
        style = self._writer.style
        return {
            kind: timed._replace(frame=KINDS[kind].draw(timed.frame, found, style)) for kind in self.paths
        }

    def add(self, drawn: dict[str, TimedFrame]) -> None:
        """Frames must come in order."""
        for kind, timed in drawn.items():
            if kind not in self._adders:
                self._open(kind, self.paths[kind])
            self._adders[kind](timed)

    def _open(self, kind: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        comment = self._writer.mark(kind).as_comment()
        self._adders[kind] = self.enter_context(write_video(path, self._rate(), comment, live=self._live))
        if not self._live:  # just before the finished file takes its name
            self.push(lambda failure, *_: None if failure else _refuse_if_taken(path))


def _write_arrays(path: Path, probabilities: NDArray[Any], names: Sequence[str], mark: Origin) -> None:
    with path.open("wb") as file:
        np.savez(file, probabilities=np.moveaxis(probabilities, 2, 0), classes=np.array(names, str))
    with ZipFile(path, "a") as archive:
        archive.comment = mark.as_comment().encode()


def _refuse_if_taken(path: Path) -> None:
    if os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, "Another file has taken its name", str(path))
