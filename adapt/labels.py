"""`--labels`: reading them, joining them to those of earlier runs, and what they change in a run's plan."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from urma.adapt.data.copies import first_copy, is_copy
from urma.adapt.data.frames import Frames
from urma.adapt.data.labelled import Example, Labelled, digest_of, keep_examples, kept_examples
from urma.adapt.data.scored_split import ScoredSplit
from urma.adapt.data.target import Footage
from urma.adapt.engine import distributed
from urma.adapt.engine.labelled_trainer import LabelledTrainer
from urma.adapt.engine.trainer import Trainer
from urma.adapt.models.model import Model, load_model
from urma.adapt.models.sources import is_run
from urma.adapt.settings import DEFAULT_METHOD, SettingChanges, Settings
from urma.adapt.state.features import reuse_features
from urma.adapt.state.resume import located, recalled
from urma.data.annotations import LabelledFrame, read_annotations
from urma.data.annotations.archives import as_given
from urma.data.classes import Classes
from urma.data.folders import is_image
from urma.data.images import read_frame
from urma.errors import InputError, UsageError, listing
from urma.runs.folder import Run, open_run
from urma.runs.lineage import continued
from urma.system.files import StrPath
from urma.system.prefetch import prefetch
from urma.system.progress import log, track

Verdict = dict[str, Any]

MOST_FRAMES = 1000  # they are all held in memory
STEPS = 0.8  # of a run's without labels, which pays for labelling some frames twice
# True labels keep a small city from drifting, and say more than the guard's signs do.
_CHANGES: SettingChanges = {"anchor": 0.0, "checks": 2}


@dataclass(frozen=True)
class FoundLabels:
    """What labels change in a run's plan. Without them, `labelled` is None and nothing changes."""

    labelled: Labelled | None = None
    path: str | None = None
    label_format: str | None = None
    digest: str | None = None
    features: Path | None = None  # an earlier run's, of the same frames at the same size

    @property
    def are_new(self) -> bool:
        """Whether any is new to the model that the run starts from."""
        return bool(self.labelled and not all(each.learnt for each in self.labelled.examples))

    def settings(self, usual: Settings, given: SettingChanges, **more: object) -> Settings:
        """A new run's. What the user has given stands."""
        if not self.labelled:
            return usual
        if not (usual.loss.label_weight and usual.length.most_steps):
            raise UsageError("This method learns from no labels. Leave out --labels, or else --method.")
        changes = {**_CHANGES, **more}
        return usual.changed({name: value for name, value in changes.items() if given.get(name) is None})

    def steps(self, count: int, is_given: bool) -> int:
        if not self.labelled:
            return count
        if (count := count if is_given else round(STEPS * count)) < 2:
            raise UsageError("Learning from --labels takes 2 steps at least. Give more --steps or --minutes.")
        return count

    def record(self) -> dict[str, object]:
        if not self.labelled:
            return {}
        return {"labelled_frames": self.labelled.names, "label_format": self.label_format}

    def summary(self) -> str:
        return f" ({len(self.labelled.names)} labelled)" if self.labelled else ""

    def train(
        self, usual: Trainer, source: Model, frames: Frames, work: Callable[[Trainer], Verdict], baseline: str
    ) -> Verdict:
        """`work` with a trainer that knows the labels. Its gain is over `source`, which reads `frames`."""
        if (labelled := self.labelled) is None:
            return work(usual)
        run = usual.checkpointer.run
        distributed.from_leader(lambda: keep_examples(labelled.examples, run.label_folder))
        seen = set(reuse_features(self.features, usual.active.cache))
        parts = (getattr(usual, one.name) for one in fields(usual))
        trainer = LabelledTrainer(*parts, labelled=labelled, seen=seen)
        trainer.measurement.score("source", source, frames)
        if (first := Run(run.original_folder, {})).source_weights.is_file():
            original = trainer.student.compute.place(load_model(first.model_file))
            trainer.measurement.score(
                "original", original, replace(frames, size=original.size or frames.size)
            )
        return trainer.measurement.added_to(work(trainer), baseline)


@dataclass(frozen=True)
class GivenLabels:
    path: StrPath | None = None
    label_format: str | None = None

    def fixed(self, earlier: Run) -> dict[str, object]:
        """A run's own are known by their hash."""
        if earlier.record.get("labels"):
            return {"label_format": self.label_format}
        return {"labels": self.path}

    def refuse_with(self, validation: StrPath | None) -> None:
        if self.path is not None and validation is not None:
            raise UsageError(
                "--labels holds some of its frames out to measure by, so leave out --validation, "
                "and put those frames among the others."
            )

    def find(
        self,
        earlier: Run | None,
        previous: Run | None,
        footage: Footage,
        frames: Frames,
        digest: str,
        classes: Classes,
    ) -> FoundLabels:
        """`earlier` is the run to resume, which needs only its own copy. `previous` gave the model."""
        if (path := recalled(earlier, "labels", self.path)) is None:
            return FoundLabels()
        label_format = recalled(earlier, "label_format", self.label_format, "auto")
        alike = previous and previous.size == frames.size and has_frames(previous, digest)
        features = previous.feature_folder if previous and alike else None
        kept = kept_examples(earlier.label_folder) if earlier else []
        if earlier and kept and self.path is None:
            return FoundLabels(
                Labelled(kept), path, label_format, earlier.record["hashes"]["labels"], features
            )
        given = _read(Path(path), classes, label_format, footage, frames)
        labelled = Labelled(kept or _with_earlier(given, previous, frames, digest))
        return FoundLabels(labelled, located(path), label_format, digest_of(given), features)


def previous_run(model: StrPath | None, earlier: Run | None) -> Run | None:
    """The adapted or distilled run that a run goes on from. A resumed run does without one that has gone."""
    if earlier:
        return continued(earlier)
    run = open_run(model) if model is not None and is_run(Path(model)) else None
    return run if run and run.product != "source" else None


def has_frames(run: Run, digest: str) -> bool:
    return bool(run.record.get("hashes", {}).get("frames") == digest)


def reference_of(run: Run | None) -> str | None:
    """The reference that a run of the default method had, so that a folder or `none` need not be repeated."""
    return recalled(run, "reference", None) if run and run.record.get("method") == DEFAULT_METHOD else None


def _read(path: Path, classes: Classes, label_format: str, footage: Footage, frames: Frames) -> list[Example]:
    scored, own = ScoredSplit.beside(footage), list(filter(is_image, footage.paths))
    stems = {frame.stem for frame in own}
    scored.refuse_label(path)
    known = [*own, *(frame for frame in scored.frames if frame.stem not in stems)]
    found = read_annotations(path, classes, known, label_format)
    if len(found) > MOST_FRAMES:
        raise InputError(
            f"{path} labels {len(found)} frames, and --labels takes {MOST_FRAMES} at most. "
            "With so many, use urma train --model."
        )
    found.sort(key=lambda each: ((each.known or each.frame).name, each.frame.name))

    def read(each: LabelledFrame) -> Example:
        scored.refuse_label(Path(as_given(each.pair.label)))
        return Example((each.known or each.frame).name, read_frame(each.frame), each.labels()).suiting(frames)

    examples = list(track(prefetch(read, found), "Reading labels", len(found)))
    by_label = {
        as_given(each.pair.label): one.thumbnail(frames) for each, one in zip(found, examples, strict=True)
    }
    scored.refuse_copies(by_label, frames)
    if len(blank := [each.name for each in examples if not each.coverage]) == len(examples):
        raise InputError(
            f"Every labelled pixel in {path} lies where --ignore is white. Label other parts of the frames."
        )
    if blank:
        log.warning(f"Left out {len(blank)} labels that lie wholly where --ignore is white: {listing(blank)}")
    return [each for each in examples if each.coverage]


def _with_earlier(
    given: Sequence[Example], previous: Run | None, frames: Frames, digest: str
) -> list[Example]:
    """Earlier runs on the same frames pass their labels on. What one learnt can measure no gain."""
    examples, thumbnails = list(given), [each.thumbnail(frames) for each in given]
    for run in _lineage(previous):
        before, known = len(examples), list(thumbnails)
        for old in kept_examples(run.label_folder):
            own = old.thumbnail(frames)
            for at, other in enumerate(known):
                if is_copy(own, [other]):
                    examples[at] = replace(examples[at], learnt=True)
            if has_frames(run, digest) and not is_copy(own, known):
                examples.append(replace(old.suiting(frames), learnt=True))
                thumbnails.append(own)
        if len(examples) > before:
            log.info(f"Keeping {len(examples) - before} more labelled frames from {run.folder}")
    firsts = (first_copy(own, thumbnails) or 0 for own in thumbnails)
    return [replace(each, name=examples[first].name) for each, first in zip(examples, firsts, strict=True)]


def _lineage(run: Run | None) -> Iterator[Run]:
    while run:
        yield run
        run = continued(run)
