"""`pick`: choose the frames that a person should label, and draft their masks."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from urma.adapt.commands.inputs import frame_files
from urma.adapt.commands.options import options_of, with_frames_of
from urma.adapt.compute.devices import Compute, pick_device
from urma.adapt.data.files import FrameFiles
from urma.adapt.data.labelled import kept_examples
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.model import as_pixels, load_model
from urma.adapt.picks import candidates
from urma.adapt.picks.candidates import Candidate
from urma.adapt.picks.folder import Draft, Picked, add_round, earlier_picks
from urma.adapt.picks.pool import survey
from urma.data.annotations import read_annotations
from urma.data.annotations.picks import find_picks
from urma.data.classes import Classes
from urma.data.folders import is_image
from urma.data.ignore_mask import read_mask
from urma.data.images import Frame, Size, read_frame, resize_frame, resize_labels
from urma.data.video import sampling_rate
from urma.errors import UsageError
from urma.runs.folder import Run, open_run
from urma.runs.lineage import lineage
from urma.runs.locks import holding
from urma.system.files import StrPath, several
from urma.system.progress import log, track

MOST = 500  # frames in one call
_CERTAIN = 0.9  # the probability of a pixel's class


def pick(
    run: StrPath | None = None,
    *,
    count: int,
    out: StrPath,
    data: StrPath | None = None,
    city: str | Sequence[str] | None = None,
    images: StrPath | Sequence[StrPath] | None = None,
    labels: StrPath | Sequence[StrPath] | None = None,
    video_rate: float | None = None,
    device: str | None = None,
) -> Picked:
    """Add `count` frames to the folder `out`, with the masks of `run`, by default the newest, as drafts.

    The frames are by default the run's own. It passes over those in `out` or `labels`, those whose labels
    the run learnt from, and near-copies.
    """
    if not 1 <= count <= MOST:
        raise UsageError(f"--count is {count}. Pick from 1 to {MOST} frames at a time.")
    folder, opened = Path(out), open_run(run)
    given = {"model": opened.folder, "data": data, "city": city, "images": images, "video_rate": video_rate}
    options = with_frames_of(options_of("pick", given), opened)
    footage, rate = frame_files(options), sampling_rate(options.video_rate)
    mask = read_mask(opened.ignore_mask) if opened.ignore_mask.is_file() else None
    compute = Compute(pick_device(device))
    model = compute.place(load_model(opened))
    predictor = Predictor(model, compute)
    earlier_picks(folder)  # before a lock is left in a folder that is not ours
    labelled = _labelled(several(labels), opened, model.classes, footage, folder)
    folder.mkdir(parents=True, exist_ok=True)
    with holding(folder, wait=False):
        pool = survey(footage, rate, mask, folder, labelled)
        chosen = [pool.frames[number] for number in sorted(pool.choose(count, opened, predictor))]
        if len(chosen) < count:
            log.warning(f"Picked only {len(chosen)}: the other frames are taken, or are near-copies.")
        chosen = candidates.renamed(chosen, (each.image.stem for each in earlier_picks(folder)))
        frames = track(candidates.read(chosen, rate), "Drafting masks", len(chosen))
        drafts = (_draft(*each, predictor, opened.size) for each in zip(chosen, frames, strict=True))
        return add_round(folder, opened, model.classes, drafts)


def _labelled(
    paths: list[StrPath], run: Run, classes: Classes, footage: FrameFiles, out: Path
) -> Iterator[Frame]:
    """The labels are checked now, and their frames are read one at a time."""
    runs, known, found = lineage(run), list(filter(is_image, footage.paths)), []
    for path in map(Path, paths):
        picks = [*find_picks(path, (each.pick_folder for each in runs)), *earlier_picks(out)]
        found += read_annotations(path, classes, known, picks=picks)
    learnt = (each.frame for one in runs for each in kept_examples(one.label_folder))
    return chain((read_frame(each.known or each.frame) for each in found), learnt)


def _draft(candidate: Candidate, frame: Frame, predictor: Predictor, size: Size) -> Draft:
    [logits] = predictor.logits(as_pixels([resize_frame(frame, size, predictor.model.resize)]))
    labels = resize_labels(logits.max(0).indices.byte().cpu().numpy(), Size.of(frame))
    return Draft(candidate, frame, labels, bool(logits.softmax(0).amax(0).min() > _CERTAIN))
