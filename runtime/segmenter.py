"""Frames in, labels out, on any back end."""

import math
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from urma.data.classes import MAX_CLASSES
from urma.data.images import Frame, Labels, Size, SizeLike, parse_size, resize_frame
from urma.data.pixels import PixelFormat
from urma.data.rasters import Window
from urma.data.tiles import Probabilities, Sliceable, Tiling, blended, chosen_tiling, labels_of
from urma.errors import InputError, UsageError
from urma.runtime.backends.runner import Runner, check_images
from urma.runtime.backends.selection import open_runner
from urma.runtime.cuda.arrays import GpuArray, SupportsDLPack, gpu_of
from urma.runtime.cuda.gate import using_gpu
from urma.runtime.cuda.transfers import Transfers
from urma.runtime.fast_path.pool import LANES, FastPath
from urma.runtime.frames import (
    AnyFrame,
    FrameLike,
    check_frame,
    check_labels,
    converted,
    host_array,
    resized_output,
    size_of,
)
from urma.runtime.info import CONFIDENCE, LABELS, PROBABILITIES, ModelInfo
from urma.runtime.streaming import Pipeline
from urma.system.files import StrPath

T = TypeVar("T")
WORKERS = LANES  # of a stream. On the plain path, one has the network while the others resize


@dataclass(frozen=True, eq=False)
class Prediction:
    """One frame's outputs, at the frame's own size. What the model was exported without is None."""

    labels: Labels  # H×W
    confidence: NDArray[np.float32] | None = None  # H×W, the probability of each pixel's label
    probabilities: NDArray[np.float32] | None = None  # C×H×W


class Segmenter:
    """Runs an .onnx file, an .engine file, or the best export of a run folder.

    `backend` is onnxruntime, openvino or tensorrt, and `device` is cpu, cuda or cuda:N. What is named is used
    or refused. What is left out is what `urma bench` found best here, or else the first that works.
    `precision` picks a run's fp32, fp16 or int8 file, or has OpenVINO run an fp32 file in bf16. `size` holds
    a dynamic export to one working size. `threads` limits the CPU threads inside the network. `fast=False`
    keeps a GPU to the plain path, which loads sooner and takes less memory.

    A tiled export is run on overlapping tiles of each frame. `tile` does that with another, or is "none",
    and `size` is then what frames are resized to first. `bits` is the depth of 16-bit frames, by default
    the export's.

    A frame is a NumPy array, or a tensor on the CPU or a GPU that has DLPack. Threads may share a Segmenter.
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
        fast: bool = True,
        tile: SizeLike | None = None,
        bits: int | None = None,
    ) -> None:
        self._size = None if size is None else parse_size(size)
        with nullcontext() if device == "cpu" else using_gpu():
            self._choice, self._runner = open_runner(Path(path), backend, device, threads, precision)
            self._fast, self._transfers = FastPath(self._choice, self.info), Transfers()
            self._lock = threading.Lock()
            parts = self._fast, self._transfers, self._runner, self._lock
            self._finalizer = weakref.finalize(self, _close, *parts)
            try:
                self._pixels = self.info.pixels.with_bits(bits)
                self._tiling = chosen_tiling(tile, size, self.info.tiling)
                if self._tiling:
                    is_own = self.info.tiling and self.info.tiling.tile == self._tiling.tile
                    self._size = self.info.size if is_own else self._tiling.tile
                self._check_size()
                if fast and self._pixels.is_rgb8 and (variants := self._runner.variants()):
                    plain = partial(self._run_plainly, names=self.info.outputs)
                    self._fast.open(variants, self._size or self.info.size, plain)
            except BaseException:
                self.close()
                raise

    def _check_size(self) -> None:
        if self._size and not self.info.takes(self._size):
            smallest, _, largest = self.info.size_range
            sizes = f"sizes from {smallest} to {largest}" if self.info.dynamic else f"only {smallest}"
            how = "with that --tile" if self._tiling else "at that size"
            raise UsageError(f"{self.path} takes {sizes}, not {self._size}. Export it {how}.")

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

    @property
    def pixels(self) -> PixelFormat:
        """The frames that it takes."""
        return self._pixels

    @property
    def tiling(self) -> Tiling | None:
        return self._tiling

    @property
    def fast_path(self) -> str | None:
        """What the GPU's fast path uses, or None on the plain path and on a CPU."""
        return None if (variant := self._fast.variant) is None else str(variant)

    def __call__(self, frame: FrameLike) -> Labels:
        """The H×W class indices of an H×W×C frame of any size, in an array of their own."""
        return self._segment([self._taken(frame)], [LABELS])[0].labels

    def segment_into(self, frame: FrameLike, labels: SupportsDLPack) -> None:
        """Write the frame's labels into an H×W uint8 tensor on a GPU. They are there when this returns."""
        if (device := gpu_of(labels)) is None:
            raise InputError("The tensor for the labels is not on a GPU. For an array, call the Segmenter.")
        taken, target = self._taken(frame), self._transfers.view(labels, device)
        check_labels(target, taken)
        if self._tiling or not self._fast.segment_into(taken, target, self._working_size(taken)):
            self._transfers.write(target, self._segment([taken], [LABELS])[0].labels)

    def predict(self, frames: Iterable[FrameLike], names: Sequence[str] | None = None) -> list[Prediction]:
        """Each frame's labels, with the named outputs or all. The frames fill the model's batches.

        They may differ in size. Each is read as it comes, so they may be one buffer that a camera refills.
        """
        predictions, names = [], self._names([LABELS, *(names or self.info.outputs)])
        for _, alike in groupby(self._copies(frames), self._working_size):
            while batch := list(islice(alike, self.info.batch)):
                predictions += self._segment(batch, names)
        return predictions

    def stream(
        self, frames: Iterable[FrameLike], *, ahead: int | None = None
    ) -> Generator[Labels, None, None]:
        """Each frame's labels, in order. Reading `frames`, resizing, copies and the network overlap.

        `frames` is read in another thread, and each is copied before the next is asked for. Those that are
        waiting share a batch. At most `ahead` have been read and not yet yielded: give 1 or 2 for a live
        source, whose frames grow stale. An error is raised after the labels of the frames before it.
        Closing the generator stops its threads.
        """
        return self._stream(frames, [LABELS], ahead, lambda prediction: prediction.labels)

    def stream_predictions(
        self, frames: Iterable[FrameLike], names: Sequence[str] | None = None, *, ahead: int | None = None
    ) -> Generator[Prediction, None, None]:
        """As `stream`, but each frame's Prediction, with the named outputs or all."""
        names = self._names([LABELS, *(names or self.info.outputs)])
        return self._stream(frames, names, ahead, lambda prediction: prediction)

    def _stream(
        self,
        frames: Iterable[FrameLike],
        names: list[str],
        ahead: int | None,
        part: Callable[[Prediction], T],
    ) -> Generator[T, None, None]:
        if ahead is not None and not (isinstance(ahead, int) and ahead >= 1):
            raise UsageError(f"ahead is {ahead!r}. Give a whole number of frames, from 1.")
        floats = (CONFIDENCE in names) + (PROBABILITIES in names) * max(len(self.info.names), 1)
        pipeline: Pipeline[AnyFrame, T] = Pipeline(
            lambda batch: list(map(part, self._segment(batch, names))),
            key=self._working_size,
            nbytes=lambda frame: frame.nbytes + math.prod(size_of(frame)) * (1 + 4 * floats),
            batch=self.info.batch,
            workers=WORKERS,
            ahead=ahead or (WORKERS + 1) * self.info.batch + 1,
        )
        return pipeline.results(self._copies(frames))

    def _copies(self, frames: Iterable[FrameLike]) -> Iterator[AnyFrame]:
        if getattr(frames, "ndim", None) == 3:
            raise InputError("This takes several frames. Put one frame in a list.")
        return (
            self._transfers.copy(frame) if isinstance(frame, GpuArray) else frame.copy()
            for frame in map(self._taken, frames)
        )

    def _taken(self, given: Any) -> AnyFrame:
        device = gpu_of(given)
        frame = host_array(given) if device is None else self._transfers.view(given, device)
        check_frame(frame, self._pixels)
        if self._pixels.is_rgb8 and frame.dtype == np.uint8:
            return frame
        return converted(self._on_host(frame), self._pixels)

    def _on_host(self, frame: AnyFrame) -> Frame:
        return self._transfers.read(frame) if isinstance(frame, GpuArray) else frame

    def _segment(self, frames: Sequence[AnyFrame], names: Sequence[str]) -> list[Prediction]:
        """Up to one batch of frames, which have one working size."""
        if self._tiling:
            return [self._tiled(self._on_host(frame), self._tiling, names) for frame in frames]
        return self._whole(frames, names)

    def _tiled(self, frame: Frame, tiling: Tiling, names: Sequence[str]) -> Prediction:
        seen, maps = tiling.scaled(frame, self.info.resize), dict[str, NDArray[Any]]()
        for window, found in self.windows(seen, names):
            for name in names:
                part = getattr(found, name)
                if name not in maps:
                    maps[name] = np.empty((*part.shape[:-2], *seen.shape[:2]), part.dtype)
                maps[name][..., window[0], window[1]] = part
        return Prediction(**{name: resized_output(one, Size.of(frame)) for name, one in maps.items()})

    def windows(
        self, frame: Sliceable, names: Sequence[str] = (LABELS,)
    ) -> Iterator[tuple[Window, Prediction]]:
        """With tiles, the parts of a frame that need not fit in memory, row by row and at its own scale.

        `frame[rows, columns]` must give the model's own channels and type.
        """
        if not self._tiling:
            raise UsageError(f"{self.path} is not run in tiles. Give Segmenter a tile.")
        thresholds = self.info.thresholds if PROBABILITIES in self.info.outputs else None
        for window, blend in blended(frame, self._tiling.tile, self._probabilities):
            labels = labels_of(blend, thresholds)
            confidence = np.take_along_axis(blend, labels[None], 0)[0] if CONFIDENCE in names else None
            yield window, Prediction(labels, confidence, blend if PROBABILITIES in names else None)

    def _probabilities(self, tiles: Iterator[Frame]) -> Iterator[Probabilities]:
        """Of each tile. An export that gives none votes with its labels."""
        names = [PROBABILITIES] if PROBABILITIES in self.info.outputs else self.info.outputs[1:]
        classes = np.arange(len(self.info.names) or MAX_CLASSES)[:, None, None]
        while batch := list(islice(tiles, self.info.batch)):
            for found in self._whole(batch, [LABELS, *names]):
                if found.probabilities is not None:
                    yield found.probabilities
                else:
                    weight = np.float32(1) if found.confidence is None else found.confidence
                    yield (found.labels == classes) * weight

    def _whole(self, frames: Sequence[AnyFrame], names: Sequence[str]) -> list[Prediction]:
        if found := self._fast.segment(frames, names, self._working_size(frames[0])):
            return [Prediction(**outputs) for outputs in found]
        outputs = self.run(self._input(frames), names)
        return [
            Prediction(
                **{name: resized_output(maps[index], size_of(frame)) for name, maps in outputs.items()}
            )
            for index, frame in enumerate(frames)
        ]

    def prepare(self, frame: FrameLike, *more: FrameLike) -> NDArray[Any]:
        """The network's N×H×W×C input for up to one batch of frames. The last frame fills a fixed batch."""
        images = self._input(list(map(self._taken, (frame, *more))))
        return images if images.flags.owndata else images.copy()

    def _input(self, frames: Sequence[AnyFrame]) -> NDArray[Any]:
        """The same, but one frame that needs no resize is not copied."""
        size = self._working_size(frames[0])
        images = [resize_frame(self._on_host(frame), size, self.info.resize) for frame in frames]
        images += images[-1:] * (self.info.batch_for(len(images)) - len(images))
        return images[0][np.newaxis] if len(images) == 1 else np.stack(images)

    def run(self, images: NDArray[Any], names: Sequence[str] | None = None) -> dict[str, NDArray[Any]]:
        """The network alone, on what `prepare` gave: the named outputs, or all, at the working size."""
        names = self._names(names or self.info.outputs)
        if self._fast.variant:
            check_images(images, self.info)
            if found := self._fast.segment(list(images), names, Size.of(images[0])):
                return {name: np.stack([outputs[name] for outputs in found]) for name in names}
        return self._run_plainly(images, names)

    def _run_plainly(self, images: NDArray[Any], names: Sequence[str]) -> dict[str, NDArray[Any]]:
        with self._using_device(), self._lock:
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

    def _names(self, names: Sequence[str]) -> list[str]:
        blends = [CONFIDENCE] if self._tiling and PROBABILITIES in self.info.outputs else []
        if missing := [name for name in names if name not in (*self.info.outputs, *blends)]:
            raise UsageError(f"{self.path} gives no {missing[0]!r}. Export the model with that output.")
        return list(dict.fromkeys(names))

    def _using_device(self) -> AbstractContextManager[None]:
        return nullcontext() if self.device == "cpu" else using_gpu()

    def _working_size(self, frame: AnyFrame) -> Size:
        return self._size or self.info.size_for(size_of(frame))

    def close(self) -> None:
        """Wait for the frame in the network, then free the model. Closing again does nothing."""
        with self._using_device():
            self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Segmenter({str(self.path)!r}, backend={self.backend!r}, device={self.device!r})"


def _close(fast: FastPath, transfers: Transfers, runner: Runner, lock: threading.Lock) -> None:
    fast.close()
    try:
        transfers.close()
    finally:
        with lock:
            runner.close()
