"""The few frames that a user has labelled: which of them are held out, and the copy that a run keeps."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from urma.adapt.data.copies import are_copies, thumbnail, thumbnails
from urma.adapt.data.frames import FrameStore
from urma.data.classes import IGNORE
from urma.data.folders import spread
from urma.data.images import (
    Frame,
    Labels,
    Size,
    open_image,
    read_written,
    resize_frame,
    resize_labels,
    write_frame,
    write_image,
)
from urma.data.tiles import cut, windows
from urma.errors import InputError
from urma.system.files import check_format, read_json, write_json
from urma.system.prefetch import prefetch

FORMAT = 1
WHOLE = 0.5  # of its pixels, past which a label is a mask and not a few strokes
_MOST_HELD_OUT = 24


@dataclass(frozen=True, eq=False)
class Example:
    name: str  # of its frame, with the folders that tell it from others of that name
    frame: Frame
    labels: Labels  # at the frame's size, with IGNORE where blank
    learnt: bool = False  # by the model that the run starts from
    copy_of: str | None = None  # the name that it shares with its near-copies, which are held out together
    is_tile: bool = False

    @property
    def scene(self) -> str:
        return self.copy_of or self.name

    @cached_property
    def coverage(self) -> float:
        return float(np.mean(self.labels != IGNORE))

    def is_of(self, name: str, near_copy: Frame) -> bool:
        """Whether a frame that looks like this one is this one. A fixed camera's all look alike."""
        ends = zip(self.name.split("/")[::-1], name.split("/")[::-1], strict=False)
        return all(own == other for own, other in ends) or np.array_equal(self.frame, near_copy)

    def suiting(self, frames: FrameStore) -> "Example":
        """At their size, and blank where they are ignored. Where they are tiles, it stays whole."""
        tiling = None if self.is_tile else frames.tiling
        size = (tiling.frame_size or Size.of(self.frame)) if tiling else frames.size
        labels = resize_labels(self.labels, size)
        labels = frames.mask.blank(labels) if frames.mask and not self.is_tile else labels
        frame = resize_frame(frames.format.fitted(self.frame, self.name), size, frames.resize)
        return replace(self, frame=frame, labels=labels)

    def to_learn(self, frames: FrameStore) -> list["Example"]:
        """Itself, or else those of its tiles that hold a label."""
        if not frames.tiling:
            return [self]
        tiles = (
            replace(
                self, frame=cut(self.frame, window), labels=cut(self.labels, window, IGNORE), is_tile=True
            )
            for window in windows(Size.of(self.frame), frames.tiling.tile, overlap=0)
        )
        return [each.suiting(frames) for each in tiles if each.coverage]


@dataclass(frozen=True)
class Labelled:
    """The held-out frames join the others once they have measured a run's first round."""

    examples: Sequence[Example]

    @cached_property
    def names(self) -> list[str]:
        return sorted({each.name for each in self.examples})

    @cached_property
    def held_out(self) -> list[str]:
        """A third of the frames, but three if that leaves one to learn from, and two for any interval."""
        learnt = {each.scene for each in self.examples if each.learnt}
        count = len(scenes := {each.scene for each in self.examples})
        wanted = min(_MOST_HELD_OUT, max(2, min(3, count - 1), count // 3))
        return spread(sorted(scenes - learnt), wanted)

    @cached_property
    def first(self) -> list[Example]:
        """Those that are learnt from the start."""
        return [each for each in self.examples if each.scene not in self.held_out]

    def held_out_copies(self) -> list[list[Example]]:
        return [[each for each in self.examples if each.scene == name] for name in self.held_out]

    def others(self, frames: FrameStore, numbers: Sequence[int]) -> list[int]:
        """Those of the frames that need pseudo-labels, because most of their pixels have no true ones."""
        whole = [each for each in self.examples if each.coverage > WHOLE]
        if not whole:
            return list(numbers)
        if frames.tiling:
            names = {Path(each.name).name for each in whole}
            return [number for number in numbers if frames.names[number] not in names]
        labelled, others = torch.cat([thumbnail(each.frame, frames) for each in whole]), []
        for batch in frames.batches(numbers):
            copies = are_copies(
                thumbnails(frames.stretched(frames.pixels(batch)), frames.ignore).cpu(), labelled
            )
            for number, row in zip(batch, copies, strict=True):
                alike = (whole[at] for at in row.nonzero()[:, 0].tolist())
                if not any(each.is_of(frames.names[number], frames.read(number)) for each in alike):
                    others.append(number)
        return others


def digest_of(examples: Sequence[Example]) -> str:
    """Of the pixels, however they were saved."""
    digest = hashlib.sha256()
    for each in examples:
        digest.update(each.frame.tobytes() + each.labels.tobytes())
    return digest.hexdigest()


def keep_examples(examples: Sequence[Example], folder: Path) -> None:
    """The list comes last, so it marks the copy as whole."""
    if (folder / "frames.json").is_file():
        return

    def keep(number: int) -> None:
        write_frame(folder / "images" / f"{number:06}.png", examples[number].frame)
        write_image(folder / "masks" / f"{number:06}.png", examples[number].labels)

    list(prefetch(keep, range(len(examples))))
    frames = [{"name": each.name, "learnt": each.learnt, "copy_of": each.copy_of} for each in examples]
    write_json(folder / "frames.json", {"format": FORMAT, "frames": frames})


def hand_on(source: Path, target: Path) -> None:
    """A run whose method uses no labels still keeps an earlier run's, for the next run and for bench."""
    if examples := list(kept_examples(source)):
        keep_examples(examples, target)


def kept_examples(folder: Path) -> Iterator[Example]:
    """None where the folder holds no whole copy."""
    if not (path := folder / "frames.json").is_file():
        return iter(())
    check_format((listed := read_json(path, "list of labelled frames")).get("format"), FORMAT, path)
    try:
        frames = [(str(each["name"]), bool(each["learnt"]), each.get("copy_of")) for each in listed["frames"]]
    except (KeyError, TypeError):
        raise InputError(f"{path} is damaged. Restore it from a copy.") from None

    def read(number: int) -> Example:
        with open_image(folder / "masks" / f"{number:06}.png") as image:
            labels = np.array(image)
        name, learnt, copy_of = frames[number]
        return Example(name, read_written(folder / "images" / f"{number:06}.png"), labels, learnt, copy_of)

    return prefetch(read, range(len(frames)))
