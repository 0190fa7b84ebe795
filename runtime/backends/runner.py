"""The contract that every back end keeps, and the contract of the models that they run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from urma.data.images import MAX_SIDE, Size
from urma.data.pixels import RGB8
from urma.errors import InputError, UsageError, listing
from urma.runtime.cuda.network import Variant
from urma.runtime.info import CONFIDENCE, INPUT, LABELS, MAX_BATCH, PROBABILITIES, ModelInfo


class Runner(Protocol):
    """One model, loaded on one device. It serves one thread at a time, which need not stay the same."""

    info: ModelInfo

    def run(self, images: NDArray[Any], names: Sequence[str] | None = None) -> dict[str, NDArray[Any]]:
        """The named outputs, or all, for N×H×W×C images of a shape that it takes. The caller owns them."""

    def variants(self) -> list[Variant]:
        """Its ways to serve the GPU's fast path, fastest first. Their networks are closed before it is."""

    def close(self) -> None:
        """Free all that the runner holds. Closing again does nothing."""


@dataclass(frozen=True)
class Tensor:
    """An input or output as a back end reports it. None stands for a dimension that is left free."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]

    def __str__(self) -> str:
        shape = "×".join("?" if side is None else str(side) for side in self.shape)
        return f"{self.name!r} ({self.dtype}, {shape or 'no shape'})"

    def takes(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.shape) and all(
            own in (None, side) for own, side in zip(self.shape, shape, strict=True)
        )


def checked_info(
    path: Path, inputs: Sequence[Tensor], outputs: Sequence[Tensor], info: ModelInfo | None
) -> ModelInfo:
    """Hold a model to the contract. One that came with no `info` gets it from its tensors."""
    image = inputs[0] if [tensor.name for tensor in inputs] == [INPUT] else None
    given = {tensor.name: tensor for tensor in outputs}
    labels = given.get(LABELS)
    broken = InputError(
        f"{path} takes {listing(inputs) or 'nothing'} and gives {listing(outputs)}. urma runs models that "
        f"take '{INPUT}' (uint8, N×H×W×3) and give '{LABELS}' (uint8, N×H×W). Write one with urma export."
    )
    if not (image and labels and labels.dtype == "uint8" and len(image.shape) == 4):
        raise broken
    pixels = info.pixels if info else RGB8  # only the metadata can say what other channels or floats mean
    if image.dtype != pixels.dtype.removesuffix("32") or image.shape[3] not in (None, pixels.channels):
        raise broken
    info = info or _info_of(path, image)
    for size, shape in zip(info.size_range, info.shape_range, strict=True):
        if not image.takes(shape):
            raise InputError(
                f"{path} takes {image}, but its metadata says {size} in batches of {shape[0]}. "
                "Export the model again."
            )
    if not labels.takes(info.input_shape()[:3]):
        raise broken
    optional = [name for name in (CONFIDENCE, PROBABILITIES) if name in given and _fits(given[name], info)]
    if missing := [name for name in info.outputs if name not in (LABELS, *optional)]:
        raise InputError(
            f"{path} gives {listing(outputs)}, but its metadata promises {listing(missing)} in float32. "
            "Export the model again."
        )
    return replace(info, outputs=(LABELS, *optional))


def _info_of(path: Path, image: Tensor) -> ModelInfo:
    batch, height, width, _ = image.shape
    if not (height and width):
        raise InputError(
            f"{path} leaves its height or width free, and has no urma metadata to give a working size. "
            "Export it with a fixed size."
        )
    if max(height, width) > MAX_SIDE or (batch or 1) > MAX_BATCH:
        raise InputError(
            f"{path} takes {image}. Export it with sides of at most {MAX_SIDE}, and a batch of at most "
            f"{MAX_BATCH}."
        )
    return ModelInfo(size=Size(width, height), batch=batch or 1)


def _fits(output: Tensor, info: ModelInfo) -> bool:
    """Whether an optional output has the contract's type and shape."""
    batch, height, width, _ = info.input_shape()
    if output.name == CONFIDENCE:
        return output.dtype == "float" and output.takes((batch, height, width))
    if output.dtype != "float" or len(output.shape) != 4:
        return False
    return output.takes((batch, len(info.names) or output.shape[1] or 0, height, width))


def check_images(images: NDArray[Any], info: ModelInfo) -> None:
    """A copy into a fixed buffer would otherwise broadcast, cast or reinterpret the wrong array."""
    size = Size(images.shape[2], images.shape[1]) if images.ndim == 4 else info.size
    frames = min(len(images), info.batch) if images.ndim == 4 else None
    if (
        images.shape != info.input_shape(size, frames)
        or not info.takes(size)
        or images.dtype != info.pixels.dtype
    ):
        smallest, _, largest = info.shape_range
        shapes = f"{smallest} to {largest}" if smallest != largest else str(smallest)
        raise UsageError(
            f"The model takes {info.pixels.dtype} of shape {shapes}, "
            f"not {images.dtype} of shape {images.shape}."
        )


def gpu_index(device: str) -> int:
    return int(device.partition(":")[2] or 0)
