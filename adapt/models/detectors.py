"""Telling class scores from the maps that detectors and instance segmenters give, which have their shape."""

import re
from collections import Counter
from collections.abc import Mapping

from torch import Tensor

from urma.data.images import Size
from urma.errors import InputError

_BOXES = re.compile(r"box|(?<![a-z])dets?(?![a-z])|detection", re.I)
_LEAST_PROTOTYPES, _LEAST_LEVELS = 16, 3
WAY_OUT = "urma needs a semantic segmentation model, with a score for each class at each pixel."


def semantic_maps(
    maps: Mapping[str, Tensor], outputs: Mapping[str, Tensor], size: Size, model: object
) -> dict[str, Tensor]:
    """Those of the N×C×h×w `maps` that may be class scores. `outputs` is all that the model gave."""
    others = {name: value for name, value in outputs.items() if name not in maps}
    kinds = {name: _kind(name, maps, others, size) for name in maps}
    kept = {name: maps[name] for name, kind in kinds.items() if kind is None}
    if maps and not kept:
        name = max(maps, key=lambda name: maps[name].shape[-1])
        raise InputError(
            f"{model} detects objects or instances: its output {name} {[*maps[name].shape]} holds "
            f"{kinds[name]}, and no classes. {WAY_OUT} If that output is such scores after all, "
            "write a model file that names it as 'output'."
        )
    if not maps and any(map(_BOXES.search, others)):
        raise InputError(f"{model} detects objects or instances, and gives their boxes. {WAY_OUT}")
    return kept


def _kind(name: str, maps: Mapping[str, Tensor], others: Mapping[str, Tensor], size: Size) -> str | None:
    channels, stride = maps[name].shape[1], size.width / maps[name].shape[-1]
    tables = [value.shape[1:] for value in others.values() if value.ndim == 3]
    has_boxes = any(map(_BOXES.search, others))
    if any(rows == channels > 1 for rows, _ in tables) and channels >= _LEAST_PROTOTYPES:
        return "a mask for each query or instance"
    if has_boxes and re.search("mask", name, re.I) and not re.search("sem", name, re.I):
        return "a mask for each instance"
    # A row of detections has a coefficient for each prototype.
    has_coefficients = any(min(table) >= channels or channels in table for table in tables)
    is_basis = channels >= _LEAST_PROTOTYPES and channels % 8 == 0 and stride > 1 and has_coefficients
    if is_basis or "proto" in name.lower():
        return "mask prototypes, as YOLO's does"
    levels = {(each.shape[1], each.shape[-1]) for each in maps.values() if size.width >= 8 * each.shape[-1]}
    branches = sum(count >= _LEAST_LEVELS for count in Counter(width for width, _ in levels).values())
    if (stride >= 8 and branches) or (stride >= 4 and branches > 1):
        return "a detection head's raw predictions"
    return None
