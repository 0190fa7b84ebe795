"""The default method from start to end. The other methods are this with parts set to off.

A resumed run takes the same way. What is cached is read and not computed, and the steps go on from the
saved state.
"""

from collections.abc import Sequence
from typing import Any

from urma.adapt.engine import distributed
from urma.adapt.engine.trainer import Trainer
from urma.adapt.guard.checks import Guard, Watcher
from urma.adapt.guard.evidence import gather_evidence
from urma.adapt.guard.verdict import verdict_on
from urma.adapt.methods.reference import Reference
from urma.adapt.models.checkpoints import write_weights
from urma.data.datasets import Pair


def self_train(
    trainer: Trainer,
    reference: Reference | None,
    judge: Reference | None,
    validation: Sequence[Pair],
    watcher: Watcher | None,
) -> dict[str, Any]:
    """Adapt the student, which starts as the source model. Write its weights, and give the verdict."""
    student, frames, active = trainer.student, trainer.frames, trainer.active
    model, settings, compute = student.model, student.settings.labelling, student.compute
    labeller = trainer.labeller(frames, reference)

    # 1. Move BatchNorm's statistics towards the target's, and teach the reference that model's classes.
    moved, amount = labeller.move_statistics(model, judge)
    labeller.fit_reference(moved)

    # 2. Fix what the guard judges by, and rate the source model.
    evidence, basis = gather_evidence(moved, labeller, judge)
    guard = Guard(frames, evidence, basis, validation, compute, active.cache, watcher)
    guard.check(None, model)

    # 3. Start from the moved statistics, unless the steps are to train them.
    if settings.batch_norm != "train":
        active.record(bn_amount=amount)
        model.load_state_dict(moved.state_dict())
        signs = guard.check(0, model).signs()
        if active.checkpointer.saved_step is None:
            active.metrics.step(0, signs)

    # 4. In each round the student's moving average labels the frames, and the student learns from crops of
    # them, with its auxiliary decoders. The guard rates the average as it goes, and keeps the best.
    kept = trainer.fit(labeller.pseudo_labels, guard)

    weights = active.checkpointer.run.adapted_weights
    distributed.from_leader(lambda: write_weights(weights, student.noisy.weights()))
    doubt = active.checkpointer.run.record.get("preprocessing_doubt")
    return verdict_on(guard.checks, evidence, kept, model.classes.names, doubt)
