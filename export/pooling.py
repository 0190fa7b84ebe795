"""Adaptive pooling to several bins, as in PSPNet, in operators that ONNX has.

ONNX pools with one window size, whereas these windows grow with the frame and need not be equal.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

Bins = int | Sequence[int | None]

_aten = torch.ops.aten
_AVERAGES = F.adaptive_avg_pool2d, _aten.adaptive_avg_pool2d.default, _aten._adaptive_avg_pool2d.default


class ExportablePooling(TorchFunctionMode):
    """Inside this block, adaptive pooling is written with matrix products and gathers."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _AVERAGES:
            return _average(*args, **kwargs)
        if getattr(func, "__name__", "") in ("adaptive_max_pool2d", "_adaptive_max_pool2d"):
            return _maximum(*args[:2])
        return func(*args, **kwargs)


def _average(input: Tensor, output_size: Bins) -> Tensor:
    pairs = _sides_and_bins(input, output_size)
    counts = [bins for _, bins in pairs]
    fixed = all(isinstance(number, int) for pair in pairs for number in pair)  # what varies is a symbol
    whole = all(isinstance(bins, int) and bins == 1 for bins in counts)
    if whole or (fixed and not any(side % bins for side, bins in pairs)):
        return F.adaptive_avg_pool2d(input, (counts[0], counts[1]))
    rows, columns = (_weights(side, bins).to(input.dtype) for side, bins in pairs)
    return rows @ (input @ columns.T)


def _maximum(maps: Tensor, output_size: Bins) -> Tensor:
    for side, bins in reversed(_sides_and_bins(maps, output_size)):
        starts, ends = _windows(side, bins)
        # A short window repeats its last place.
        places = torch.minimum(starts + torch.arange(side // bins + 2), ends - 1)
        maps = maps.index_select(-1, places.flatten()).unflatten(-1, (bins, -1)).amax(-1).transpose(-1, -2)
    return maps


def _sides_and_bins(maps: Tensor, output_size: Bins) -> list[tuple[int, int]]:
    counts = output_size if isinstance(output_size, Sequence) else (output_size, output_size)
    pairs = zip(maps.shape[-2:], (counts[0], counts[-1]), strict=True)
    return [(side, side if bins is None else bins) for side, bins in pairs]


def _windows(side: int, bins: int) -> tuple[Tensor, Tensor]:
    """Where each window starts and ends, as columns."""
    edges = torch.arange(bins + 1)[:, None] * side
    return edges[:-1] // bins, (edges[1:] + (bins - 1)) // bins


def _weights(side: int, bins: int) -> Tensor:
    """bins × side: each row averages one window."""
    (starts, ends), places = _windows(side, bins), torch.arange(side)
    return ((places >= starts) & (places < ends)).float() / (ends - starts).float()
