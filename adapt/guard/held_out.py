"""The frames that the guard judges by."""

from collections.abc import Sequence

from urma.adapt.data.copies import Thumbnail, is_copy, thumbnail
from urma.adapt.data.frames import Frames, spread
from urma.system.prefetch import prefetch

MOST_HELD_OUT = 24
FEWEST_JUDGED = 12


def hold_out(frames: int) -> tuple[list[int], list[int]]:
    """The frames to train on and those to judge by. A single frame has to do both."""
    held = spread(range(frames), min(MOST_HELD_OUT, max(1, round(frames / 7))))
    return [number for number in range(frames) if number not in held] or held, held


def judged_frames(training: Sequence[int], held_out: Sequence[int]) -> list[int]:
    """The held-out frames. Where those are too few to hold the rare classes, training frames join them."""
    lacking = FEWEST_JUDGED - len(held_out)
    return list(dict.fromkeys([*held_out, *(spread(training, lacking) if lacking > 0 else ())]))


def count_unseen(frames: Frames, training: Sequence[int], held_out: Sequence[int]) -> int:
    """How many held-out frames are neither a copy of a training frame nor of each other."""

    def look(number: int) -> Thumbnail:
        return thumbnail(frames.read(number), frames.ignore)

    unseen: list[Thumbnail] = []
    for one in prefetch(look, held_out):
        if not is_copy(one, unseen):
            unseen.append(one)
    for other in prefetch(look, training):
        unseen = [one for one in unseen if not is_copy(one, [other])]
    return len(unseen)
