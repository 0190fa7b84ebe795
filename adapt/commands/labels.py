"""`--labels`: reading them, and joining them to those of earlier runs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from urma.adapt.commands.inputs import Inputs
from urma.adapt.commands.options import Options
from urma.adapt.data.copies import are_copies, thumbnail, thumbnails
from urma.adapt.data.files import distinct_names
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.labelled import Example, Labelled, digest_of, kept_examples
from urma.adapt.data.merging import Merged, check_count
from urma.adapt.data.scored_split import ScoredSplit
from urma.adapt.models.model import as_pixels
from urma.adapt.settings import Settings
from urma.data.annotations import LabelledFrame, read_annotations
from urma.data.annotations.archives import as_given
from urma.data.annotations.names import RENAMED
from urma.data.annotations.picks import find_picks
from urma.data.annotations.reading import refuse_mismatched
from urma.data.arrays import frame_digest, labelled_pairs
from urma.data.datasets import find_city
from urma.data.folders import is_image
from urma.data.images import Frame, Size, read_view
from urma.data.pixels import rgb_view
from urma.errors import InputError, UrmaError, listing
from urma.runs.folder import Run
from urma.runs.lineage import lineage
from urma.system.files import several
from urma.system.prefetch import prefetch
from urma.system.progress import log, track

_OTHER_SHAPE = 0.5  # of the aspect ratio, as between portrait and landscape


def uses_labels(settings: Settings) -> bool:
    return bool(settings.loss.label_weight and settings.length.most_steps)


def find_labels(options: Options, inputs: Inputs) -> tuple[Labelled | None, str | None]:
    """All that the run learns from, and the hash of those given. A resumed run needs only its own copy."""
    kept = list(kept_examples(options.resumed.label_folder)) if options.resumed else []
    if options.resumed and kept and "labels" not in options.given:
        return Labelled(kept), options.resumed.record["hashes"]["labels"]
    runs = lineage(options.model)
    given = _read_all(list(map(Path, several(options.labels))), options.mask_format, inputs, runs)
    given += [_of_pairs(pairs, inputs)] if (pairs := options.in_memory.labels) is not None else []
    examples, every = kept or _merged(given, runs, inputs), [each for one in given for each in one]
    return Labelled(examples) if examples else None, digest_of(every) if every else None


def _read_all(paths: list[Path], label_format: str, inputs: Inputs, runs: list[Run]) -> list[list[Example]]:
    if not paths:
        return []
    scored, own = ScoredSplit.beside(inputs.files), list(filter(is_image, inputs.files.paths))
    stems = {frame.stem for frame in own}
    known, found = [*own, *(frame for frame in scored.frames if frame.stem not in stems)], []
    for path in paths:
        scored.refuse_label(path)
        picks = find_picks(path, (run.pick_folder for run in runs))
        found.append(read_annotations(path, inputs.model.classes, known, label_format, picks))
        check_count(len({each.frame for one in found for each in one}))
    names = {path: name.as_posix() for path, name in distinct_names(own).items()}
    return [_read(path, one, names, scored, inputs.frames) for path, one in zip(paths, found, strict=True)]


def _read(
    path: Path, found: list[LabelledFrame], names: dict[Path, str], scored: ScoredSplit, frames: FrameStore
) -> list[Example]:
    found = sorted(found, key=lambda each: ((each.known or each.frame).name, each.frame.name))
    for each in found:
        scored.refuse_label(Path(as_given(each.pair.label)))
    reading = prefetch(lambda each: _example(each, names, frames), found)
    examples = list(track(reading, "Reading labels", len(found)))
    small = [thumbnail(each.frame, frames) for each in examples]
    scored.refuse_copies([as_given(each.pair.label) for each in found], small, frames)
    refuse_mismatched(found, path)
    if len(blank := [each.name for each in examples if not each.coverage]) == len(examples):
        raise InputError(
            f"Every labelled pixel in {path} lies where --ignore is white. Label other parts of the frames."
        )
    if blank:
        log.warning(f"Left out {len(blank)} labels that lie wholly where --ignore is white: {listing(blank)}")
    return [each for each in examples if each.coverage]


def _of_pairs(pairs: object, inputs: Inputs) -> list[Example]:
    """A frame that is among the run's own arrays has its name there."""
    arrays, frames, examples = inputs.files.arrays, inputs.frames, list[Example]()
    names = {digest: arrays.name(number) for number, digest in arrays.digests.items()} if arrays else {}
    for frame, labels in labelled_pairs(pairs, len(inputs.model.classes), inputs.frames.format):
        check_count(len(examples) + 1)
        digest = frame_digest(frame)
        examples.append(Example(names.get(digest, digest[:12]), frame, labels).suiting(frames))
    places = [f"labels[{number}]" for number in range(len(examples))]
    if not (covered := [each for each in examples if each.coverage]):
        raise InputError("`labels` has no labelled pixel that is not ignored. Give (frame, mask) pairs.")
    small = [thumbnail(each.frame, frames) for each in examples]
    ScoredSplit.beside(inputs.files).refuse_copies(places, small, frames)
    return covered


def _example(found: LabelledFrame, names: dict[Path, str], like: FrameStore) -> Example:
    """A known frame that only resembles the export's picture may be another clip's, so the picture wins."""
    path, frame = found.frame, like.read_file(found.frame)
    if (copy := found.pair.copy) and not _shows(copy, frame, like):
        path, frame = copy, like.read_file(copy)
    augmented = RENAMED.fullmatch(path.stem)
    scene = names.get(found.known or path, augmented[1]) if augmented else None
    return Example(names.get(path, path.name), frame, found.labels(), copy_of=scene).suiting(like)


def _shows(picture: Path, frame: Frame, like: FrameStore) -> bool:
    """Of a frame that is not 8-bit RGB, the labeller may have had only a view."""
    if like.format.is_rgb8:
        return bool(are_copies(thumbnail(frame, like), thumbnail(like.read_file(picture), like)))
    views = rgb_view(frame), read_view(picture, like.format.bits)
    return bool(are_copies(*(thumbnails(as_pixels([view])) for view in views)))


def _merged(given: Sequence[Sequence[Example]], runs: list[Run], inputs: Inputs) -> list[Example]:
    """A later --labels corrects an earlier one, and any of them an earlier run's."""
    merged = Merged(inputs.frames, inputs.model.classes.background)
    for examples in reversed(given):
        merged.add(examples)
    for run in runs:
        before = len(merged.examples)
        merged.add(_inherited(run, inputs.frames))
        if len(merged.examples) > before:
            log.info(f"Keeping {len(merged.examples) - before} more labelled frames from {run.folder}")
        if given and run.product == "source":
            merged.mark_learnt(
                _trained_on(run, {Path(each.name).stem for each in merged.examples}, inputs.frames)
            )
    return merged.examples


def _inherited(run: Run, like: FrameStore) -> Iterator[Example]:
    """They bring their own pictures, so they teach wherever the other frames now come from."""
    for each in kept_examples(run.label_folder):
        if like.tiling and not like.tiling.frame_size and (not run.tiling or run.tiling.frame_size):
            log.warning(f"The labelled frames of {run.folder} were resized, so give their --labels again.")
            return
        if not like.tiling and not like.size.has_shape_of(Size.of(each.frame), _OTHER_SHAPE):
            log.warning(f"The labelled frames of {run.folder} are left out: {like.size} would distort them.")
            return
        if (suited := each.suiting(like)).coverage:
            yield replace(suited, learnt=True)


def _trained_on(run: Run, stems: set[str], like: FrameStore) -> Iterator[Frame]:
    """The sample that a run of `train` keeps, and its frames of these names if they are where they were."""
    with suppress(UrmaError):
        yield from map(like.read_file, run.sample())
        pairs = find_city(run.record["data"], run.cities[0]).labelled("train").pairs
        yield from (like.read_file(pair.image) for pair in pairs if pair.image.stem in stems)
