"""Adaptation runs that are scored against true labels, kept in a results file that can be continued."""

import hashlib
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout

from urma.adapt import adapt
from urma.adapt.compute.devices import Compute
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.checkpoints import weights_hash
from urma.adapt.models.model import Model, load_model
from urma.data.datasets import City
from urma.data.images import Size
from urma.errors import CheckError
from urma.metrics.scores import Confusion, class_iou, confusion, mean_iou
from urma.system import hardware
from urma.system.files import check_format, read_json, write_json
from urma.system.scratch import scratch_folder

FORMAT = 1

Result = dict[str, Any]


@dataclass(frozen=True)
class Target:
    """Frames to adapt to, and the city whose test split scores the outcome."""

    name: str
    images: Path
    scored_on: City
    size: Size
    _known: dict[str, Confusion] = field(default_factory=dict, init=False, repr=False, compare=False)

    def adapt(self, model: Path, **options: Any) -> tuple[Model, dict[str, Any]]:
        """The adapted model and its run's record. The run's folder is not kept."""
        with scratch_folder() as folder:
            run = adapt(model, images=self.images, size=self.size, out=folder, **options)
            return load_model(run).to(run.record["compute"]["device"]), run.record

    def score(self, model: Model) -> Result:
        """In fp32, at each label's own size, as urma bench scores. Weights seen before are not run again."""
        if (key := weights_hash(model.state_dict())) not in self._known:
            self._known[key] = self._confusion(model)
        matrix = self._known[key]
        return {
            "miou": mean_iou(matrix),
            "iou": dict(zip(model.classes.names, class_iou(matrix), strict=True)),
        }

    def _confusion(self, model: Model) -> Confusion:
        matrix = np.zeros((len(model.classes),) * 2, np.int64)
        predictor = Predictor(model, Compute(model.device))
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            for pair in self.scored_on.labelled("test").pairs:
                frame, truth = pair.read(model.classes)
                matrix += confusion(truth.labels, predictor.segment(frame, self.size), len(model.classes))
        return matrix


def read_results(path: Path) -> dict[str, Result]:
    if not path.exists():
        return {}
    content = read_json(path, "results file")
    check_format(content.get("format"), FORMAT, path)
    return content["trials"]


def update_results(path: Path, change: Callable[[dict[str, Result]], dict[str, Result]]) -> None:
    with _lock(path, "results"):
        trials = change(read_results(path))
        write_json(path, {"format": FORMAT, "versions": hardware.versions(), "trials": trials})


def run_once(path: Path, key: str, about: Result, run: Callable[[], Result]) -> Result | None:
    """Add `about` and what `run` gives to the file. None if it has the key, or another process is at it."""
    try:
        claim = _lock(path, key).acquire(blocking=False)
    except Timeout:
        return None
    with claim:
        if key in read_results(path):
            return None
        try:
            outcome = json.loads(json.dumps(run()), parse_float=lambda text: float(f"{float(text):.5g}"))
        except CheckError as error:
            outcome = {"failed": str(error)}
        update_results(path, lambda results: results | {key: about | outcome})
    return about | outcome


def _lock(path: Path, name: str) -> FileLock:
    place = hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]
    return FileLock(Path(tempfile.gettempdir(), f"urma-{place}-{name}.lock"))
