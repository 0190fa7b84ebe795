"""Run, where only urma[cpu] is installed, the model that urma demo exported in the current folder."""

import importlib.util
from pathlib import Path

import numpy as np

from urma.data.images import read_frame
from urma.runs.folder import open_run
from urma.runtime import Segmenter

assert importlib.util.find_spec("torch") is None, "torch is installed, so this shows nothing"

model = next(Path("runs").rglob("model.onnx"))
frame = read_frame(open_run(model.parent.parent).sample()[0])
with Segmenter(model) as segment:
    labels = segment(frame)
found = np.unique(labels)
assert labels.shape == frame.shape[:2], labels.shape
assert len(found) >= 3, f"a street has more classes than {found}"
print(f"{model} found {len(found)} classes in a frame, with no torch installed")
