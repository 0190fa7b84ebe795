"""Cropping, pasting and recolouring, on whole batches and with no value read by the host."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from urma.adapt.data.frames import as_input
from urma.adapt.data.targets import Targets
from urma.data.classes import IGNORE
from urma.data.images import Size

NO_CLASS = -1


class Crops(NamedTuple):
    """What a step's N crops are made from. If anything is pasted, N more frames follow to cut it out of."""

    frames: Tensor  # as stored
    targets: Tensor  # as stored
    boxes: Tensor  # x and y of the centre, and half the width and height, where a frame spans -1 to 1
    colours: Tensor  # N rows, as `recolour` takes them
    pasted: Tensor  # N classes, or NO_CLASS


def augment(crops: Crops, size: Size, ignore: Tensor | None, stride: int = 1) -> tuple[Tensor, Targets]:
    """Pixels at `size`, and their targets at every `stride`th row and column.

    Beyond a frame lies its reflection, with no labels. A plain border would bend BatchNorm's statistics.
    """
    grid, count = _grid(crops.boxes, size), len(crops.pasted)
    planes = crops.targets
    if ignore is not None:
        planes = torch.cat([planes, ignore.byte().expand_as(planes[:, :1])], 1)
    pixels, planes = sample(as_input(crops.frames), grid), sample(planes, grid, "nearest")
    planes[:, 0].masked_fill_((grid[..., 0].abs() > 1) | (grid[..., 1].abs() > 1), IGNORE)
    if len(pixels) > count:
        inside = planes[count:, :1] == crops.pasted.view(-1, 1, 1, 1)
        pixels, planes = (torch.where(inside, each[count:], each[:count]) for each in (pixels, planes))
    if stride > 1:
        planes = F.interpolate(planes, [-(-side // stride) for side in size[::-1]], mode="nearest-exact")
    targets = Targets.unpack(planes) if ignore is None else Targets.unpack(planes[:, :-1], planes[:, -1] > 0)
    return recolour(pixels, crops.colours), targets


def view(maps: Tensor, box: Tensor, mode: str = "bilinear") -> Tensor:
    """One box of each of N×C×H×W maps, at their size."""
    return sample(maps, _grid(box.expand(len(maps), -1), Size(maps.shape[3], maps.shape[2])), mode)


def sample(maps: Tensor, grid: Tensor, mode: str = "bilinear") -> Tensor:
    return F.grid_sample(maps.float(), grid, mode, "reflection", align_corners=False)


def recolour(pixels: Tensor, changes: Tensor) -> Tensor:
    """A row has the logarithms of factors for saturation, brightness, contrast, gamma and each channel."""
    saturation, brightness, contrast, gamma = changes[:, :4, None, None, None].exp().unbind(1)
    gain = brightness * (changes[:, 4:, None, None] / 4).exp() / 255
    pixels = pixels.mean(1, keepdim=True).lerp(pixels, saturation) * gain
    pixels = pixels.mean((2, 3), keepdim=True).lerp(pixels, contrast)
    return 255 * pixels.clamp(0, 1) ** gamma.sqrt()


def _grid(boxes: Tensor, size: Size) -> Tensor:
    """A negative width mirrors the crop."""
    xs, ys = (
        boxes[:, axis, None]
        + boxes[:, axis + 2, None] * ((2 * torch.arange(side, device=boxes.device) + 1) / side - 1)
        for axis, side in enumerate(size)
    )
    return torch.stack(torch.broadcast_tensors(xs[:, None], ys[:, :, None]), -1)
