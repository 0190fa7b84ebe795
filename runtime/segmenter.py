"""Frames in, labels out, on any back end."""

import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from urma.data.images import (
    MAX_PIXELS,
    Frame,
    Labels,
    Size,
    SizeLike,
    parse_size,
    resize_frame,
    resize_labels,
)
from urma.errors import InputError, UsageError
from urma.runtime.backends.runner import Runner
from urma.runtime.backends.selection import open_runner
from urma.runtime.info import CONFIDENCE, LABELS, PROBABILITIES, ModelInfo
from urma.system.files import StrPath


@dataclass(frozen=True, eq=False)
class Prediction:
    """One frame's outputs, at the frame's own size. What the model was exported without is None."""

    labels: Labels  # H×W
    confidence: NDArray[np.float32] | None = None  # H×W, the probability of each pixel's label
    probabilities: NDArray[np.float32] | None = None  # C×H×W


class Segmenter:
    """Runs an .onnx file, an .engine file, or the best export of a run folder.

    `backend` is onnxruntime, openvino or tensorrt, and `device` is cpu, cuda or cuda:N. What is named is used
    or refused, and what is left out is the fastest that works here. `precision` picks a run's fp32, fp16 or
    int8 file, or has OpenVINO run an fp32 file in bf16. `size` holds a dynamic export to one working size.
    `threads` limits the CPU threads inside the network.

    Threads may share a Segmenter: they resize side by side, and take turns at the network.
    """

    def __init__(
        self,
        path: StrPath,
        *,
        backend: str | None = None,
        device: str | None = None,
        threads: int | None = None,
        precision: str | None = None,
        size: SizeLike | None = None,
    ) -> None:
        self._size = None if size is None else parse_size(size)
        self._choice, self._runner = open_runner(Path(path), backend, device, threads, precision)
        self._lock = threading.Lock()
        self._finalizer = weakref.finalize(self, _close, self._runner, self._lock)
        if self._size and not self.info.takes(self._size):
            self.close()
            smallest, _, largest = self.info.size_range
            sizes = f"sizes from {smallest} to {largest}" if self.info.dynamic else f"only {smallest}"
            raise UsageError(f"{self.path} takes {sizes}, not {self._size}. Export it at that size.")

    @property
    def path(self) -> Path:
        """The file that is running, which for a run folder is the export that was chosen."""
        return self._choice.path

    @property
    def backend(self) -> str:
        return self._choice.backend

    @property
    def device(self) -> str:
        return self._choice.device

    @property
    def precision(self) -> str:
        """The file's precision, or bf16 where that was asked for. Nothing lowers it unasked."""
        return self.info.precision

    @property
    def info(self) -> ModelInfo:
        return self._runner.info

    def __call__(self, frame: Frame) -> Labels:
        """The H×W class indices of an H×W×3 uint8 RGB frame of any size, in an array of their own."""
        return resize_labels(self.run(self._input(frame), [LABELS])[LABELS][0], Size.of(frame))

    def predict(self, frames: Iterable[Frame], names: Sequence[str] | None = None) -> list[Prediction]:
        """Each frame's labels, with the named outputs or all. The frames fill the model's batches.

        They may differ in size. Each is read as it comes, so they may be one buffer that a camera refills.
        """
        if isinstance(frames, np.ndarray) and frames.ndim == 3:
            raise InputError("predict takes several frames. Put one frame in a list.")
        predictions, names = [], list(dict.fromkeys([LABELS, *(names or self.info.outputs)]))
        for batch in self._batches(frames):
            outputs = self.run(self._input(*(image for image, _ in batch)), names)
            for index, (_, size) in enumerate(batch):
                own = {name: _resized(output[index], size) for name, output in outputs.items()}
                predictions.append(Prediction(own[LABELS], own.get(CONFIDENCE), own.get(PROBABILITIES)))
        return predictions

    def prepare(self, frame: Frame, *more: Frame) -> NDArray[np.uint8]:
        """The network's N×H×W×3 input for up to one batch of frames. The last frame fills the rest."""
        return _apart(self._input(frame, *more), frame)

    def _input(self, frame: Frame, *more: Frame) -> NDArray[np.uint8]:
        """The same, but one frame that needs no resize is not copied."""
        size = self._working_size(frame)
        for other in more:
            _check_frame(other)
        images = [resize_frame(one, size, self.info.resize) for one in (frame, *more)]
        images += images[-1:] * (self.info.batch - len(images))
        return images[0][np.newaxis] if len(images) == 1 else np.stack(images)

    def run(self, images: NDArray[np.uint8], names: Sequence[str] | None = None) -> dict[str, NDArray[Any]]:
        """The network alone, on what `prepare` gave: the named outputs, or all, at the working size."""
        names = names or self.info.outputs
        if missing := [name for name in names if name not in self.info.outputs]:
            raise UsageError(f"{self.path} gives no {missing[0]!r}. Export the model with that output.")
        with self._lock:
            if not self._finalizer.alive:
                raise UsageError(f"The Segmenter of {self.path} is closed. Create another.")
            outputs = self._runner.run(images, names)
        for name, output in outputs.items():  # a graph may leave its outputs' shapes open
            if output.shape[:1] + output.shape[1 + (name == PROBABILITIES) :] != images.shape[:3]:
                raise InputError(
                    f"{self.path} gave {name} of shape {output.shape} for images of shape {images.shape}, "
                    "and not one for each pixel. Write the model with urma export."
                )
        return outputs

    def _working_size(self, frame: Frame) -> Size:
        _check_frame(frame)
        return self._size or self.info.size_for(Size.of(frame))

    def _batches(self, frames: Iterable[Frame]) -> Iterator[list[tuple[Frame, Size]]]:
        """Each frame at the working size, with its own size."""

        def taken(frame: Frame) -> tuple[Frame, Size]:
            image = resize_frame(frame, self._working_size(frame), self.info.resize)
            return _apart(image, frame), Size.of(frame)

        for _, alike in groupby(map(taken, frames), lambda item: item[0].shape):
            while batch := list(islice(alike, self.info.batch)):
                yield batch

    def close(self) -> None:
        """Wait for the frame in the network, then free the model. Closing again does nothing."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Segmenter({str(self.path)!r}, backend={self.backend!r}, device={self.device!r})"


def _apart(pixels: NDArray[np.uint8], frame: Frame) -> NDArray[np.uint8]:
    """In memory that is not the caller's frame's, which may be filled again."""
    return pixels.copy() if np.may_share_memory(pixels, frame) else pixels


def _resized(output: NDArray[Any], size: Size) -> NDArray[Any]:
    """Every output is resized as the labels are, so that they still agree pixel by pixel."""
    if output.ndim == 2:
        return resize_labels(output, size)
    return np.stack([resize_labels(plane, size) for plane in output])


def _close(runner: Runner, lock: threading.Lock) -> None:
    with lock:
        runner.close()


def _check_frame(frame: object) -> None:
    if not isinstance(frame, np.ndarray):
        raise InputError(
            f"The frame is of type {type(frame).__name__}, not a NumPy array. Give an H×W×3 array of uint8, "
            "as numpy.asarray(image.convert('RGB')) makes from a Pillow image."
        )
    if frame.ndim != 3 or frame.shape[2] != 3:
        raise InputError(f"The frame has shape {frame.shape}, not H×W×3. {_reshaping(frame.shape)}")
    if frame.dtype != np.uint8:
        raise InputError(
            f"The frame holds {frame.dtype}. Give uint8 from 0 to 255: the model normalises its own input."
        )
    if frame.size == 0:
        raise InputError(f"The frame is {Size.of(frame)}, so it has no pixels. Check how it was cropped.")
    if frame.size > 3 * MAX_PIXELS:
        raise InputError(f"The frame has over {MAX_PIXELS // 10**6} million pixels. Make it smaller.")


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
