"""The frames that the guard judges by."""

from collections.abc import Sequence

import torch

from urma.adapt.data.copies import are_copies, thumbnails
from urma.adapt.data.frames import FrameStore
from urma.data.folders import spread

MOST_HELD_OUT = 24
FEWEST_JUDGED = 12


def hold_out(numbers: Sequence[int]) -> tuple[list[int], list[int]]:
    """The frames to train on and those to judge by. A single frame has to do both."""
    held = spread(numbers, min(MOST_HELD_OUT, max(1, round(len(numbers) / 7))))
    return [number for number in numbers if number not in held] or held, held


def judged_frames(training: Sequence[int], held_out: Sequence[int]) -> list[int]:
    """The held-out frames. Where those are too few to hold the rare classes, training frames join them."""
    lacking = FEWEST_JUDGED - len(held_out)
    return list(dict.fromkeys([*held_out, *(spread(training, lacking) if lacking > 0 else ())]))


def count_unseen(frames: FrameStore, training: Sequence[int], held_out: Sequence[int]) -> int:
    """How many held-out frames are neither a copy of a training frame nor of an earlier held-out one."""
    held = torch.cat(
        [
            thumbnails(frames.stretched(frames.pixels(batch)), frames.ignore)
            for batch in frames.batches(held_out)
        ]
    )
    seen = are_copies(held, held).tril(-1).any(1)
    for batch in frames.batches(training):
        seen |= are_copies(held, thumbnails(frames.stretched(frames.pixels(batch)), frames.ignore)).any(1)
    return int((~seen).sum())
