"""Several lanes that have passed their check, shared between threads. On any failure they give way."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from urma.data.images import Size
from urma.errors import UrmaError, first_line
from urma.runtime.backends.runner import gpu_index
from urma.runtime.backends.selection import Choice
from urma.runtime.cuda.arrays import GpuArray
from urma.runtime.cuda.gate import using_gpu
from urma.runtime.cuda.network import Variant
from urma.runtime.fast_path import resize
from urma.runtime.fast_path.check import Check
from urma.runtime.fast_path.lane import Lane, Outputs
from urma.runtime.frames import AnyFrame, size_of
from urma.runtime.info import LABELS, ModelInfo
from urma.system.progress import log

T = TypeVar("T")
LANES = 3  # batches in flight: one lane's copies overlap another's network


class FastPath:
    """Until `open` succeeds, and after a failure or `close`, it takes no frames."""

    def __init__(self, choice: Choice, info: ModelInfo) -> None:
        self.variant: Variant | None = None
        self._choice, self._info, self._device = choice, info, gpu_index(choice.device)
        self._lanes: list[Lane] = []
        self._busy: set[Lane] = set()
        self._changed = threading.Condition()

    def open(
        self, variants: Sequence[Variant], size: Size, plain: Callable[[NDArray[np.uint8]], Outputs]
    ) -> None:
        """Take the first variant that agrees with `plain` at this working size."""
        try:
            check = Check(self._info, size, plain)
        except Exception as error:
            return log.warning(
                f"{self._choice} runs on the plain path. A test frame failed: {_cause(error)}."
            )
        faults = []
        for variant in variants:
            try:
                self._add_lane(variant, check, size)
            except Exception as error:
                faults.append(f"with {variant}: {_cause(error)}")
                log.debug(f"No fast path {faults[-1]}")
                continue
            self.variant = variant
            self._add_more_lanes(variant, check, size)
            break
        if faults:
            taken = f"with {self.variant}" if self.variant else "on the plain path"
            log.warning(f"{self._choice} runs {taken}, which is slower. The fast path failed {faults[0]}.")
        else:
            log.debug(f"{self._choice} runs with {self.variant}, on {len(self._lanes)} CUDA streams.")

    def segment(self, frames: Sequence[AnyFrame], names: Sequence[str], size: Size) -> list[Outputs] | None:
        """None where the plain path must do it."""
        return self._on_a_lane(frames, lambda lane: lane.segment(frames, names, size))

    def segment_into(self, frame: AnyFrame, labels: GpuArray, size: Size) -> bool:
        """False where the plain path must do it."""

        def work(lane: Lane) -> bool:
            lane.segment_into(frame, {LABELS: labels}, size)
            return True

        return bool(self._on_a_lane([frame, labels], work))

    def close(self) -> None:
        """Wait for the frames in flight, and free the lanes. A GPU that has failed may refuse even that."""
        with self._changed:
            self.variant = None
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._busy)
            while self._lanes:
                with suppress(UrmaError):
                    self._lanes.pop().close()

    def _add_lane(self, variant: Variant, check: Check, size: Size) -> None:
        lane = Lane(self._device, variant, self._info, check.pixels, size)
        try:
            check(lane)
        except BaseException:
            with suppress(UrmaError):
                lane.close()
            raise
        self._lanes.append(lane)

    def _add_more_lanes(self, variant: Variant, check: Check, size: Size) -> None:
        try:
            while len(self._lanes) < LANES:
                self._add_lane(variant, check, size)
        except Exception as error:
            log.warning(
                f"{self._choice} runs on {len(self._lanes)} of {LANES} CUDA streams: {_cause(error)}."
            )

    def _on_a_lane(self, arrays: Sequence[AnyFrame], work: Callable[[Lane], T]) -> T | None:
        if not (self.variant and all(map(self._takes, arrays))):
            return None
        with using_gpu():
            lane = None
            try:
                with self._changed:
                    self._changed.wait_for(lambda: not self.variant or len(self._busy) < len(self._lanes))
                    if not self.variant:
                        return None
                    self._busy.add(lane := next(one for one in self._lanes if one not in self._busy))
                return work(lane)
            except Exception as error:
                cause = _cause(error)
            finally:
                with self._changed:
                    self._busy -= {lane}
                    self._changed.notify_all()
            log.warning(f"{self._choice} runs on the plain path from now on. The fast path failed: {cause}.")
            self.close()
        return None

    def _takes(self, array: AnyFrame) -> bool:
        here = not isinstance(array, GpuArray) or array.device == self._device
        return here and resize.takes(size_of(array))


def _cause(error: Exception) -> str:
    return str(error).rstrip(".") if isinstance(error, UrmaError) else first_line(error)
