"""`pick`: choose the frames that a person should label, and draft their masks."""

from collections.abc import Sequence
from pathlib import Path

from urma.adapt.commands.inputs import frame_files
from urma.adapt.commands.options import options_of, with_frames_of
from urma.adapt.compute.devices import Compute, pick_device
from urma.adapt.data.labelled import kept_examples
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models.model import load_model
from urma.adapt.picks import candidates
from urma.adapt.picks.folder import Picked, add_round, picked_images
from urma.adapt.picks.pool import survey
from urma.data.annotations import read_annotations
from urma.data.folders import is_image
from urma.data.ignore_mask import read_mask
from urma.data.video import sampling_rate
from urma.errors import UsageError
from urma.runs.folder import open_run
from urma.runs.locks import holding
from urma.system.files import StrPath
from urma.system.progress import log, track

MOST = 500  # frames in one call


def pick(
    run: StrPath | None = None,
    *,
    count: int,
    out: StrPath,
    data: StrPath | None = None,
    city: str | Sequence[str] | None = None,
    images: StrPath | Sequence[StrPath] | None = None,
    labels: StrPath | None = None,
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
    picked = {path.stem: path for path in picked_images(folder) if path.is_file()}
    known = [
        *picked.values(),
        *(path for path in footage.paths if is_image(path) and path.stem not in picked),
    ]
    labelled = read_annotations(labels, model.classes, known) if labels else []
    learnt = (each.frame for each in kept_examples(opened.label_folder))
    folder.mkdir(parents=True, exist_ok=True)
    with holding(folder, wait=False):
        pool = survey(footage, rate, mask, folder, [each.known or each.frame for each in labelled], learnt)
        chosen = [pool.frames[number] for number in sorted(pool.choose(count, opened, predictor))]
        if len(chosen) < count:
            log.warning(f"Picked only {len(chosen)}: the other frames are taken, or are near-copies.")
        frames = track(candidates.read(chosen, rate), "Drafting masks", len(chosen))
        drafts = (
            (each, frame, predictor.segment(frame, opened.size))
            for each, frame in zip(chosen, frames, strict=True)
        )
        return add_round(folder, opened, model.classes, drafts)
