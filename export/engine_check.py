"""A rough check of an engine that was built from a bare ONNX file, with no frames and no torch."""

import importlib.util
from pathlib import Path

import numpy as np

from urma.data.images import resize_frame
from urma.errors import CheckError
from urma.runtime import Segmenter
from urma.runtime.backends.tensorrt.library import find_gpu

LIMIT = 80  # percent of the labels. A generated frame has many near ties, so this finds only a broken engine


def check_engine(engine: Path, source: Path) -> str:
    """Run it, compare it with its source on ONNX Runtime, and say how much of that was possible."""
    if find_gpu() is None:
        return "With no GPU here, it has not been run."
    with Segmenter(engine) as segment:
        blobs = np.random.default_rng(0).integers(0, 256, (6, 8, segment.pixels.channels), np.uint8)
        frame = resize_frame(blobs, segment.info.size)
        labels = segment(frame)
    if importlib.util.find_spec("onnxruntime") is None:
        return "It runs. With no ONNX Runtime here, its labels are unchecked."
    with Segmenter(source, backend="onnxruntime") as segment:
        equal = 100 * float(np.mean(segment(frame) == labels))
    if equal < LIMIT:
        raise CheckError(
            f"The engine gives the labels of {source} on only {equal:.1f}% of a generated frame, so it was "
            "not kept. Run the ONNX file, or build with another release of TensorRT."
        )
    return f"On a generated frame, {equal:.1f}% of its labels are the ONNX file's."
