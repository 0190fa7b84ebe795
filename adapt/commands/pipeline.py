"""From a plan to weights and a verdict. Every command that trains takes this way, and so does a resumed run.

frames ─▶ teacher ─▶ targets ─▶ fit(student) ─▶ checkpoints ─▶ guard ─▶ verdict
"""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from urma.adapt.commands.plan import Plan, Teaching
from urma.adapt.commands.rounds import Rounds
from urma.adapt.compute import distributed
from urma.adapt.guard.checks import Guard, gather_evidence
from urma.adapt.guard.verdict import Case, Labels, Verdict, decide
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.checkpoints import write_weights
from urma.adapt.models.model import load_model
from urma.adapt.state.active_run import ActiveRun
from urma.adapt.state.signals import DivergedError
from urma.adapt.training.fit import Round, Training, fit
from urma.runs.folder import Run
from urma.system.progress import log


def run_pipeline(plan: Plan, active: ActiveRun, poll: Callable[[], object]) -> Verdict | None:
    """`poll` is called now and then, and may end the run by raising."""

    def log_step(step: int, metrics: dict[str, object]) -> None:
        active.metrics.step(step, metrics)
        poll()

    student, run = plan.student, active.checkpointer.run
    given = [Round(plan.steps, lambda *_: plan.samples)]
    training = Training(student, plan.frames, plan.crop, given, plan.options.seed or 0, plan.title, log_step)
    if plan.teaching:
        verdict, weights = _taught(plan, plan.teaching, training, active, poll)
    else:
        verdict, weights = None, fit(training, active.checkpointer).state_dict()
    student.model.load_state_dict(weights)
    product = student.noisy.weights() if run.product == "adapted" else student.model.network.state_dict()
    distributed.from_leader(lambda: write_weights(run.product_weights, product))
    return verdict


def _taught(
    plan: Plan, teaching: Teaching, training: Training, active: ActiveRun, poll: Callable[[], object]
) -> tuple[Verdict, dict[str, Tensor]]:
    student, settings, source = plan.student, plan.student.settings, teaching.model
    rounds, checks = Rounds(plan, teaching, active), settings.guarding.checks

    # 1. Move BatchNorm's statistics towards the frames', and make the first teacher of that model.
    moved, amount = rounds.move_statistics()
    poll()
    teacher = rounds.first_teacher(moved)

    # 2. Fix what the guard judges by, and rate the source model.
    split = rounds.training, rounds.held_out
    evidence, basis = gather_evidence(moved, teacher, teaching.frames, split, rounds.judge, active.cache)
    held_out = teaching.labelled.held_out_copies() if teaching.labelled else []
    guard = Guard(evidence, basis, teaching.validation, held_out, plan.options.watcher)
    guard.check(None, source, teaching.frames, active.cache)
    poll()

    # 3. An adapted model starts from the moved statistics, unless the steps are to train them.
    if amount and settings.labelling.batch_norm != "train":
        student.model.load_state_dict(moved.model.state_dict())
        signs = guard.check(0, moved, teaching.frames, active.cache).signs()
        if not active.checkpointer.step:
            active.metrics.step(signs.pop("step"), signs)

    # 4. In each round a teacher labels the frames, and the student learns from crops of them.
    checked = {-(-plan.steps * count // checks) for count in range(1, checks + 1)} | {rounds.rated_step}
    training = replace(training, rounds=rounds.all(teacher), guard=guard, checked=checked - {0})
    try:
        last = fit(training, active.checkpointer).state_dict()
    except DivergedError as error:
        if not settings.guarding.guard:
            raise
        log.warning(f"{error} The guard chooses among the checkpoints so far.")
        active.record(diverged=True)
        for values in student.noisy.auxiliary.state_dict().values():  # no checkpoint holds these
            values.nan_to_num_(0, 0, 0)
        last = None

    # 5. The guard says which checkpoint the run keeps.
    verdict = decide(
        _case(plan, teaching, guard, active.checkpointer.run, rounds.rated_step, last is not None)
    )
    if verdict.step is None:
        return verdict, source.model.state_dict()
    return verdict, last if last and verdict.step == guard.checks[-1].step else guard.best


def _case(plan: Plan, teaching: Teaching, guard: Guard, run: Run, rated_step: int, has_ended: bool) -> Case:
    model, labels = plan.student.model, None
    if labelled := teaching.labelled:
        labels = Labels(len(labelled.names), labelled.held_out, rated_step, has_ended)
        if labelled.held_out and (first := Run(run.original_folder, {})).source_weights.is_file():
            original = Predictor(
                plan.student.compute.place(load_model(first.model_file)), plan.student.compute
            )
            labels = labels._replace(
                original=guard.score(original, original.model.size or teaching.frames.size)
            )
    imitates = plan.options.command == "distil"
    replaces = run.product == "student" and not imitates
    return Case(
        guard.checks,
        guard.evidence,
        model.classes.names,
        guarded=plan.student.settings.guarding.guard,
        baseline=teaching.baseline,
        imitates=imitates,
        replacement=f"{model.name} at {plan.frames.size}" if replaces else None,
        doubt=teaching.doubt,
        labels=labels,
    )
