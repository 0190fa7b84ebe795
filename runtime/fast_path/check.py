"""The comparison that a lane must pass against the plain path before it gets any of the user's frames."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from urma.data.images import Frame, Size, resize_frame
from urma.errors import CheckError
from urma.runtime.fast_path.lane import Lane, Outputs, batches_of
from urma.runtime.frames import resized_output
from urma.runtime.info import LABELS, ModelInfo

# Another layout adds in another order, which turns near ties, and more of them in fewer digits.
LEAST_AGREEMENT = {"fp32": 0.999}
LEAST_OTHERWISE = 0.99
MOST_ERROR = 0.01  # of a probability, on average
WARM_UP = 2  # runs, after which every back end replays its graph


class Check:
    """Test frames that need resizing, one for each place in a batch, and what the plain path gives them."""

    def __init__(self, info: ModelInfo, size: Size, plain: Callable[[NDArray[np.uint8]], Outputs]) -> None:
        self._info, self._size = info, size
        self._frame_size = Size(size.width * 5 // 4 + 3, size.height * 9 // 8 + 1)
        frame = _patches(self._frame_size)
        self._frames = [np.roll(frame, 5 * place, 1) for place in range(info.batch)]
        self._other = 255 - frame
        self._images = np.stack([resize_frame(frame, size, info.resize) for frame in self._frames])
        self._expected = plain(self._images)
        self.pixels = {name: (output.shape[1:-2], output.dtype) for name, output in self._expected.items()}

    def __call__(self, lane: Lane) -> None:
        """Graphs are captured on one frame and judged on others, once all of them have been captured."""
        names, batches = list(self._expected), batches_of(self._info)
        for batch in batches[1:]:
            lane.segment([self._other] * batch, names, self._size)
        for batch in batches:
            for _ in range(WARM_UP):
                lane.segment([self._other] * batch, names, self._size)
            lane.spoil(batch, self._size)
            found = lane.segment(self._frames[:batch], names, self._size)
            if not np.array_equal(lane.images(batch, self._size), self._images[:batch]):
                raise CheckError("its resized frame differs from the plain path's")
            for place, outputs in enumerate(found):
                self._compare(outputs, place)

    def _compare(self, outputs: Outputs, place: int) -> None:
        for name, found in outputs.items():
            expected = resized_output(self._expected[name][place], self._frame_size)
            if name == LABELS:
                agreement = float((found == expected).mean())
                if agreement < LEAST_AGREEMENT.get(self._info.precision, LEAST_OTHERWISE):
                    raise CheckError(f"{1 - agreement:.2%} of its labels differ from the plain path's")
            elif not np.abs(found - expected).mean() <= MOST_ERROR:  # NaN fails too
                raise CheckError(f"its {name} output differs from the plain path's")


def _patches(size: Size) -> Frame:
    """Blended colours with a little noise, which most networks give several classes."""
    random = np.random.default_rng(0)
    colours = resize_frame(random.integers(0, 224, (6, 8, 3), np.uint8), size)
    return colours + random.integers(0, 32, colours.shape, np.uint8)
