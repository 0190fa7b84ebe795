"""What the guard fixes before training, to judge every checkpoint by."""

import numpy as np
import torch

from urma.adapt.data.frames import spread
from urma.adapt.engine.devices import Compute
from urma.adapt.guard.checks import Basis
from urma.adapt.guard.choice import Evidence
from urma.adapt.guard.held_out import count_unseen
from urma.adapt.guard.signs import SAMPLE, familiarity, shares, subsampled, without_ignored
from urma.adapt.methods.labeller import Labeller
from urma.adapt.methods.reference import Reference, kept_features
from urma.adapt.models.model import Model
from urma.adapt.settings import DINOV2, Settings
from urma.errors import UnavailableError
from urma.system.progress import log


def load_judge(
    settings: Settings, reference: Reference | None, compute: Compute, is_new: bool
) -> tuple[Settings, Reference | None]:
    """A method that needs no download must still run offline, so its new run then records no judge."""
    name = settings.guarding.judge
    if name in ("none", "reference", settings.labelling.reference):
        return settings, None if name == "none" else reference
    try:
        judge = Reference(name, compute, "--judge")
    except UnavailableError as error:
        if name != DINOV2 or not is_new:
            raise
        log.warning(f"The guard goes by stability alone, which tells less. {error}")
        return settings.changed({"judge": "none"}), None
    return settings.changed({"judge": judge.source}), judge


def gather_evidence(teacher: Model, labeller: Labeller, judge: Reference | None) -> tuple[Evidence, Basis]:
    frames, cache, classes = labeller.frames, labeller.active.cache, len(teacher.classes)
    cleaned = labeller.judged_labels(teacher)
    labels = subsampled(np.stack([without_ignored(each, frames) for each in cleaned.values()]))
    features = torch.stack([*kept_features(judge, frames, list(cleaned), cache).values()]) if judge else None
    sample = spread(range(len(frames)), SAMPLE)
    evidence = Evidence(
        cache.once("unseen", lambda: count_unseen(frames, labeller.training, labeller.held_out)),
        shares(labels, classes),
        cache.once("familiarity", lambda: familiarity(teacher, frames, sample, labeller.compute)),
    )
    return evidence, Basis(list(cleaned), classes, labels, features)
