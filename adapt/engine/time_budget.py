"""Turning --minutes into steps, by timing each kind of work once before the run starts."""

import bisect
import timeit
from collections.abc import Callable

import numpy as np
import torch

from urma.adapt.data.frames import Frames
from urma.adapt.engine import distributed
from urma.adapt.engine.optimisation import Batch
from urma.adapt.guard.held_out import hold_out, judged_frames
from urma.adapt.guard.signs import SAMPLE, label
from urma.adapt.methods import batch_norm
from urma.adapt.methods.labelling import predict
from urma.adapt.methods.pseudo_labels import rank
from urma.adapt.methods.reference import FITTING_FRAMES, Reference
from urma.adapt.methods.soft_labels import probabilities
from urma.adapt.methods.student import Student
from urma.adapt.models.copying import copied
from urma.adapt.models.model import Model, trial_pixels
from urma.adapt.settings import MAX_STEPS
from urma.data.images import Size
from urma.errors import UsageError
from urma.system.progress import log


def steps_in(
    seconds: float, student: Student, frames: Frames, crop: Size, reference: Reference | None
) -> int:
    """The most steps that should fit, beside labelling and the guard's checks."""
    settings, compute, trial = student.settings, student.compute, copied(student)
    step = _step_seconds(trial, crop)
    look = _seconds(
        lambda: [rank(values) for _, values in predict(trial.model, frames, [0], compute, settings.labelling)]
    )
    consult = _seconds(lambda: reference.features(frames.read(0))) if reference else 0
    split = hold_out(len(frames))
    training, held = len(split[0]), len(judged_frames(*split))

    def cost(steps: int) -> float:
        used = settings.frames_for(steps, training)
        watching = held * (settings.guarding.checks + 3) + SAMPLE
        statistics = batch_norm.frames_read(used, settings.labelling.batch_norm == "choose")
        labelling = used * settings.length.rounds if settings.loss.label_weight else 0
        fitting = min(used, FITTING_FRAMES) / 2 if reference else 0
        shared = (watching + labelling + fitting) * look + (used + held) * consult
        return steps * step + statistics * look + shared / distributed.size()

    steps = distributed.from_leader(lambda: bisect.bisect_right(range(MAX_STEPS + 1), seconds, key=cost) - 1)
    if steps < 1:
        log.warning(f"Labelling alone takes about {cost(0) / 60:.1f} minutes, so --minutes leaves no steps.")
    return max(0, steps)


def student_steps_in(
    seconds: float,
    student: Student,
    frames: Frames,
    crop: Size,
    teacher: Model,
    teacher_frames: Frames,
    reference: Reference | None,
) -> int:
    """The most steps of distillation that should fit beside labelling. With none to spare it refuses."""
    settings, compute, split = student.settings, student.compute, hold_out(len(frames))
    training, held = len(split[0]), len(judged_frames(*split))
    step = _step_seconds(copied(student), crop) + settings.crops.batch * _seconds(lambda: frames.read(0))
    check = _seconds(lambda: label(student.model, [frames.read(0)], compute))
    look = _seconds(
        lambda: [rank(values) for _, values in probabilities(teacher, teacher_frames, compute, [0])]
    )
    if reference:  # which also asks the teacher about each frame's mirror image
        look = 2 * look + _seconds(lambda: reference.features(teacher_frames.read(0)))

    def cost(steps: int) -> float:
        labelling = (settings.frames_for(steps, training) + held) * look
        return (
            steps * step
            + (labelling + held * (2 * settings.guarding.checks + 1) * check) / distributed.size()
        )

    steps = distributed.from_leader(lambda: bisect.bisect_right(range(MAX_STEPS + 1), seconds, key=cost) - 1)
    if steps < 1:
        raise UsageError(
            f"Labelling alone takes about {cost(0) / 60:.1f} minutes, which leaves the student no steps. "
            "Give more --minutes."
        )
    return steps


def _step_seconds(trial: Student, crop: Size) -> float:
    pixels = trial.compute.put(trial_pixels(crop, len(distributed.share(range(trial.settings.crops.batch)))))
    batch = Batch(pixels, torch.zeros_like(pixels[:, 0], dtype=torch.long))
    return _seconds(lambda: trial.step(batch, 0)["loss"].item())


def _seconds(work: Callable[[], object]) -> float:
    """The first call warms up."""
    return float(np.median(timeit.repeat(work, number=1, repeat=4)[1:]))
