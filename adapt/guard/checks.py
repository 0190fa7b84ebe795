"""Rating checkpoints on frames that are kept out of training, and keeping the best."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from urma.adapt.compute import distributed
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.labelled import Example
from urma.adapt.guard import signs
from urma.adapt.guard.choice import Check, Evidence, choose
from urma.adapt.guard.held_out import count_unseen, judged_frames
from urma.adapt.guard.separability import principal_components, separability
from urma.adapt.inference.agreement import class_iou, confusion
from urma.adapt.inference.predictor import Predictor
from urma.adapt.inference.reference import Features
from urma.adapt.models.model import Model, resized
from urma.adapt.state.cache import Cache
from urma.adapt.teachers import Teacher
from urma.data.datasets import Pair
from urma.data.folders import spread
from urma.data.images import Frame, Labels, Size
from urma.metrics import scores
from urma.system.prefetch import prefetch

_LEAST_SHARE = 2e-4  # of the teacher's pixels, for a class to count in agreement

Watcher = Callable[[int | None, Model], object]


class Basis(NamedTuple):
    """What every checkpoint is measured against. It is fixed before training."""

    numbers: list[int]  # the judged frames
    classes: int
    labels: Tensor  # N×h×w, the teacher's
    contrast: Tensor
    components: Tensor | None = None  # of DINOv2's features


def gather_evidence(
    model: Predictor,
    teacher: Teacher,
    frames: FrameStore,
    split: tuple[Sequence[int], Sequence[int]],
    judge: Features | None,
    cache: Cache,
) -> tuple[Evidence, Basis]:
    """`model` is the teacher's own network, and `split` the frames for training and those held out."""
    numbers, classes, send = judged_frames(*split), len(model.model.classes), frames.compute.send

    def label(batch: Sequence[int]) -> Tensor:
        probabilities = resized(teacher(batch, frames.pixels(batch)), frames.size[::-1])
        return signs.subsampled(frames.blanked(probabilities.max(1).indices.byte()))

    def familiarity() -> float:
        batches = map(frames.pixels, frames.batches(spread(frames.numbers, signs.SAMPLE)))
        return signs.familiarity(
            torch.cat([signs.observe(model, frames, each, False) for each in batches]), classes
        )

    found = (cache / "judged").each(frames.batches(numbers), label, "Labelling the held-out frames")
    labels = torch.cat([send(each) for _, each in found])
    contrast = torch.cat([signs.contrasts(frames.pixels(batch)) for batch in frames.batches(numbers)])
    components = principal_components(judge(numbers)) if judge else None
    evidence = Evidence(
        count_unseen(frames, *split), signs.shares(labels, classes), cache.once("familiarity", familiarity)
    )
    return evidence, Basis(numbers, classes, labels, contrast, components)


def measure(step: int | None, masks: Tensor, basis: Basis) -> Check:
    """A checkpoint's signs, from nothing but its masks, so that stored masks can be rated again."""
    labels, classes = masks[:, 0], basis.classes  # perhaps at another size than the basis has
    alike = F.interpolate(labels[:, None], basis.labels.shape[1:], mode="nearest-exact")[:, 0]
    to_teacher = confusion(basis.labels, alike, classes).cpu()
    fit = None if basis.components is None else separability(labels, basis.components, classes)
    return Check(
        step,
        agreement(to_teacher.sum(0)),
        signs.stability(masks, classes),
        signs.shares(labels, classes),
        separability=fit.miou if fit else None,
        consistency=fit.kappa if fit else None,
        edges=signs.edge_fit(labels, basis.contrast),
        to_teacher=to_teacher,
    )


def agreement(matrix: Tensor) -> float:
    """Mean IoU over the classes that the teacher's labels have, which are the same for every checkpoint."""
    return float(class_iou(matrix)[matrix.sum(1) >= _LEAST_SHARE * matrix.sum()].nan_to_num(0).mean())


@dataclass
class Guard:
    evidence: Evidence
    basis: Basis
    validation: Sequence[Pair] = ()
    held_out: Sequence[Sequence[Example]] = ()  # labelled frames, each with its copies
    watcher: Watcher | None = None
    checks: list[Check] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)

    def check(self, step: int | None, model: Predictor, frames: FrameStore, cache: Cache) -> Check:
        """Rate the model after `step` steps, on frames at its size. None stands for the source model."""
        title = "Rating the source model" if step is None else f"Rating step {step}"
        found = (cache / f"masks-{step}").each(
            frames.batches(self.basis.numbers),
            lambda batch: signs.observe(model, frames, frames.pixels(batch)),
            title,
        )
        check = measure(step, torch.cat([frames.compute.send(masks) for _, masks in found]), self.basis)
        validation = (
            cache.once(f"validation-{step}", lambda: self._validate(model, frames.size))
            if self.validation
            else None
        )
        self.checks.append(
            check := check._replace(validation=validation, to_labels=self.score(model, frames.size))
        )
        if choose(self.checks, self.evidence) is check:
            self.best = {key: value.clone() for key, value in model.model.state_dict().items()}
        if self.watcher and distributed.is_leader():
            self.watcher(step, model.model)
        return check

    def score(self, model: Predictor, size: Size) -> Tensor | None:
        """A confusion matrix for each held-out labelled frame."""
        pairs = [[(each.frame, each.labels) for each in copies] for copies in self.held_out]
        if not pairs:
            return None
        return distributed.from_leader(
            lambda: torch.tensor(np.array([_matrix(model, size, each) for each in pairs]))
        )

    def state(self) -> dict[str, Any]:
        return {"checks": [check._asdict() for check in self.checks], "best": self.best}

    def restore(self, state: dict[str, Any]) -> None:
        self.checks, self.best = [Check(**each) for each in state["checks"]], state["best"]

    def _validate(self, model: Predictor, size: Size) -> float | None:
        read = prefetch(lambda pair: pair.read(model.model.classes), self.validation)
        return scores.mean_iou(_matrix(model, size, ((frame, truth.labels) for frame, truth in read)))


def _matrix(model: Predictor, size: Size, pairs: Iterable[tuple[Frame, Labels]]) -> scores.Confusion:
    classes = len(model.model.classes)
    return np.sum(
        [scores.confusion(labels, model.segment(frame, size), classes) for frame, labels in pairs], 0
    )
