"""Hold the demo that ran in the current folder to what the manual says of it."""

import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from urma.adapt import adapt
from urma.adapt.models.model import load_model
from urma.benchmarks.demo.streets import CLASSES, SOURCE, TARGET
from urma.benchmarks.demo.walkthrough import DATA, PICTURE
from urma.benchmarks.measure import confusions
from urma.data.datasets import find_city
from urma.metrics.scores import mean_iou
from urma.runs.folder import Run

MARGIN = 4  # of mIoU


def miou_of(run: Run) -> float:
    segment = partial(load_model(run).segment, size=run.size)
    pairs = find_city(DATA, TARGET.name).labelled("test").pairs
    return mean_iou(sum(matrices[0] for matrices in confusions([segment], pairs, CLASSES)))


(source,) = Path("runs").glob(f"{SOURCE.name}*")
untrained = partial(adapt, source, data=DATA, city=TARGET.name, reference="none", guard=False)
with TemporaryDirectory() as scratch:
    runs = untrained(method="bn", out=Path(scratch, "all")), untrained(steps=0, out=Path(scratch, "chosen"))
    batch_norm = max(map(miou_of, runs))

(report,) = Path("runs").glob("*/bench/*/report.json")
rows = json.loads(report.read_text())["rows"]
miou = {(row["model"], row["backend"], row["precision"]): row["miou"] for row in rows}
before, after = miou["source", "torch", "fp32"], miou["adapted", "onnxruntime", "fp16"]
print(f"mIoU: source {before:.1f}, BatchNorm alone {batch_norm:.1f}, the demo's fp16 export {after:.1f}")
assert after >= max(before, batch_norm) + MARGIN, f"training added less than {MARGIN} mIoU"
verdict = json.loads((report.parents[2] / "run.json").read_text())["verdict"]
assert verdict["outcome"] == "better", f"the guard missed the gain: {verdict['text']}"
assert PICTURE.is_file(), "the demo drew no picture"
