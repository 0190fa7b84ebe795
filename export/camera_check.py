"""Holding a graph that resizes for a camera against Segmenter's resizes around the same network."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from urma.data.images import Labels, Size
from urma.errors import CheckError
from urma.export.verification import Sample, place_of
from urma.runtime import Segmenter
from urma.system import hardware

LIMIT = 99.5  # the least share of equal labels, in percent
FRAMES = 4
GRAIN = 16  # levels. A run keeps its frames at the network's size, with no detail that could alias


def camera_labels(path: Path, sample: Sample, camera: Size) -> list[Labels]:
    """What a file makes of a few of the sample's frames, brought to the camera's size."""
    few = replace(sample, paths=sample.paths[:: max(1, len(sample.paths) // FRAMES)][:FRAMES], size=camera)
    rng = np.random.default_rng(0)
    frames = (
        (frame + rng.integers(-GRAIN, GRAIN + 1, frame.shape, np.int16)).clip(0, 255).astype(np.uint8)
        for frame in few.frames(f"Checking {path.name} at {camera}")
    )
    backend, device = place_of(path)
    with Segmenter(path, backend=backend, device=device, threads=hardware.cores()) as segmenter:
        return [prediction.labels for prediction in segmenter.predict(frames)]


def verify_camera(path: Path, sample: Sample, camera: Size, expected: Sequence[Labels]) -> float:
    """The percentage of equal labels. `expected` are the file's before it had the resizes."""
    pairs = zip(camera_labels(path, sample, camera), expected, strict=True)
    pixels = 100 * float(np.mean([np.mean(given == wanted) for given, wanted in pairs]))
    if pixels < LIMIT:
        raise CheckError(
            f"With the resizes for {camera} inside it, {path.name} gives Segmenter's label on {pixels:.2f}% "
            f"of pixels, where the limit is {LIMIT:g}%. Nothing was written. Export it without --camera."
        )
    return pixels
