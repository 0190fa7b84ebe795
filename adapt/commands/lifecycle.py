"""The life of every run: check, start or resume, work, finish."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch

from urma.adapt.commands.labels import uses_labels
from urma.adapt.commands.options import Options, check_unchanged, resuming, starting
from urma.adapt.commands.pipeline import run_pipeline
from urma.adapt.commands.plan import Plan
from urma.adapt.compute import distributed
from urma.adapt.compute.random_state import own_random_state
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.labelled import hand_on, keep_examples
from urma.adapt.models.checkpoints import write_weights
from urma.adapt.models.kept_modules import check_kept
from urma.adapt.models.model import Model, keep_model
from urma.adapt.state.active_run import ActiveRun, opening
from urma.adapt.state.cache import on_host
from urma.adapt.state.metrics_log import check_tensorboard
from urma.adapt.state.resume import check_inputs, finished, is_done, list_files, nothing_to_resume
from urma.data.folders import spread
from urma.data.images import write_frame
from urma.errors import UrmaError, UsageError
from urma.runs.folder import Run
from urma.runs.lineage import keep_first_source
from urma.system.files import sha256
from urma.system.prefetch import prefetch
from urma.system.progress import log

SAMPLE = 32  # frames that a run keeps for export's checks

# It reads and checks every input, and writes nothing, so that a refusal leaves no run behind.
Planner = Callable[[Options, torch.device, float], Plan]  # the last is when the command started


@own_random_state()
@torch.inference_mode(False)
@torch.enable_grad()
def execute(options: Options, plan_for: Planner, lacking: str | None) -> Run:
    """`lacking` is what to say if the options are too few to start a new run."""
    options.check()
    with opening(options.command, options.out, options.resume) as active:
        if resumed := active.run:
            check_unchanged(options, resumed)
            if not options.in_memory.names and is_done(resumed, options.inputs()):
                return finished(resumed)
        elif lacking:
            raise nothing_to_resume(options.out) if options.resume else UsageError(lacking)
        options = resuming(options, resumed) if resumed else starting(options)
        check_tensorboard(bool(options.tensorboard))
        plan = plan_for(options, active.use(options.device, options.threads), active.started)
        run = resumed or _create(plan, active)
        check_inputs(run, plan.hashes, plan.files)
        if run.record["finished"]:
            return finished(run)
        log.info(f"{plan.summary}, into {run.folder}")
        active.begin(run, plan.student.compute, plan.student.accumulate, bool(options.tensorboard))
        with _abandoning(active) if _modules(plan, run) else nullcontext():
            _keep_inputs(plan, run, active)
            distributed.from_leader(lambda: [check_kept(*each) for each in _modules(plan, run)])
        verdict = run_pipeline(plan, active, lambda: _check_preflight(plan, active, wait=False))
        _check_preflight(plan, active, wait=True)
        active.finish(verdict=verdict and verdict.record())
        return run


def _create(plan: Plan, active: ActiveRun) -> Run:
    options, student = plan.options, plan.student
    return active.create(
        plan.name,
        **{"settings": student.settings.flat(), **plan.record},
        **plan.places,
        size=str(plan.frames.size),
        **plan.frames.record(),
        seed=options.seed or 0,
        steps=plan.steps,
        compute=student.compute.describe(),
        hashes=dict(plan.hashes),
        accumulate=student.accumulate,
        tensorboard=bool(options.tensorboard),
        verdict=None,
        in_memory=[name for name in options.in_memory.names if name != "labels"],
    )


def _keep_inputs(plan: Plan, run: Run, active: ActiveRun) -> None:
    """Copy all that the run needs, so that it resumes with nothing but its frames."""
    active.record(**plan.places)
    list_files(active.cache, plan.files)
    digest = distributed.from_leader(lambda: _keep_files(plan, run))
    if run.product != "adapted":
        model = plan.student.model
        model.load_state_dict(active.cache.once("start", lambda: on_host(model)))
    if digest:  # it marks the copies as whole
        active.record(hashes=run.record["hashes"] | {"weights": digest})


def _keep_files(plan: Plan, run: Run) -> str | None:
    """The hash of the copy of the teacher's weights."""
    digest, teaching = run.record["hashes"].get("weights"), plan.teaching
    _keep_sample(plan.frames, run)
    if mask := plan.frames.mask:
        mask.write(run.ignore_mask)
    if run.product != "adapted" and not digest:
        keep_model(plan.student.model, run, run.product_weights)
    if not teaching:
        return None
    if teaching.labelled:
        keep_examples(teaching.labelled.examples, run.label_folder)
    elif plan.options.previous and not uses_labels(plan.student.settings):
        hand_on(plan.options.previous.label_folder, run.label_folder)
    home = run if run.product == "adapted" else Run(run.teacher_folder, {"size": str(teaching.frames.size)})
    if not digest:
        keep_first_source(run)
        keep_model(teaching.model.model, home)
    return _keep_weights(teaching.model.model, home, digest)


def _modules(plan: Plan, run: Run) -> list[tuple[Model, Path]]:
    """The models that came in memory, each with the run's model file for it."""
    models = [(plan.student.model, run.model_file)]
    if plan.teaching and run.product == "student":
        models.append((plan.teaching.model.model, Run(run.teacher_folder, {}).model_file))
    return [(model, file) for model, file in models if model.in_memory]


def _keep_weights(model: Model, home: Run, digest: str | None) -> str:
    if digest and home.source_weights.exists() and sha256(home.source_weights) == digest:
        return digest
    write_weights(home.source_weights, model.network.state_dict())
    return sha256(home.source_weights)


def _keep_sample(frames: FrameStore, run: Run) -> None:
    def keep(number: int) -> None:
        write_frame(run.sample_folder / f"{number:06}.png", frames.read(number))

    list(prefetch(keep, spread(frames.numbers, SAMPLE)))


def _check_preflight(plan: Plan, active: ActiveRun, wait: bool) -> None:
    """A check that runs beside the work refuses the run as one that came before it would have."""

    def result() -> None:
        if isinstance(check := plan.preflight, Future) and (wait or check.done()):
            check.result()

    with _abandoning(active):
        distributed.from_leader(result)


@contextmanager
def _abandoning(active: ActiveRun) -> Iterator[None]:
    try:
        yield
    except UrmaError:
        active.abandon()
        raise
