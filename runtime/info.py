"""What an exported model says about itself, in its ONNX metadata or in the record beside its engine."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from urma.data.classes import Colour
from urma.data.images import RESIZES, Size, parse_size
from urma.data.pixels import BYTES, RGB8, PixelFormat
from urma.data.tiles import Thresholds, Tiling
from urma.errors import InputError, UsageError, first_line, listing
from urma.system.files import check_format

FORMAT = 2  # of a tiled export, which an urma that knows only 1 would run on shrunken frames. Others are 1
FORMAT_KEY = "urma.format"
UNKNOWN = "unknown"
INPUT = "image"  # N×H×W×C, as `ModelInfo.pixels` says: usually uint8 RGB
LABELS = "labels"  # uint8, N×H×W
CONFIDENCE = "confidence"  # float32, N×H×W
PROBABILITIES = "probabilities"  # float32, N×C×H×W
OUTPUTS = LABELS, CONFIDENCE, PROBABILITIES
MAX_BATCH = 256
DYNAMIC = "dynamic"
CAMERA = "camera_size"  # in the origin: of the largest frames that the model was adapted to
DYNAMIC_BATCH = 8  # the most frames in a dynamic batch, unless the file states another number


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A model's classes, shapes and origin. A file from another tool has the shapes alone.

    A dynamic export takes any size from `min_size` to `max_size`, and `size` is the one that it is tuned for.
    An export for a camera takes frames of `size`, and resizes them to `network_size` inside its graph.
    With `dynamic_batch`, the network takes any number of frames from 1 to `batch`.
    With `tiling`, it is meant for tiles of a frame, which the runtime cuts and blends.
    """

    names: tuple[str, ...] = ()
    colours: tuple[Colour, ...] = ()
    size: Size
    min_size: Size | None = None
    max_size: Size | None = None
    network_size: Size | None = None
    batch: int = 1  # the frames in each run of the network
    dynamic_batch: bool = False
    outputs: tuple[str, ...] = (LABELS,)
    resize: str = "bilinear"
    pixels: PixelFormat = RGB8
    tiling: Tiling | None = None
    thresholds: Thresholds | None = None  # where the probabilities are a sigmoid for each class
    precision: str = UNKNOWN  # fp32, fp16 or int8
    model: str = UNKNOWN  # source, adapted or student
    origin: Mapping[str, Any] = field(default_factory=dict, hash=False)  # anything that JSON holds

    def __post_init__(self) -> None:
        if not (isinstance(self.batch, int) and 1 <= self.batch <= MAX_BATCH):
            raise UsageError(f"The batch is {self.batch!r}. Give a whole number from 1 to {MAX_BATCH}.")
        if LABELS not in self.outputs or not set(self.outputs) <= set(OUTPUTS):
            raise UsageError(
                f"The outputs are {listing(self.outputs) or 'none'}. "
                f"Give {LABELS}, and any of {listing(OUTPUTS[1:])}."
            )
        if (self.min_size is None) != (self.max_size is None):
            raise UsageError("A range of sizes has two ends. Give the smallest size and the largest.")
        if not self.takes(self.size):
            raise UsageError(
                f"The size {self.size} is outside the range from {self.min_size} to {self.max_size}. "
                "Widen the range, or choose a size inside it."
            )

    @property
    def dynamic(self) -> bool:
        return self.min_size is not None

    @property
    def size_range(self) -> tuple[Size, Size, Size]:
        """The smallest size, the optimum and the largest. They are equal in a fixed export."""
        return self.min_size or self.size, self.size, self.max_size or self.size

    def takes(self, size: Size) -> bool:
        smallest, _, largest = self.size_range
        return all(low <= side <= high for low, side, high in zip(smallest, size, largest, strict=True))

    def size_for(self, frame: Size) -> Size:
        """The size that a frame runs at: its own if the model takes it, or else the nearest in shape."""
        if not self.dynamic:
            return self.size
        smallest, _, largest = self.size_range
        grow = max(1.0, smallest.width / frame.width, smallest.height / frame.height)
        scale = min(grow, largest.width / frame.width, largest.height / frame.height)
        sides = zip(smallest, frame, largest, strict=True)
        return Size(*(min(max(round(side * scale), low), high) for low, side, high in sides))

    def batch_for(self, frames: int) -> int:
        """The batch that so many frames run in."""
        return frames if self.dynamic_batch else self.batch

    def input_shape(self, size: Size | None = None, frames: int | None = None) -> tuple[int, int, int, int]:
        """For so many frames, or else for a full batch."""
        size = size or self.size
        return self.batch_for(frames or self.batch), size.height, size.width, self.pixels.channels

    @property
    def shape_range(self) -> tuple[tuple[int, int, int, int], ...]:
        """The smallest input, the one to tune for and the largest: a TensorRT optimisation profile."""
        smallest, optimum, largest = self.size_range
        return self.input_shape(smallest, 1), self.input_shape(optimum, 1), self.input_shape(largest)

    def to_metadata(self) -> dict[str, str]:
        """A key that would hold its default is left out, so a plain export reads alike in every release."""
        optional = {
            "urma.min_size": self.min_size and str(self.min_size),
            "urma.max_size": self.max_size and str(self.max_size),
            "urma.network_size": self.network_size and str(self.network_size),
            "urma.batch": DYNAMIC if self.dynamic_batch else self.batch > 1 and str(self.batch),
            "urma.max_batch": self.dynamic_batch and str(self.batch),
            "urma.outputs": len(self.outputs) > 1 and json.dumps(self.outputs),
            "urma.channels": self.pixels.channels != 3 and str(self.pixels.channels),
            "urma.dtype": self.pixels.dtype != BYTES and self.pixels.dtype,
            "urma.bits": self.pixels.bits and str(self.pixels.bits),
            "urma.tile": self.tiling and str(self.tiling.tile),
            "urma.frame_size": self.tiling and self.tiling.frame_size and str(self.tiling.frame_size),
            "urma.thresholds": self.thresholds and json.dumps(self.thresholds._asdict()),
        }
        return {
            FORMAT_KEY: str(FORMAT if self.tiling else 1),
            "urma.classes": json.dumps(self.names),
            "urma.colours": json.dumps(self.colours),
            "urma.size": str(self.size),
            "urma.resize": self.resize,
            "urma.precision": self.precision,
            "urma.model": self.model,
            "urma.origin": json.dumps(dict(self.origin)),
            **{key: value for key, value in optional.items() if value},
        }

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> "ModelInfo":
        """The inverse of `to_metadata`. Other tools' keys are passed over, and errors name `path`."""
        version = str(metadata.get(FORMAT_KEY, ""))
        check_format(int(version) if version.isdecimal() and len(version) < 10 else None, FORMAT, path)
        try:
            return cls(
                **_classes(json.loads(metadata["urma.classes"]), json.loads(metadata["urma.colours"])),
                size=parse_size(metadata["urma.size"]),
                min_size=_size(metadata.get("urma.min_size")),
                max_size=_size(metadata.get("urma.max_size")),
                network_size=_size(metadata.get("urma.network_size")),
                **_batch(metadata),
                **_frames(metadata),
                outputs=tuple(json.loads(metadata.get("urma.outputs", f'["{LABELS}"]'))),
                resize=_resize(metadata["urma.resize"]),
                precision=metadata["urma.precision"],
                model=metadata["urma.model"],
                origin=dict(json.loads(metadata["urma.origin"])),
            )
        except (KeyError, TypeError, ValueError, InputError) as error:
            raise InputError(
                f"The metadata in {path} is damaged ({first_line(error)}). Export the model again."
            ) from None


def _classes(names: Any, colours: Any) -> dict[str, Any]:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("the classes are not a list of names")
    if len(colours) != len(names):
        raise ValueError(f"{len(names)} classes have {len(colours)} colours")
    if not all(len(colour) == 3 and all(value in range(256) for value in colour) for colour in colours):
        raise ValueError("a colour is not three numbers from 0 to 255")
    return {"names": tuple(names), "colours": tuple(tuple(colour) for colour in colours)}


def _batch(metadata: Mapping[str, str]) -> dict[str, Any]:
    if metadata.get("urma.batch") == DYNAMIC:
        return {"batch": int(metadata.get("urma.max_batch", DYNAMIC_BATCH)), "dynamic_batch": True}
    return {"batch": int(metadata.get("urma.batch", 1))}


def _frames(metadata: Mapping[str, str]) -> dict[str, Any]:
    bits, tile, sigmoids = metadata.get("urma.bits"), _size(metadata.get("urma.tile")), None
    if text := metadata.get("urma.thresholds"):
        given = json.loads(text)
        sigmoids = Thresholds(tuple(map(float, given["values"])), int(given["background"]))
    channels, dtype = int(metadata.get("urma.channels", 3)), metadata.get("urma.dtype", BYTES)
    return {
        "pixels": PixelFormat(channels, dtype, None if bits is None else int(bits)),
        "tiling": tile and Tiling(tile, _size(metadata.get("urma.frame_size"))),
        "thresholds": sigmoids,
    }


def _size(text: str | None) -> Size | None:
    return None if text is None else parse_size(text)


def _resize(name: str) -> str:
    if name not in RESIZES:
        raise ValueError(f"{name!r} is not a kind of resize")
    return name
