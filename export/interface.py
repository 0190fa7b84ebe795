"""An export's interface: its sizes, batch and outputs. Every file in one folder has the same."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path

from urma.data.images import MAX_SIDE, MIN_SIDE, Size
from urma.data.tiles import NO_TILES, Tiling, chosen_tiling
from urma.errors import InputError, UsageError, listing
from urma.runtime.backends.tensorrt.engine_record import read_record
from urma.runtime.info import CONFIDENCE, DYNAMIC, DYNAMIC_BATCH, LABELS, MAX_BATCH, PROBABILITIES, ModelInfo
from urma.runtime.onnx_metadata import read_info


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options that decide the interface, under their names on the command line. None was not given."""

    size: Size | None = None
    tile: Size | str | None = None
    camera: Size | None = None
    batch: int | str | None = None
    dynamic: bool | None = None
    min_size: Size | None = None
    max_size: Size | None = None
    confidence: bool | None = None
    probabilities: bool | None = None

    def __post_init__(self) -> None:
        if self.camera and (self.dynamic or self.min_size or self.max_size):
            raise UsageError(
                "--camera fixes the frames' size, and --dynamic, --min-size and --max-size leave it free. "
                "Give one or the other."
            )

    @classmethod
    def of(cls, info: ModelInfo) -> "Request":
        """The options that give this interface."""
        return cls(
            size=info.tiling.frame_size if info.tiling else info.network_size or info.size,
            tile=info.tiling.tile if info.tiling else NO_TILES,
            camera=info.size if info.network_size else None,
            batch=DYNAMIC if info.dynamic_batch else info.batch,
            dynamic=info.dynamic,
            min_size=info.min_size,
            max_size=info.max_size,
            confidence=CONFIDENCE in info.outputs,
            probabilities=PROBABILITIES in info.outputs,
        )

    def interface(self, usual: Size, tiled: Tiling | None = None) -> ModelInfo:
        """For a run that works at the size `usual`, perhaps in tiles. Blending takes probabilities."""
        if tiling := chosen_tiling(self.tile, self.size, tiled):
            if self.camera or self.dynamic or self.min_size or self.max_size:
                raise UsageError(
                    "A tiled export takes tiles of one size, from frames of any. Leave out --camera and "
                    "--dynamic, or pass --tile none."
                )
            size = usual if tiled and tiled.tile == tiling.tile else tiling.tile
            whole = replace(self, size=size, tile=NO_TILES, probabilities=True)
            return replace(whole.interface(usual), tiling=tiling)
        size, smallest, largest = self.size or usual, self.min_size, self.max_size
        if self.dynamic or smallest or largest:
            smallest = smallest or Size(*(max(side // 2, MIN_SIDE) for side in size))
            largest = largest or Size(*(min(2 * side, MAX_SIDE) for side in size))
        if smallest == size == largest:
            smallest = largest = None
        outputs = LABELS, *[CONFIDENCE] * bool(self.confidence), *[PROBABILITIES] * bool(self.probabilities)
        batch = DYNAMIC_BATCH if self.batch == DYNAMIC else 1 if self.batch is None else int(self.batch)
        info = ModelInfo(size=size, min_size=smallest, max_size=largest, batch=batch, outputs=outputs)
        info = replace(info, dynamic_batch=self.batch == DYNAMIC)
        return info if self.camera in (None, size) else replace(info, size=self.camera, network_size=size)

    def check_agrees(self, earlier: ModelInfo, folder: Path) -> None:
        """Refuse what would change the files that a program may already be using."""
        had = Request.of(earlier)
        changed = [
            name
            for name in (field.name for field in fields(self))
            if getattr(self, name) not in (None, getattr(had, name))
            and not (name.endswith(("camera", "_size")) and had._is_only(getattr(self, name)))
        ]
        if changed:
            asked = listing(_option(name, getattr(self, name)) for name in changed)
            raise UsageError(
                f"{folder} holds an export ({describe(earlier)}), and {asked} would change its input or "
                "outputs. Pass --out DIR to make another export beside it, or delete that folder first."
            )

    def _is_only(self, size: Size) -> bool:
        return size == self.size and not (self.camera or self.dynamic)


def parse_batch(batch: int | str | None) -> int | str | None:
    if batch is None or isinstance(batch, int):
        return batch
    if (text := str(batch).strip().lower()) == DYNAMIC:
        return DYNAMIC
    if not (text.isdecimal() and len(text) < 10):
        raise UsageError(f"The batch is {batch!r}. Give a whole number from 1 to {MAX_BATCH}, or {DYNAMIC}.")
    return int(text)


def exported_info(folder: Path) -> ModelInfo | None:
    """What the export in this folder says of itself, from the first of its files that can be read."""
    for path in sorted(folder.glob("model*.onnx"), key=lambda path: (len(path.name), path)):
        with suppress(InputError):
            if info := read_info(path):
                return info
    for path in sorted(folder.glob("model*.engine")):
        with suppress(InputError):
            return read_record(path).info
    return None


def describe(info: ModelInfo) -> str:
    words = [str(info.network_size or info.size)]
    if info.tiling:
        words.append(str(info.tiling))
    if not info.pixels.is_rgb8:
        words.append(str(info.pixels))
    if info.dynamic:
        words.append(f"or any size from {info.min_size} to {info.max_size}")
    if info.network_size:
        words.append(f"resized from and to {info.size}")
    if info.batch > 1:
        words.append(f"in batches of {'1 to ' * info.dynamic_batch}{info.batch}")
    if info.outputs[1:]:
        words.append(f"with {listing(info.outputs[1:])}")
    return ", ".join(words)


def _option(name: str, value: object) -> str:
    flag = f"--{name.replace('_', '-')}"
    return flag if value is True else f"{flag} {value}"
