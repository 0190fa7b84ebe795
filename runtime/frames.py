"""What a frame may be. Its shape and type are checked here and nowhere else."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.data.images import MAX_PIXELS, Frame, Size, resize_labels
from urma.data.pixels import BYTES, PixelFormat, ReadingError
from urma.errors import InputError, first_line
from urma.runtime.cuda.arrays import GpuArray, SupportsDLPack

FrameLike = Frame | SupportsDLPack  # as a caller gives it
AnyFrame = Frame | GpuArray


def size_of(frame: AnyFrame) -> Size:
    return Size(frame.shape[1], frame.shape[0])


def resized_output(output: NDArray[Any], size: Size) -> NDArray[Any]:
    """Every output is resized as the labels are, so that they still agree pixel by pixel."""
    if output.ndim == 2:
        return resize_labels(output, size)
    return np.stack([resize_labels(plane, size) for plane in output])


def host_array(frame: Any) -> NDArray[Any]:
    """A NumPy array, or a view of another library's tensor in the host's memory."""
    if isinstance(frame, np.ndarray):
        return frame
    if not hasattr(frame, "__dlpack__"):
        raise InputError(
            f"The frame is of type {type(frame).__name__}, not a NumPy array. Give an H×W×3 array of uint8, "
            "as numpy.asarray(image.convert('RGB')) makes from a Pillow image."
        )
    try:
        return np.from_dlpack(frame)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(
            f"The frame cannot be read ({first_line(error)}). Give uint8, on the CPU or on an NVIDIA GPU."
        ) from None


def check_frame(frame: AnyFrame, pixels: PixelFormat) -> None:
    """A model of 8 bits takes wider integers only where it knows their depth."""
    if frame.shape[2:] != (pixels.channels,) and (frame.ndim, pixels.channels) != (2, 1):
        way_out = _reshaping(frame.shape) if pixels.channels == 3 else "Give the model's channels, last."
        raise InputError(f"The frame has shape {frame.shape}, not H×W×{pixels.channels}. {way_out}")
    kinds = "uif" if pixels.dtype != BYTES else "ui" if pixels.bits else ""
    if frame.dtype != np.uint8 and frame.dtype.kind not in kinds:
        way_out = " For 10 to 16 bits, give Segmenter their number as bits=N." * (frame.dtype == np.uint16)
        raise InputError(
            f"The frame holds {frame.dtype}. Give uint8 from 0 to 255: the model normalises its own input."
            + way_out
        )
    if frame.size == 0:
        raise InputError(f"The frame is {size_of(frame)}, so it has no pixels. Check how it was cropped.")
    if math.prod(size_of(frame)) > MAX_PIXELS:
        raise InputError(f"The frame has over {MAX_PIXELS // 10**6} million pixels. Make it smaller.")


def converted(frame: Frame, pixels: PixelFormat) -> Frame:
    """In the model's type. Integers are as the camera gives them, and floats run from 0 to 1."""
    values = np.atleast_3d(frame)
    if values.dtype.kind != "f" or pixels.bits == 1:
        return pixels.of(values, "The frame")
    try:
        return replace(pixels, bits=None).of(values, "The frame")
    except ReadingError:
        raise InputError(
            f"The frame has floats from {np.nanmin(values):g} to {np.nanmax(values):g}. "
            "Give floats from 0 to 1, or the camera's own integers."
        ) from None


def check_labels(labels: GpuArray, frame: AnyFrame) -> None:
    packed = GpuArray.packed(labels.address, frame.shape[:2], np.dtype(np.uint8))
    steps = zip(labels.shape, labels.strides, packed.strides, strict=False)
    if (labels.shape, labels.dtype) != (packed.shape, packed.dtype) or any(
        side > 1 and own != wanted for side, own, wanted in steps
    ):
        raise InputError(
            f"The tensor for the labels holds {labels.dtype} of shape {labels.shape}. "
            f"Give a contiguous one of uint8, of the frame's shape {packed.shape}."
        )


def _reshaping(shape: tuple[int, ...]) -> str:
    match shape:
        case (_, _) | (_, _, 1):
            return "Repeat a grey frame three times, with numpy.dstack([frame] * 3)."
        case (_, _, 4):
            return "Drop the alpha channel, with frame[..., :3]."
        case (3, _, _):
            return "Put the channels last, with frame.transpose(1, 2, 0)."
        case (_, _, _, _):
            return "Give one frame at a time, or several to predict."
    return "Give rows, columns, and then red, green and blue."
