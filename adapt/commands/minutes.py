"""Turning --minutes into steps, by timing each kind of work once before the run starts."""

import bisect
import statistics
import timeit
from collections.abc import Callable

import torch

from urma.adapt.commands.plan import Teaching
from urma.adapt.compute import distributed
from urma.adapt.compute.graphs import replayed, slow_steps
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.sampler import Sample, Sampler
from urma.adapt.guard.batch_norm import AMOUNTS
from urma.adapt.guard.held_out import hold_out, judged_frames
from urma.adapt.guard.signs import SAMPLE
from urma.adapt.inference import batch_norm
from urma.adapt.inference.predictor import Predictor
from urma.adapt.settings import MAX_STEPS, TUNING
from urma.adapt.teachers.labelling import no_labels
from urma.adapt.teachers.probe import FITTING_FRAMES
from urma.adapt.training.ema import ModelEma
from urma.adapt.training.fit import training_step
from urma.adapt.training.student import Student
from urma.data.images import Size
from urma.system.progress import log


def steps_in(seconds: float, student: Student, frames: FrameStore, crop: Size, teaching: Teaching) -> int:
    """The most steps that should fit, beside labelling and the guard's checks."""
    settings, reference = student.settings, teaching.reference or teaching.judge
    step, teach = (
        step_seconds(student, frames, crop),
        _frame_seconds(teaching.model.probabilities, teaching.frames),
    )
    check = _frame_seconds(Predictor(student.model, student.compute).labels, frames)
    features = _frame_seconds(reference.features, teaching.frames) if reference else 0
    training, held_out = hold_out(frames.numbers)
    judged, labelling = len(judged_frames(training, held_out)), settings.labelling
    # A step of fine-tuning is a forward pass and a backward one, which takes twice as long.
    tuning = 3 * labelling.tune_steps * TUNING.cropping.batch * TUNING.cropping.crop * features

    def cost(steps: int) -> float:
        used = settings.frames_for(steps, len(training))
        labelled = used * settings.length.rounds * bool(settings.loss.label_weight) + judged
        moving = min(used, batch_norm.FRAMES) + (labelling.batch_norm == "choose") * len(AMOUNTS) * min(
            used, SAMPLE
        )
        passes = labelled + min(used, FITTING_FRAMES) if teaching.reference else 2 * labelled
        shared = (passes + 4 * judged) * teach + 2 * judged * settings.guarding.checks * check
        shared += (labelled if teaching.reference else judged) * features
        return steps * step + tuning + (moving + 4 * min(used, SAMPLE)) * teach + shared / distributed.size()

    steps = distributed.from_leader(lambda: bisect.bisect_right(range(MAX_STEPS + 1), seconds, key=cost) - 1)
    if steps < 1:
        log.warning(f"Labelling alone takes about {cost(0) / 60:.1f} minutes, so --minutes leaves no steps.")
    return max(0, steps)


def step_seconds(student: Student, frames: FrameStore, crop: Size) -> float:
    """Of a copy's step, on one frame with no labels."""
    settings, compute, [number, *_] = student.settings, student.compute, frames.numbers
    trial = Student(student.model.clone(), settings, compute, student.accumulate)
    sampler = Sampler([Sample(frames, no_labels(frames, [number]), number)], crop, settings.cropping, 0)
    [crops], rate = sampler.batches(range(1), compute), torch.zeros((), device=compute.device)
    step = replayed(
        training_step(trial, ModelEma(trial.model, settings.averaging, 1, 1), crop, frames), compute
    )
    return _seconds(lambda: step(rate, *crops), slow_steps(step))


def _frame_seconds(work: Callable[[torch.Tensor], torch.Tensor], frames: FrameStore) -> float:
    batch = frames.batches(frames.numbers)[0]
    return _seconds(lambda: work(frames.pixels(batch))) / len(batch)


def _seconds(work: Callable[[], torch.Tensor], warm_up: int = 1) -> float:
    """Reading a value waits for the device."""
    return statistics.median(
        timeit.repeat(lambda: work().flatten()[0].item(), number=1, repeat=warm_up + 3)[warm_up:]
    )
