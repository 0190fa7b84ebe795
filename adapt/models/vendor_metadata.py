"""What other makers' exporters state in a file's metadata: the task, the classes, the size and the input."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from urma.adapt.models.detectors import WAY_OUT
from urma.adapt.models.model_file import Input
from urma.data.classes import MAX_CLASSES
from urma.data.images import MAX_SIDE, Size
from urma.errors import InputError

_LONGEST = 10**5  # of a value, in characters
_NAMES = "names", "class_names", "classes", "labels", "id2label"
_OTHER_TASKS = {
    "detect": "object detection",
    "detection": "object detection",
    "detector": "object detection",
    "obb": "object detection",
    "instance_segmentation": "instance segmentation",
    "pose": "pose estimation",
    "classify": "classification",
    "classification": "classification",
    "depth": "depth estimation",
    "regressor": "regression",
    "superresolution": "super-resolution",
}


def is_ultralytics(metadata: Mapping[str, str]) -> bool:
    return metadata.get("author") == "Ultralytics" or metadata.keys() >= {"stride", "imgsz", "names"}


def check_task(metadata: Mapping[str, str], path: Path) -> None:
    task = (metadata.get("task") or metadata.get("model_type", "")).strip("\"' ").lower()
    if task == "segment" and is_ultralytics(metadata):
        raise InputError(
            f"{path} is a YOLO model for instance segmentation. It gives detections and mask prototypes, "
            f"which are no classes. {WAY_OUT} Ultralytics names those -sem."
        )
    if task in _OTHER_TASKS:
        raise InputError(f"{path} is a model for {_OTHER_TASKS[task]}, as its metadata states. {WAY_OUT}")


def stated_names(metadata: Mapping[str, str]) -> list[str] | None:
    """From a list, a table by index, or names between commas."""
    for key in _NAMES:
        names = _value(metadata, key)
        if isinstance(names, dict):
            by_place = {str(place): name for place, name in names.items()}
            names = [by_place.get(str(place)) for place in range(len(names))]
        elif names is None and "," in metadata.get(key, ""):
            names = metadata[key].split(",")
        is_list = isinstance(names, list | tuple) and 0 < len(names) <= MAX_CLASSES
        if is_list and all(isinstance(name, str) for name in names):
            return list(names)
    return None


def stated_size(metadata: Mapping[str, str]) -> Size | None:
    sides = _value(metadata, "imgsz")
    match [sides, sides] if isinstance(sides, int) else sides:
        case [int(height), int(width)] if 0 < min(height, width) <= max(height, width) <= MAX_SIDE:
            return Size(width, height)
    return None


def stated_input(metadata: Mapping[str, str]) -> Input | None:
    """Ultralytics feeds RGB from 0 to 1. So does Deepness, which may then standardise it."""
    mean, std = (_value(metadata, f"standardization_{key}") for key in ("mean", "std"))
    with suppress(TypeError, ValueError):
        if len(mean) == len(std) and min(std) > 0:
            return Input(mean=tuple(map(float, mean)), std=tuple(map(float, std)))
    return Input() if is_ultralytics(metadata) else None


def _value(metadata: Mapping[str, str], key: str) -> Any:
    """Written as JSON or as Python prints it."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(metadata.get(key, "")[:_LONGEST])
    return None
