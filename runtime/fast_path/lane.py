"""One CUDA stream with its buffers and its network, which takes a batch from frames to labels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.data.images import Size
from urma.errors import UnavailableError
from urma.runtime.cuda.arrays import GpuArray
from urma.runtime.cuda.drivers import open_driver
from urma.runtime.cuda.network import Network, Variant
from urma.runtime.cuda.staging import Layout, Staging
from urma.runtime.fast_path.resize import NEAREST, Resizer, plan
from urma.runtime.frames import AnyFrame, size_of
from urma.runtime.info import INPUT, ModelInfo

Outputs = dict[str, NDArray[Any]]


def batches_of(info: ModelInfo) -> list[int]:
    """The batches that run. Each needs a CUDA graph of its own, so a dynamic one is rounded up."""
    powers = [2**n for n in range(info.batch.bit_length())] if info.dynamic_batch else []
    return sorted({*powers, info.batch})


class Lane:
    """`pixels` has each output's type, and its axes between N and H×W. Graphs are captured at `size`."""

    def __init__(
        self, device: int, variant: Variant, info: ModelInfo, pixels: Mapping[str, Layout], size: Size
    ) -> None:
        self._driver = driver = open_driver(device)
        self._info, self._pixels, self._batches = info, pixels, batches_of(info)
        self._inbound, self._outbound = Staging(driver), Staging(driver)
        self._network: Network | None = None
        try:
            with driver.current():
                stream = driver.create_stream()
                self._resize = Resizer(driver)
                self._addresses = {
                    name: driver.reserve(math.prod(shape) * dtype.itemsize)
                    for name, (shape, dtype) in self._layouts(info.batch, info.size_range[2]).items()
                }
                shapes = [info.input_shape(size, batch) for batch in self._batches]
                self._network = variant.open(driver, stream, shapes)
        except BaseException:
            self.close()
            raise

    def segment(self, frames: Sequence[AnyFrame], names: Sequence[str], size: Size) -> list[Outputs]:
        """Each frame's outputs at its own size, with one upload, one download and one wait for them all."""
        layouts = [self._output(name, size_of(frame)) for frame in frames for name in names]
        with self._queueing():
            laid_out = self._outbound.lay_out(layouts)
            places = (place for _, place in laid_out)
            self._enqueue(frames, size, [{name: next(places) for name in names} for _ in frames])
            self._outbound.download()
        arrays = (host.copy() for host, _ in laid_out)
        return [{name: next(arrays) for name in names} for _ in frames]

    def segment_into(self, frame: AnyFrame, targets: Mapping[str, GpuArray], size: Size) -> None:
        with self._queueing():
            self._enqueue([frame], size, [targets])

    def images(self, frames: int, size: Size) -> NDArray[Any]:
        """What the network was last given."""
        with self._queueing():
            return self._outbound.read(self._tensors(frames, size)[INPUT])[:frames]

    def spoil(self, frames: int, size: Size) -> None:
        """Overwrite the network's input and outputs, so that a step that does nothing shows."""
        with self._queueing():
            for tensor in self._tensors(frames, size).values():
                self._inbound.write(tensor.as_bytes(), np.array(255, np.uint8))

    def close(self) -> None:
        network, self._network = self._network, None
        with self._driver.current():
            try:
                if network:
                    with suppress(UnavailableError):  # the last wait may have been cut short
                        self._driver.synchronize()
                    network.close()
            finally:
                self._driver.release()

    @contextmanager
    def _queueing(self) -> Iterator[None]:
        with self._driver.current():
            try:
                yield
            finally:  # after a failure too, so that no queued copy meets the next frame
                self._driver.synchronize()

    def _enqueue(
        self, frames: Sequence[AnyFrame], size: Size, targets: Sequence[Mapping[str, GpuArray]]
    ) -> None:
        assert self._network is not None
        tensors = self._tensors(len(frames), size)
        ways_in = [plan(size_of(frame), size, self._info.resize) for frame in frames]
        ways_out = [plan(size, size_of(frame), NEAREST) for frame in frames]
        tables = [table for way in (*ways_in, *ways_out) for table in way.tables]
        sent = self._inbound.send([*frames, *tables])
        places = iter(sent[len(frames) :])
        for index, way in enumerate(ways_in):
            self._resize(sent[index], tensors[INPUT][index], way.axes, next(places), next(places))
        self._network.enqueue(tensors)
        for index, way in enumerate(ways_out):
            picks = next(places), next(places)
            for name, target in targets[index].items():
                for old, new in zip(tensors[name][index].planes(), target.planes(), strict=True):
                    self._resize(old, new, way.axes, *picks)

    def _tensors(self, frames: int, size: Size) -> dict[str, GpuArray]:
        """The start of each buffer. Rows past the frames hold earlier frames, and nobody reads theirs."""
        layouts = self._layouts(next(batch for batch in self._batches if batch >= frames), size)
        return {name: GpuArray.packed(self._addresses[name], *layout) for name, layout in layouts.items()}

    def _layouts(self, batch: int, size: Size) -> dict[str, Layout]:
        outputs = {name: self._output(name, size, batch) for name in self._pixels}
        return {INPUT: (self._info.input_shape(size, batch), np.dtype(np.uint8)), **outputs}

    def _output(self, name: str, size: Size, *batch: int) -> Layout:
        axes, dtype = self._pixels[name]
        return (*batch, *axes, size.height, size.width), dtype
