"""Hold the compiled C++ example, which is the argument, to Segmenter's labels on the self-test's models."""

import subprocess
import sys

import numpy as np
from PIL import Image

from urma.benchmarks.self_test.reference import FILES, reference
from urma.data.images import resize_frame
from urma.runtime import Segmenter

for name in ("model.onnx", "camera.fp16.onnx", "dynamic.fp16.onnx"):
    with Segmenter(FILES / name, backend="onnxruntime", device="cpu") as segment:
        frame = resize_frame(reference()[0][0], segment.info.size)
        wanted = segment(frame)
    Image.fromarray(frame).save("frame.ppm")
    subprocess.run([sys.argv[1], FILES / name, "frame.ppm", "labels.pgm"], check=True)
    equal = 100 * np.mean(np.asarray(Image.open("labels.pgm")) == wanted)
    assert len(np.unique(wanted)) > 2 and equal > 99.5, f"{name}: {equal:.2f}% of the labels are Segmenter's"
    print(f"{name}: {equal:.2f}% of the labels are Segmenter's")
