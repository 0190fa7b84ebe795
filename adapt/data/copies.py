"""Telling that two files show one picture, though one was resized or saved again."""

import torch
from torch import Tensor
from torch.nn import functional as F

from urma.adapt.data.frames import FrameStore, as_input
from urma.data.images import Frame, resize_frame

_SHAPE = 18, 32
_NOISE = 6  # of 255: more than compression or a sensor changes a thumbnail's pixel, less than a passer-by


def thumbnails(pixels: Tensor, ignore: Tensor | None = None) -> Tensor:
    """A row for each of N×C×H×W frames. What is ignored, such as a timestamp, makes no frame new."""
    pixels = pixels if ignore is None else pixels * ~ignore.to(pixels.device)
    return F.interpolate(pixels, _SHAPE, mode="bilinear", antialias=True).flatten(1)


def thumbnail(frame: Frame, like: FrameStore) -> Tensor:
    """One row, on the host, for a frame of any size."""
    pixels = as_input(torch.tensor(resize_frame(frame, like.size, like.resize)[None]))
    return thumbnails(like.stretched(pixels), like.ignore)


def are_copies(these: Tensor, those: Tensor) -> Tensor:
    """For each of these thumbnails and each of those."""
    return torch.cdist(these, those, torch.inf) <= _NOISE


def first_copy(one: Tensor, others: list[Tensor]) -> int | None:
    """Its place among the others."""
    return next(iter(all_copies(one, others)), None)


def all_copies(one: Tensor, others: list[Tensor]) -> list[int]:
    return are_copies(one, torch.cat(others))[0].nonzero()[:, 0].tolist() if others else []
