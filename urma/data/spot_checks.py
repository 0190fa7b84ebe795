"""Facts about many image files, from a glance at each and a close look at some."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from urma.data import cityscapes
from urma.data.annotations.matching import AnnotatedPair
from urma.data.classes import IGNORE, MAX_CLASSES, Classes
from urma.data.folders import spread
from urma.data.images import Labels, Size, is_large, open_image, read_values
from urma.data.label_files import Stored, packed, read_stored, tally, unpacked
from urma.data.orientation import UPRIGHT, upright_size
from urma.data.pairs import Pair
from urma.data.pieces import middle_piece
from urma.data.pixels import PixelFormat, depth_of
from urma.data.rasters import raster_frame
from urma.data.tiff import read_tiff
from urma.errors import InputError, UnavailableError, listing
from urma.system.prefetch import prefetch
from urma.system.progress import track
from urma.system.scratch import scratch_folder

HEADERS = 1000  # that are read in a split
FEWEST, MOST = 3, 300  # files that are decoded in a split
_ENDS = {b"\x89P": b"IEND", b"\xff\xd8": b"\xff\xd9"}  # by how a PNG or JPEG starts, what is near its end
_SHOWN = 3  # faults of one kind that are spelt out


@dataclass(frozen=True)
class FrameFacts:
    count: int
    headers_read: int  # which `sizes` and `formats` are counted over
    decoded: int
    sizes: dict[str, int]  # as stored, before any EXIF turn
    formats: dict[str, int]
    broken: list[str]


@dataclass(frozen=True)
class LabelFacts:
    count: int
    decoded: int  # which all below is counted over
    sizes: dict[str, int]
    forms: dict[str, int]
    label_format: str
    classes: str | None  # where the names came from. With none, `shares` is by value or colour
    shares: dict[str, float]  # percent of the pixels
    ignored: float | None
    stray_pixels: int
    broken: list[str]


class _Label(NamedTuple):
    size: Size
    form: str
    label_format: str
    pixels: dict[str | None, int]  # None is 'ignored'
    stray: int = 0
    fault: str = ""


def check_frames(
    paths: list[Path], pixels: int | None, problems: list[str], bits: int | None = None
) -> FrameFacts:
    """Decode about this many `pixels` of the frames, or all of them, and add what is wrong to `problems`."""
    headers, faults = _headers(paths if pixels is None else spread(paths, HEADERS))
    chosen = _chosen(paths, [size for size, _ in headers], pixels)
    for path, fault in zip(
        chosen, track(prefetch(partial(_fault, bits), chosen), "Reading frames", len(chosen)), strict=True
    ):
        if fault:
            faults[path] = fault
    problems += _spelt_out(faults, "frames")
    sizes, formats = _counted(size for size, _ in headers), _counted(kind for _, kind in headers)
    return FrameFacts(len(paths), len(headers), len(chosen), sizes, formats, sorted(map(str, faults)))


def check_labels(
    pairs: list[Pair], classes: Classes | None, source: str | None, pixels: int | None, problems: list[str]
) -> LabelFacts:
    # One file of an export may hold many frames' labels, and is no image to glance at.
    by_label = {pair.image if isinstance(pair, AnnotatedPair) else pair.label: pair for pair in pairs}
    chosen = _chosen(list(by_label), [size for size, _ in _headers(spread(list(by_label), 20))[0]], pixels)
    each = prefetch(partial(_label, classes), map(by_label.__getitem__, chosen))
    faults, read, counts = {}, [], Counter[str | None]()
    for path, label in zip(chosen, track(each, "Reading labels", len(chosen)), strict=True):
        if fault := label if isinstance(label, str) else label.fault:
            faults[path] = fault
        if not isinstance(label, str):
            counts.update(label.pixels)
            read.append(label._replace(pixels={}))
    problems += _spelt_out(faults, "labels")
    total = counts.total() or 1
    names = classes.names if classes and counts else [name for name, _ in counts.most_common(MAX_CLASSES)]
    shares = {str(name): 100 * counts[name] / total for name in names}
    if classes and counts and sum(map(bool, shares.values())) < 2:
        held = listing(f"'{name}'" for name, share in shares.items() if share) or "no class"
        problems.append(
            f"The labels read in {pairs[0].label.parent} hold {held} and nothing else that counts. "
            "Check the classes and --label-format."
        )
    return LabelFacts(
        count=len(by_label),
        decoded=len(chosen),
        sizes=_counted(label.size for label in read),
        forms=_counted(label.form for label in read),
        label_format=next(iter(_counted(label.label_format for label in read)), pairs[0].label_format),
        classes=source,
        shares=shares,
        ignored=100 * counts[None] / total if classes and counts else None,
        stray_pixels=sum(label.stray for label in read),
        broken=sorted(map(str, faults)),
    )


def _headers(paths: list[Path]) -> tuple[list[tuple[Size, str]], dict[Path, str]]:
    headers, faults = [], {}
    for path in paths:
        if (tiff := read_tiff(path)) and (is_large(tiff) or tiff.bits > 8 or not tiff.pillow_channels):
            headers.append((Size(tiff.width, tiff.height), f"TIFF {tiff.channels}×{tiff.bits} bits"))
            continue
        try:
            with open_image(path) as image:
                headers.append((Size(*image.size), f"{image.format} {image.mode}"))
        except InputError as error:
            faults[path] = str(error)
    return headers, faults


def _chosen(paths: list[Path], sizes: list[Size], pixels: int | None) -> list[Path]:
    """The files to decode: an even sample, and those that seem to be cut short."""
    if pixels is None:
        return paths
    each = sum(size.width * size.height for size in sizes) // max(1, len(sizes))
    count = min(MOST, max(FEWEST, pixels // max(1, each)))
    suspects = [path for path in paths if not _ends_well(path)]
    # Some cameras append data to every sound file, so where there are very many, the smallest go first.
    return sorted({*spread(paths, count), *sorted(suspects, key=_bytes)[: max(count, 20)]})


def _ends_well(path: Path) -> bool:
    with suppress(OSError):
        if (size := _bytes(path)) > 16:
            with path.open("rb", buffering=0) as file:
                start = file.read(8)
                file.seek(-16, os.SEEK_END)
                if start[:2] in _ENDS:
                    return _ENDS[start[:2]] in file.read(16)
            if start.startswith(b"RIFF"):
                return int.from_bytes(start[4:], "little") + 8 <= size
            if start.startswith(b"BM"):
                return int.from_bytes(start[2:6], "little") <= size
            return start.startswith((b"II", b"MM"))  # a TIFF states no length
    return False


def _bytes(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _fault(bits: int | None, path: Path) -> str:
    """Of a large TIFF only a few windows are read."""
    try:
        if is_large(tiff := read_tiff(path)):
            with raster_frame(path, PixelFormat()) as raster:
                values, stated = raster.sample(), tiff and tiff.stated_bits
        else:
            values, stated = read_values(path)
        depth_of(values, stated or bits, path)
    except (InputError, UnavailableError) as error:
        return str(error)
    return ""


def _label(classes: Classes | None, pair: Pair) -> _Label | str:
    """What the label holds, or why it cannot be opened."""
    if is_large(read_tiff(pair.image)):
        return _in_middle(classes, pair)
    if classes and isinstance(pair, AnnotatedPair):
        return _annotation(classes, pair)
    try:
        stored = read_stored(pair.label)
    except InputError as error:
        return str(error)
    label = _Label(Size.of(stored.pixels), stored.form, _format(stored, pair.label_format), {})
    try:
        if classes is None:
            label = label._replace(pixels=_values(stored))
        else:
            labels, stray = pair.labels(classes, label.size)
            label = label._replace(pixels=_by_name(labels, classes), stray=stray)
        if _headers([pair.image])[0] and pair.possible_turn()[0] == UPRIGHT:
            pair.check_shapes(upright_size(pair.image), label.size)
        elif classes and not _fault(None, pair.image):
            pair.read(classes)
    except InputError as error:
        return label._replace(fault=str(error))
    return label


def _in_middle(classes: Classes | None, pair: Pair) -> _Label | str:
    """Of a label that is too large to read whole."""
    with scratch_folder() as folder:
        try:
            piece = middle_piece(pair, folder)
        except (InputError, UnavailableError) as error:
            return str(error)
        found = _label(classes, piece)
    return found if isinstance(found, str) else found._replace(size=upright_size(pair.image))


def _annotation(classes: Classes, pair: AnnotatedPair) -> _Label | str:
    try:
        labels, stray = pair.read(classes)[1]
    except InputError as error:
        return str(error)
    held = "class names" if pair.annotation.class_names else "class-ids"
    return _Label(Size.of(labels), pair.annotation.form, held, _by_name(labels, classes), stray)


def _by_name(labels: Labels, classes: Classes) -> dict[str | None, int]:
    return {None if at == IGNORE else classes.names[at]: count for at, count in tally(labels).items()}


def _format(stored: Stored, given: str) -> str:
    pixels = stored.pixels
    if pixels.ndim == 3 and given != "synthia-ids" and (pixels != pixels[..., :1]).any():
        return "colours"
    return next((name for name in (given, stored.promises) if name in cityscapes.IDS), "class-ids")


def _values(stored: Stored) -> dict[str | None, int]:
    colours = stored.pixels.ndim == 3
    counts = Counter(tally(packed(stored.pixels[::2, ::2]) if colours else stored.pixels))
    return {str(unpacked(value) if colours else value): n for value, n in counts.most_common(MAX_CLASSES)}


def _counted(items: Iterable[object]) -> dict[str, int]:
    return dict(Counter(map(str, items)).most_common())


def _spelt_out(faults: dict[Path, str], what: str) -> list[str]:
    """The first few faults that differ in more than the file's name, and a count of the rest."""
    distinct = {fault.replace(str(path), "")[:16]: path for path, fault in reversed(faults.items())}
    shown = sorted(distinct.values())[:_SHOWN]
    rest = [path.name for path in sorted(faults) if path not in shown]
    more = [f"{len(rest)} more {what} cannot be used: {listing(rest)}"] if rest else []
    return [*(faults[path] for path in shown), *more]
