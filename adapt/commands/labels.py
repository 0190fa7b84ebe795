"""`--labels`: reading them, and joining them to those of earlier runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from urma.adapt.commands.inputs import Inputs
from urma.adapt.commands.options import Options
from urma.adapt.data.copies import first_copy, thumbnail
from urma.adapt.data.labelled import Example, Labelled, digest_of, kept_examples
from urma.adapt.data.scored_split import ScoredSplit
from urma.data.annotations import LabelledFrame, read_annotations
from urma.data.annotations.archives import as_given
from urma.data.folders import is_image
from urma.data.images import read_frame
from urma.errors import InputError, listing
from urma.runs.folder import Run
from urma.runs.lineage import continued
from urma.system.files import several
from urma.system.prefetch import prefetch
from urma.system.progress import log, track

MOST_FRAMES = 1000  # they are all held in memory


def find_labels(options: Options, inputs: Inputs) -> tuple[Labelled | None, str | None]:
    """All that the run learns from, and the hash of those given. A resumed run needs only its own copy."""
    kept = kept_examples(options.resumed.label_folder) if options.resumed else []
    if options.resumed and kept and "labels" not in options.given:
        return Labelled(kept), options.resumed.record["hashes"]["labels"]
    paths = map(Path, several(options.labels))
    given = [each for path in paths for each in _read(path, options.label_format or "auto", inputs)]
    examples = kept or _with_earlier(given, options.previous, inputs)
    return Labelled(examples) if examples else None, digest_of(given) if given else None


def _read(path: Path, label_format: str, inputs: Inputs) -> list[Example]:
    scored, own, frames = (
        ScoredSplit.beside(inputs.files),
        list(filter(is_image, inputs.files.paths)),
        inputs.frames,
    )
    stems = {frame.stem for frame in own}
    scored.refuse_label(path)
    known = [*own, *(frame for frame in scored.frames if frame.stem not in stems)]
    found = read_annotations(path, inputs.model.classes, known, label_format)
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
    pairs = zip(found, examples, strict=True)
    scored.refuse_copies(
        {as_given(each.pair.label): thumbnail(one.frame, frames) for each, one in pairs}, frames
    )
    if len(blank := [each.name for each in examples if not each.coverage]) == len(examples):
        raise InputError(
            f"Every labelled pixel in {path} lies where --ignore is white. Label other parts of the frames."
        )
    if blank:
        log.warning(f"Left out {len(blank)} labels that lie wholly where --ignore is white: {listing(blank)}")
    return [each for each in examples if each.coverage]


def _with_earlier(given: Sequence[Example], previous: Run | None, inputs: Inputs) -> list[Example]:
    """Earlier runs on the same place pass their labels on. What one learnt can measure no gain."""
    frames, examples = inputs.frames, list(given)
    thumbnails = [thumbnail(each.frame, frames) for each in given]
    for run in _lineage(previous):
        before, known = len(examples), list(thumbnails)
        for old in kept_examples(run.label_folder):
            own = thumbnail(old.frame, frames)
            copies = [at for at, other in enumerate(known) if first_copy(own, [other]) is not None]
            for at in copies:
                examples[at] = replace(examples[at], learnt=True)
            if inputs.is_same_place and not copies:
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
