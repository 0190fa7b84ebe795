"""Adaptation runs with a true score for each checkpoint that the guard rated.

Each leaves a record of all that the guard saw, on which `replay` tries a changed guard in seconds.
"""

import re
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_map_only

from scripts.evidence.sharing import sharing
from scripts.evidence.targets import NETWORKS, Target, TargetFiles, mean_of
from urma.adapt import adapt, distil, pick
from urma.adapt.guard import checks
from urma.adapt.guard.choice import Check
from urma.adapt.models.model import Model, load_model
from urma.adapt.models.model_file import read_model_file
from urma.adapt.settings import DEFAULT_METHOD, Settings, settings_for
from urma.adapt.state.cache import write_saved
from urma.benchmarks.studies.trials import Result, read_results, run_once
from urma.runs.folder import Run
from urma.system.files import write_bytes

SIGNS = "agreement", "stability", "separability", "consistency", "edges"


@dataclass(frozen=True)
class Trial:
    network: str
    target: Target
    name: str = DEFAULT_METHOD
    method: str = DEFAULT_METHOD
    steps: int | None = None
    changes: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    preset: str = "fast"
    after: "Trial | None" = None  # whose adapted model is this one's source
    student: str | None = None  # distil that model into this, and do not adapt it
    labels: int = 0  # how many picked frames that run goes on with, labelled

    @property
    def key(self) -> str:
        return re.sub(r"\W+", "-", f"{self.network} {self.target} {self.name} {self.seed}").lower()

    @property
    def options(self) -> dict[str, Any]:
        preset = self.preset if self.method == DEFAULT_METHOD else None
        return {"preset": preset, "seed": self.seed, "steps": self.steps, **self.changes}

    @property
    def settings(self) -> dict[str, Any]:
        """Those that steer training and differ from the paper's. A result with others is stale."""
        settings, paper = settings_for(self.method, self.preset, **self.changes), Settings().flat()
        passed = {"reference", *vars(settings.guarding)}
        return {
            key: value for key, value in settings.flat().items() if value != paper[key] and key not in passed
        }


def record_path(work: Path, key: str) -> Path:
    return work / "records" / f"{key}.pt"


def run_trials(trials: Iterable[Trial], home: Path, work: Path, path: Path) -> Iterator[tuple[Trial, Result]]:
    """Run each trial that the file lacks. Several processes on one file share the work."""

    @cache
    def files(network: str, target: Target) -> TargetFiles:
        classes = read_model_file(home / "models" / NETWORKS[network]).load_classes()
        return TargetFiles(target, home / "data", work, classes)

    for trial in trials:
        source = work / "runs" / trial.after.key if trial.after else home / "models" / NETWORKS[trial.network]
        if trial.after and trial.after.key not in read_results(path):
            continue
        about = {"network": trial.network, "target": str(trial.target), "name": trial.name}
        about |= {"method": trial.method, "seed": trial.seed, "settings": trial.settings}  # type: ignore[dict-item]
        run = _distil if trial.student else _label if trial.labels else _adapt
        with sharing(work):
            result = run_once(
                path, trial.key, about, partial(run, trial, source, files(trial.network, trial.target))
            )
        if result:
            yield trial, result


def _adapt(trial: Trial, source: Path, files: TargetFiles) -> Result:
    seen: dict[str, Any] = {"masks": {}}
    scores, signs, scoring, measure, start = [], [], [], checks.measure, time.process_time()

    def recording(step: int | None, masks: torch.Tensor, basis: checks.Basis) -> Check:
        seen["masks"][step] = masks.cpu()
        seen["basis"] = tree_map_only(torch.Tensor, torch.Tensor.cpu, basis._asdict())
        signs.append(rounded_signs(check := measure(step, masks, basis)))
        return check

    def watch(step: int | None, model: Model) -> None:
        began, iou = time.process_time(), files.score(model)
        scoring.append(time.process_time() - began)
        scores.append({"step": step, "miou": mean_of(iou), "iou": iou})

    out = _cleared(files.work / "runs" / trial.key)
    with mock.patch.object(checks, "measure", recording):
        record = adapt(
            source, images=files.images, size=trial.target.working_size, method=trial.method,
            out=out, watcher=watch, **trial.options,
        ).record  # fmt: skip
    evidence = record["verdict"]["evidence"]
    write_saved(record_path(files.work, trial.key), seen | {"evidence": evidence})
    return {
        "steps": record["steps"],
        "frames": record["frames"],
        "scored": len(files.test),
        "compute": record["compute"],
        "processor_minutes": (time.process_time() - start - sum(scoring)) / 60,
        "bn_amount": record.get("bn_amount"),
        "held_out": evidence["frames"],
        "familiarity": evidence["familiarity"],
        "checkpoints": [score | sign for score, sign in zip(scores, signs, strict=True)],
    }


def _distil(trial: Trial, source: Path, files: TargetFiles) -> Result:
    out = _cleared(files.work / "runs" / trial.key)
    return _scored(distil(source, student=trial.student, **trial.options, out=out), files)


def _label(trial: Trial, source: Path, files: TargetFiles) -> Result:
    """Only the answers for the frames that `pick` chose are within the run's reach."""
    folder = _cleared(files.work / "picks" / trial.key)
    pick(source, count=trial.labels, out=folder / "picked")
    for frame in (folder / "picked/images").iterdir():
        write_bytes(folder / "images" / frame.name, frame.read_bytes())
        write_bytes(folder / "labels" / f"{frame.stem}.png", files.answer(frame.stem).read_bytes())
    shutil.rmtree(folder / "picked")
    run = adapt(source, labels=folder, **trial.options, out=_cleared(files.work / "runs" / trial.key))
    return _scored(run, files) | {"measured": run.record["verdict"].get("measured")}


def _scored(run: Run, files: TargetFiles) -> Result:
    iou = files.score(load_model(run).to(run.record["compute"]["device"]))
    about = {name: run.record[name] for name in ("steps", "compute", "seconds")}
    return about | {"outcome": run.record["verdict"]["outcome"], "miou": mean_of(iou), "iou": iou}


def _cleared(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def rounded_signs(check: Check) -> dict[str, float]:
    signs = {name: getattr(check, name) for name in SIGNS}
    return {name: round(value, 3) for name, value in signs.items() if value is not None}
