"""`pick`: choose the frames that a person should label, and draft their masks."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import torch
from torch import nn
from typing_extensions import Unpack

from urma.adapt.commands.in_memory import ModuleKeys, set_apart
from urma.adapt.commands.inputs import frame_files
from urma.adapt.commands.options import Options, options_of, with_frames_of
from urma.adapt.commands.scale import run_format
from urma.adapt.compute.devices import Compute, pick_device
from urma.adapt.compute.random_state import own_random_state
from urma.adapt.data.arrays import decoder_of
from urma.adapt.data.files import FrameFiles
from urma.adapt.data.frames import working_size
from urma.adapt.data.labelled import kept_examples
from urma.adapt.inference.predictor import Predictor
from urma.adapt.models import dry_run
from urma.adapt.models.kept_modules import described
from urma.adapt.models.model import Model, as_pixels, load_model
from urma.adapt.models.modules import Numbers
from urma.adapt.picks import candidates
from urma.adapt.picks.candidates import Candidate
from urma.adapt.picks.folder import Draft, Picked, add_round, earlier_picks
from urma.adapt.picks.pool import survey
from urma.data.annotations import read_annotations
from urma.data.annotations.picks import find_picks
from urma.data.arrays import Frames, labelled_pairs
from urma.data.classes import Classes
from urma.data.folders import is_image
from urma.data.ignore_mask import read_mask
from urma.data.images import Frame, Size, SizeLike, parse_size, read_frame, resize_frame, resize_labels
from urma.data.pixels import PixelFormat, rgb_view
from urma.data.video import sampling_rate
from urma.errors import UsageError, listing
from urma.runs.folder import Run, open_run
from urma.runs.lineage import lineage
from urma.runs.locks import holding
from urma.system.files import StrPath, several
from urma.system.progress import log, track

MOST = 500  # frames in one call
_CERTAIN = 0.9  # the probability of a pixel's class


@own_random_state()
def pick(
    run: StrPath | nn.Module | None = None,
    *,
    count: int,
    out: StrPath,
    data: StrPath | None = None,
    city: str | Sequence[str] | None = None,
    images: StrPath | Sequence[StrPath] | Frames | None = None,
    labels: StrPath | Sequence[StrPath] | Frames | None = None,
    video_rate: float | None = None,
    bits: int | None = None,
    device: str | None = None,
    classes: StrPath | Sequence[str] | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    size: SizeLike | None = None,
    **keys: Unpack[ModuleKeys],
) -> Picked:
    """Add `count` frames to the folder `out`, with the masks of `run`, by default the newest, as drafts.

    The frames are by default the run's own. It passes over those in `out` or `labels`, those whose labels
    the run learnt from, and near-copies. A module in place of `run`, and frames in memory, are as for
    `adapt`. Such a frame is written under its number, as 000012.png.
    """
    if not 1 <= count <= MOST:
        raise UsageError(f"--count is {count}. Pick from 1 to {MOST} frames at a time.")
    folder, opened = Path(out), None if isinstance(run, nn.Module) else open_run(run)
    options = options_of("pick", set_apart({**locals(), "model": opened or run, "settings": keys}))
    options = with_frames_of(options, opened) if opened else options
    footage, rate = frame_files(options), sampling_rate(options.video_rate)
    mask = read_mask(opened.ignore_mask) if opened and opened.ignore_mask.is_file() else None
    compute = Compute(pick_device(device))
    model, working, pixels = _model(options, opened, footage)
    predictor = Predictor(compute.place(model), compute)
    earlier_picks(folder)  # before a lock is left in a folder that is not ours
    labelled = _labelled(options, opened, model.classes, footage, folder, pixels)
    folder.mkdir(parents=True, exist_ok=True)
    with holding(folder, wait=False):
        pool = survey(footage, rate, mask, folder, labelled, pixels)
        chosen = [pool.frames[number] for number in sorted(pool.choose(count, opened, predictor, working))]
        if len(chosen) < count:
            log.warning(f"Picked only {len(chosen)}: the other frames are taken, or are near-copies.")
        chosen = candidates.renamed(chosen, (each.image.stem for each in earlier_picks(folder)))
        frames = track(candidates.read(chosen, rate, pixels), "Drafting masks", len(chosen))
        drafts = (_draft(*each, predictor, working) for each in zip(chosen, frames, strict=True))
        return add_round(folder, opened, model.classes, drafts)


def _model(options: Options, run: Run | None, footage: FrameFiles) -> tuple[Model, Size, PixelFormat]:
    """And the size that it works at, and its frames' format."""
    held, asked = options.in_memory, parse_size(options.size) if options.size else None
    if needless := [*options.settings, *(held.keys if run else ()), *options.given & {"classes"}]:
        raise UsageError(f"pick has no use for {listing(needless)} here. Leave that out.")
    if run:
        return load_model(run), asked or run.size, run.pixels.with_bits(options.bits)
    assert held.model is not None
    model = described(held.model, held.keys, bits=options.bits)
    pixels = run_format(options, footage, model)
    found = decoder_of(footage, sampling_rate(options.video_rate), pixels).frame_size
    with torch.enable_grad():
        return model, dry_run.fit(model, working_size(asked, None, found), exact=bool(asked)), pixels


def _labelled(
    options: Options, run: Run | None, classes: Classes, footage: FrameFiles, out: Path, pixels: PixelFormat
) -> Iterator[Frame]:
    """The labels are checked now, and their frames are read one at a time."""
    runs, known, found = lineage(run), list(filter(is_image, footage.paths)), []
    for path in map(Path, several(options.labels)):
        picks = [*find_picks(path, (each.pick_folder for each in runs)), *earlier_picks(out)]
        found += read_annotations(path, classes, known, picks=picks)
    learnt = (each.frame for one in runs for each in kept_examples(one.label_folder))
    held = (frame for frame, _ in labelled_pairs(options.in_memory.labels, len(classes), pixels))
    return chain((read_frame(each.known or each.frame, pixels) for each in found), learnt, held)


def _draft(candidate: Candidate, frame: Frame, predictor: Predictor, size: Size) -> Draft:
    if predictor.model.tiling:
        return Draft(candidate, rgb_view(frame), predictor.segment(frame, size), False)
    [logits] = predictor.logits(as_pixels([resize_frame(frame, size, predictor.model.resize)]))
    labels = resize_labels(logits.max(0).indices.byte().cpu().numpy(), Size.of(frame))
    return Draft(candidate, rgb_view(frame), labels, bool(logits.softmax(0).amax(0).min() > _CERTAIN))
