"""Reading and checking what `adapt` and `distil` start from: a model, frames, and perhaps labels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from urma.adapt.commands.options import Options
from urma.adapt.commands.scale import run_format, tile_size, whole_size
from urma.adapt.compute.devices import Compute
from urma.adapt.data.arrays import decoder_of
from urma.adapt.data.copies import are_copies, thumbnail, thumbnails
from urma.adapt.data.decoding import Decoded
from urma.adapt.data.files import FrameFiles, find_files
from urma.adapt.data.frames import FrameStore
from urma.adapt.data.store import TensorStore
from urma.adapt.models.kept_modules import able_to_learn, described
from urma.adapt.models.model import Model, load_model, load_source
from urma.adapt.models.model_file import read_model_file
from urma.adapt.models.sources import origin
from urma.adapt.state.resume import located, model_hashes, module_hashes
from urma.data.folders import is_video
from urma.data.ignore_mask import IgnoreMask, read_mask
from urma.data.images import SizeLike
from urma.data.video import sampling_rate
from urma.errors import InputError, UsageError, listing
from urma.runs.folder import RUNS, Run
from urma.system.files import several, sha256
from urma.system.progress import log

_BLANK = 3  # a thumbnail's standard deviation. Every camera's black frames look alike


@dataclass(frozen=True)
class Inputs:
    model: Model
    files: FrameFiles
    decoded: Decoded
    most: int | None  # images that its store was to hold
    has_same_frames: bool  # as the run that this one goes on from
    is_same_place: bool  # as that run's, though frames may have come or gone
    record: Mapping[str, object]
    hashes: Mapping[str, str | None]

    @property
    def frames(self) -> FrameStore:
        return self.decoded.frames


def read_inputs(options: Options, size: SizeLike | None, device: torch.device, most: int | None) -> Inputs:
    """The frames are read at `size`, or at one that suits the model. The store holds `most` of them."""
    files, rate = frame_files(options), sampling_rate(options.video_rate)
    mask = None if options.ignore is None else read_mask(options.ignore)
    model, hashes, record = _load_source(options)
    decoder = decoder_of(files, rate, run_format(options, files, model))
    model.to(device)
    working = tile_size(model, options, size) or whole_size(model, options, size, decoder.frame_size)
    if model.in_memory:  # whose head and output are settled only now
        hashes |= module_hashes(model)
    decoded = decoder.decode(new_store(options, device), working, model.resize, most, model.tiling, mask)
    decoder.check(decoded, is_new=not options.resumed)

    previous = options.previous
    same_frames = bool(previous and previous.record.get("hashes", {}).get("frames") == decoded.digest)
    same_place = same_frames or bool(previous and _is_same_place(previous, files, decoded.frames))
    if previous and not options.resumed and not mask:
        mask = _inherited_mask(previous, same_place)
        if mask and model.tiling:  # the tiles must keep clear of it
            decoder = decoder_of(files, rate, decoded.frames.format)
            decoded = decoder.decode(
                new_store(options, device), working, model.resize, most, model.tiling, mask
            )
    if mask:
        mask.check_fits(decoded.sizes)
        decoded = decoded._replace(frames=replace(decoded.frames, mask=mask))
        mask.announce()
    record |= {
        "video_rate": rate if any(map(is_video, files.paths)) else None,
        "ignore": mask and located(mask.path),
    }
    digests = {"frames": decoded.digest, "ignore": mask.digest if mask else None}
    return Inputs(model, files, decoded, most, same_frames, same_place, record, digests | hashes)


def frame_files(options: Options) -> FrameFiles:
    if arrays := options.in_memory.images:
        return FrameFiles([], None, [], [], arrays)
    try:
        return find_files(options.data, options.city, options.images)
    except InputError as error:
        if (
            options.resumed
            or options.given & {"data", "city", "images"}
            or not (options.data or options.images)
        ):
            raise
        raise InputError(
            f"The frames of {options.model} are not where they were. {error} "
            "Say where they are now, with --images DIR or --data DIR."
        ) from error


def new_store(options: Options, device: torch.device) -> TensorStore:
    """What overflows it lies on the run's disk, because the folder for temporary files may be in memory."""
    run = Path(options.resumed or options.out or RUNS).absolute()
    return TensorStore(Compute(device), next(each for each in (run, *run.parents) if each.is_dir()))


def _load_source(options: Options) -> tuple[Model, dict[str, str], dict[str, object]]:
    """A resumed run needs nothing but its own copy of the model. One that is named is held against that."""
    run = options.resumed
    kept = None
    if run and "weights" in run.record["hashes"]:
        kept = Run(run.teacher_folder, run.record) if run.product == "student" else run
    if (held := options.in_memory).model is not None:
        return (
            described(
                held.model, held.keys, read_model_file(kept.model_file) if kept else None, options.bits
            ),
            {},
            {},
        )
    if kept and not options.given & {"model", "family", "classes"}:
        return _ready(load_model(kept.model_file), options), {"weights": sha256(kept.source_weights)}, {}
    assert options.model is not None
    model = _ready(load_source(options.model, options.family, options.classes), options)
    hashes = {} if model.in_memory else model_hashes(model, run)
    if kept and model.file.output is None:
        model.file = replace(model.file, output=read_model_file(kept.model_file).output)
    record = {
        "model": origin(options.model),
        "family": model.file.family,
        "classes": located(options.classes),
    }
    return model, hashes, {**record}


def _ready(model: Model, options: Options) -> Model:
    held = options.in_memory
    if options.command == "adapt" and model.file.traced_from:
        return able_to_learn(model, held.keys)
    if held.keys and held.student is None:
        raise UsageError(
            f"{options.model} says how it is fed, and the like, so leave out {listing(held.keys)}. "
            "As given, they can only describe an nn.Module."
        )
    return model


def _is_same_place(run: Run, files: FrameFiles, frames: FrameStore) -> bool:
    """Whether the frames lie where the run's did, or some of the run's are among them."""
    now, then = files.places(), run.record
    shared = {name for name in now if {*several(now[name])} & {*several(then.get(name))}}
    if "images" in shared or {"data", "city"} <= shared:
        return True
    folders = [Path(each) for each in several(then.get("images"))]
    if files.paths and all(any(map(path.resolve().is_relative_to, folders)) for path in files.paths):
        return True
    if not run.sample_folder.is_dir():
        return False
    own = torch.cat([thumbnail(frames.read_file(path), frames) for path in run.sample()])
    own = own[own.std(1) > _BLANK]
    others = torch.cat(
        [thumbnails(frames.stretched(frames.pixels(batch))).cpu() for batch in frames.batches(frames.numbers)]
    )
    return bool(are_copies(own, others).any())


def _inherited_mask(run: Run, is_same_place: bool) -> IgnoreMask | None:
    """Other frames may be another camera's."""
    if not run.ignore_mask.is_file():
        return None
    if not is_same_place:
        log.warning(
            f"{run.folder} ignored a part of other frames. To ignore it here, pass --ignore {run.ignore_mask}"
        )
    return read_mask(run.ignore_mask) if is_same_place else None
