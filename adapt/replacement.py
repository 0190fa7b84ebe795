"""`adapt` for an ONNX file. It cannot learn, so it teaches a new network that is no slower than itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from urma.adapt.budget import Budget
from urma.adapt.data.target import Target
from urma.adapt.data.validation import find_validation
from urma.adapt.distillation import Distillation, Lesson
from urma.adapt.engine import distributed
from urma.adapt.engine.devices import Compute
from urma.adapt.engine.trainer import Trainer
from urma.adapt.guard.checks import Guard, Watcher
from urma.adapt.guard.evidence import gather_evidence, load_judge
from urma.adapt.guard.verdict import verdict_on
from urma.adapt.methods.labeller import Labeller
from urma.adapt.methods.reference import Reference
from urma.adapt.models.checkpoints import write_weights
from urma.adapt.models.label_voting import with_soft_labels
from urma.adapt.models.model import Model
from urma.adapt.models.onnx_network import OnnxNetwork
from urma.adapt.options import Method, Source
from urma.adapt.preprocessing.check import preprocessing_doubt
from urma.adapt.settings import DEFAULT_METHOD, DINOV2, DISTILLING, METHODS, Settings, flag
from urma.adapt.state.resume import located, recalled
from urma.adapt.teachers import Teacher, find_teacher
from urma.data.datasets import Pair
from urma.data.images import Size, SizeLike, parse_size
from urma.data.pairs import files_of
from urma.errors import UsageError, listing
from urma.metrics.timings import Timing
from urma.runs.folder import Run
from urma.system.files import StrPath, sha256
from urma.system.progress import log

SETTINGS = DISTILLING.changed({"reference": DINOV2, "judge": "reference"})
_OWN_NETWORK = "batch_norm", "bn_amount", "only_norms", "frozen", "anchor", "guard"
_WORDS = {
    "better": "It looks better than the file.",
    "unclear": "The guard cannot tell that it is better than the file, so keep the original file.",
    "worse": "It looks worse than the file, so keep the original file.",
}


class _NoSlower(Budget):
    def __str__(self) -> str:
        return "the ONNX file's speed"

    def unmet(self, fastest: Timing) -> Timing:
        """Nobody asked for this budget, so it refuses no run."""
        log.warning(f"No student is clearly as fast as the ONNX file, so urma takes the fastest: {fastest}.")
        return fastest


@dataclass(frozen=True)
class Replacement(Distillation):
    command: ClassVar[str] = "adapt"
    baseline: ClassVar[str] = "the ONNX file"

    size: SizeLike | None = None  # at which the file labels the frames
    validation: StrPath | None = None
    label_format: str | None = None
    watcher: Watcher | None = None

    @classmethod
    def of(cls, source: Source, target: Target, method: Method, **more: Any) -> "Replacement":
        _check_suits(method)
        # In fp32, the slowest form that the student will have.
        budget = _NoSlower(speedup=1, backend="onnxruntime", export_precision="fp32")
        method = replace(method, name=DEFAULT_METHOD, base=SETTINGS)
        return cls(
            source, replace(target, size=None), method, None, budget, None, None, size=target.size, **more
        )

    def inputs(self) -> dict[str, StrPath | Sequence[StrPath] | None]:
        return super().inputs() | {"validation": self.validation}

    def fixed(self, earlier: Run) -> dict[str, object]:
        size = None if self.size is None else str(parse_size(self.size))
        return super().fixed(earlier) | {"teacher_size": size, "label_format": self.label_format}

    def find_teacher(self, earlier: Run | None) -> Teacher:
        if not earlier:
            log.info("An ONNX file cannot learn, so it will teach a new network, which is the result")
        size = None if self.size is None else parse_size(self.size)
        teacher = find_teacher(self.source, self.target, earlier, size)
        if size and not earlier and isinstance(network := teacher.model.network, OnnxNetwork):
            _check_sharp(size, network.graph.size_for(size))
        return teacher

    def lesson(
        self,
        teacher: Teacher,
        settings: Settings,
        reference: Reference | None,
        compute: Compute,
        earlier: Run | None,
    ) -> Lesson:
        source, footage = teacher.model, teacher.footage
        folder = recalled(earlier, "validation", self.validation)
        label_format, labelled = recalled(earlier, "label_format", self.label_format, "auto"), list[Pair]()
        if folder is not None:
            labelled = find_validation(
                Path(folder), source.classes, label_format, footage.cities, footage.mask, footage.paths
            )
        if earlier:
            doubt = earlier.record["preprocessing_doubt"]
        else:
            doubt = distributed.from_leader(lambda: preprocessing_doubt(source, teacher.frames))
        _, judge = load_judge(settings, reference, compute, is_new=False)
        files = files_of(labelled)
        return Lesson(
            partial(_teach, judge=judge, validation=labelled, watcher=self.watcher, doubt=doubt),
            {"product": "student", "label_format": label_format, "preprocessing_doubt": doubt},
            {"validation": located(folder)},
            {"validation": sha256(*files) if files else None, "judge": judge.digest if judge else None},
        )


def _check_suits(method: Method) -> None:
    if method.name not in (None, DEFAULT_METHOD):
        cause = "trains a model's own weights" if method.name in METHODS else "is unknown"
        raise UsageError(f"The method {method.name} {cause}. For an ONNX file, leave out --method.")
    given = dict(method.changes)
    if needless := [flag(name) for name in _OWN_NETWORK if given.get(name) is not None]:
        raise UsageError(
            f"An ONNX file teaches a new network, whose last step the guard compares with it. "
            f"So leave out {listing(needless)}."
        )


def _check_sharp(asked: Size, fixed: Size) -> None:
    if asked.width < fixed.width or asked.height < fixed.height:
        log.warning(
            f"The ONNX file takes only {fixed}, so it will label blurred frames, shrunk to {asked} and "
            "stretched again. For its best labels, leave out --size."
        )


def _teach(
    trainer: Trainer,
    source: Model,
    labeller: Labeller,
    *,
    judge: Reference | None,
    validation: Sequence[Pair],
    watcher: Watcher | None,
    doubt: str | None,
) -> dict[str, Any]:
    """`loop.self_train`, with no statistics to move, and with the file as the labeller of every round."""
    teacher, student, active = with_soft_labels(source), trainer.student.model, trainer.active
    labeller.fit_reference(teacher)
    evidence, basis = gather_evidence(teacher, labeller, judge)
    guard = Guard(labeller.frames, evidence, basis, validation, labeller.compute, active.cache, watcher)
    guard.check(None, source)

    guard.frames = trainer.frames
    kept = trainer.fit(lambda _, round_, step: labeller.pseudo_labels(teacher, round_, step), guard)

    weights = active.checkpointer.run.student_weights
    distributed.from_leader(lambda: write_weights(weights, student.network.state_dict()))
    verdict = verdict_on(guard.checks, evidence, kept, student.classes.names, doubt)
    return verdict | {"text": _in_words(verdict, f"{student.name} at {trainer.frames.size}", doubt)}


def _in_words(verdict: dict[str, Any], student: str, doubt: str | None) -> str:
    sentences = [f"The result is a new network, {student}, which the ONNX file taught."]
    sentences += [_WORDS[verdict["outcome"]], *["The file's [input] looks wrong."] * bool(doubt)]
    for what in "vanishing", "swelling":
        sentences += [f"{what.title()}: {listing(verdict[what], 20)}."] * bool(verdict[what])
    if verdict["basis"] == "validation":
        before, after = (verdict["checks"][at]["rating"] for at in (0, -1))
        basis = f", from validation mIoU: {before:.1f} for the file, {after:.1f} for the new network"
    else:
        basis = f" without labels, from {verdict['evidence']['frames']} of the frames"
    return " ".join([*sentences, f"This is an estimate{basis}."])
