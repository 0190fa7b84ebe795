"""How a run sees its frames: at what depth, and whole or in tiles."""

from dataclasses import replace

from urma.adapt.commands.options import Options
from urma.adapt.data.files import FrameFiles
from urma.adapt.data.formats import format_of
from urma.adapt.data.frames import working_size
from urma.adapt.models import dry_run
from urma.adapt.models.model import Model, SizeError
from urma.data.images import Size, SizeLike, parse_size
from urma.data.pixels import FLOATS, PixelFormat
from urma.data.tiles import MOST_SHRINK, Tiling, chosen_tiling, shrinkage
from urma.errors import InputError, UsageError
from urma.system.progress import log


def run_format(options: Options, files: FrameFiles, model: Model) -> PixelFormat:
    if options.resumed:
        return options.resumed.pixels
    given = model.file.input
    usual = None if given.bits == 8 else given.bits  # which says nothing of deeper frames
    bits = usual if options.bits is None else options.bits
    found = format_of(files.arrays or files.paths, model.channels, bits)
    if found.dtype == FLOATS and not (found.bits or given.bits) and given.scale == 1 and not any(given.mean):
        raise InputError(
            f"{model.file.path} feeds pixels as they are, and the frames hold floats from 0 to 1. "
            "Under [input], add bits = 1 if the network takes those, or bits = 8 if it takes 0 to 255."
        )
    return found


def use_tiling(model: Model, tiling: Tiling | None) -> None:
    """In its model file, so that the run's copy is tiled wherever it is loaded."""
    model.file = replace(model.file, tile=tiling and tiling.tile, frame_size=tiling and tiling.frame_size)


def tile_size(model: Model, options: Options, size: SizeLike | None) -> Size | None:
    """Settle the model's tiling, and give the size that it then works at. A student's may be smaller."""
    usual = model.tiling
    use_tiling(model, tiling := chosen_tiling(options.tile, size, usual))
    if not tiling:
        return None
    working = model.size if model.size and usual and usual.tile == tiling.tile else tiling.tile
    if (run := options.resumed) is not None:
        working = parse_size(run.record.get("teacher_size") or run.size)
    try:
        return dry_run.fit(model, working)
    except SizeError as error:
        raise SizeError(str(error).replace("--size", "--tile")) from error.__cause__


def whole_size(model: Model, options: Options, size: SizeLike | None, found: Size) -> Size:
    """The working size for frames of the size `found`. They are not shrunk far unless something asks."""
    asked = None if size is None else parse_size(size)
    wanted = working_size(asked, model.size, found)
    if not asked and (times := shrinkage(found, wanted)) > MOST_SHRINK:
        cause = f"The frames are {found}, and would be shrunk {times:.1f} times, to {wanted}"
        tiles = f"pass --tile {model.size or '512x512'} to keep their own scale"
        if wanted != model.size:
            other = "" if options.command == "train" else f" If the model should see them larger, {tiles}."
            raise UsageError(f"{cause}. To shrink them so, pass --size {wanted}.{other}")
        log.warning(f"{cause}, which is the model's size. If that was the size of its crops, {tiles}.")
    return dry_run.fit(model, wanted, exact=asked is not None)
