"""Everything that can be measured on this machine, loaded, and why the rest cannot be."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from urma.benchmarks.measure import Segment, Task
from urma.benchmarks.results import Skipped
from urma.benchmarks.run_models import RunModel, models_of
from urma.benchmarks.subject import Subject
from urma.data.images import Frame, Labels, resize_frame
from urma.data.pixels import PixelFormat
from urma.data.tiles import chosen_tiling
from urma.errors import InputError, UnavailableError, UsageError, require
from urma.runs.folder import Run, export_folder_of, open_run
from urma.runtime import ModelInfo, Segmenter
from urma.runtime.backends.runner import gpu_index
from urma.runtime.backends.selection import BACKENDS, EXPORTS, candidates
from urma.runtime.backends.tensorrt.library import find_gpu
from urma.runtime.info import LABELS
from urma.system import hardware

# A run's INT8 files are slow or refused on each other's hardware.
_ONLY_FOR = {EXPORTS["cpu"]["int8"]: ("cpu", "CPUs"), EXPORTS["cuda"]["int8"]: ("tensorrt", "TensorRT")}


@dataclass(frozen=True)
class Entry:
    """One way to run one file. It is plain data, so that another process can load it too."""

    path: str  # for torch, a RunModel's weights
    backend: str
    device: str | None
    threads: int | None
    precision: str | None = None
    tile: str | None = None
    size: str | None = None  # of frames, before they are tiled


@dataclass(frozen=True)
class Entrant:
    """An entry, loaded. Its entry now names the device and the threads that were chosen."""

    entry: Entry
    info: ModelInfo
    segment: Segment
    segment_batch: Callable[[Sequence[Frame]], object]
    network: Callable[[Frame], Task]  # resizes the frame now, and leaves the network to be run
    name: str = ""  # of its model
    file: str = ""  # as the report names it
    run: Path = Path()
    identity: str = ""  # in torch, the same for two that compute the same
    onnx: Path | None = None  # the file, where the model that torch feeds is one
    table: Labels | None = None  # from its classes to the report's, where those differ

    def given(self, frames: PixelFormat) -> "Entrant":
        """For frames that are read as another entrant takes them."""
        own = self.info.pixels
        if (own.channels, own.dtype) == (frames.channels, frames.dtype):
            return self
        fitted = partial(own.fitted, name=f"A frame for {self.entry.path}")
        return replace(
            self,
            segment=lambda frame: self.segment(fitted(frame)),
            segment_batch=lambda batch: self.segment_batch(list(map(fitted, batch))),
            network=lambda frame: self.network(fitted(frame)),
        )

    def labels(self, frame: Frame) -> Labels:
        """In the report's classes."""
        labels = self.segment(frame)
        return labels if self.table is None else self.table[self.checked(labels, len(self.table))]

    def checked(self, labels: Labels, classes: int) -> Labels:
        if labels.max() >= classes:
            raise InputError(
                f"{self.entry.path} gave the label {labels.max()}, but there are only {classes} classes. "
                "Pass --classes with one class for each of its outputs."
            )
        return labels

    def tasks(self, frames: Sequence[Frame]) -> dict[str, Task]:
        """What is timed. Each task goes round the frames, which are in memory, so that no disk is timed."""
        stream, networks = itertools.cycle(frames), itertools.cycle([self.network(one) for one in frames])
        tasks: dict[str, Task] = {
            "frame": lambda: self.segment(next(stream)),
            "network": lambda: next(networks)(),
        }
        if self.info.batch > 1:
            tasks["batch"] = lambda: self.segment_batch(list(itertools.islice(stream, self.info.batch)))
        return tasks


def load(entry: Entry, stack: ExitStack) -> Entrant:
    """`stack` closes the entrant."""
    if entry.backend == "torch":
        return _load_torch(entry, stack)
    segmenter = Segmenter(
        entry.path,
        backend=entry.backend,
        device=entry.device,
        threads=entry.threads,
        precision=entry.precision,
        tile=entry.tile,
        size=entry.size,
    )
    stack.enter_context(segmenter)
    return Entrant(
        replace(entry, device=segmenter.device),
        replace(segmenter.info, tiling=segmenter.tiling),
        segmenter,
        segmenter.predict,
        lambda frame: partial(segmenter.run, segmenter.prepare(frame), [LABELS]),
        segmenter.info.model,
    )


def enter(
    subject: Subject, backend: str | None, device: str | None, threads: int | None, stack: ExitStack
) -> tuple[list[Entrant], list[Skipped]]:
    """Load every entrant now, so that a damaged file is found before the long work."""
    found: list[Entrant | Skipped] = []
    paths = [subject.path]
    if subject.run and not subject.bare:
        found += _in_torch(subject, subject.run, device, threads, stack)
    if subject.path.is_dir():
        paths, absent = _exports(export_folder_of(subject.path))
        found += absent
    threads = next((one.entry.threads for one in found if isinstance(one, Entrant)), threads)
    for path in paths:
        for name, kind in candidates(path):
            entry = Entry(
                str(path), name, device or kind, threads or hardware.cores(), None, subject.tile, subject.size
            )
            if reason := _left_out(subject, entry, kind, backend):
                found.append(Skipped(name, kind, subject.name_of(path), reason))
            else:
                found += _exported(subject, entry, stack)
    entrants = [
        replace(one, file=subject.name_of(one.onnx or Path(one.entry.path)))
        for one in found
        if isinstance(one, Entrant)
    ]
    skipped = [one for one in found if isinstance(one, Skipped)]
    if not entrants:
        reasons = " ".join(dict.fromkeys(one.reason.rstrip(".") + "." for one in skipped))
        raise UnavailableError(f"{subject.path} cannot run on this machine. {reasons}")
    return entrants, skipped


def describe_hardware(entrants: list[Entrant]) -> dict[str, object]:
    """The processor, and the name of the GPU if any entrant runs on one."""
    on_gpu = next((one.entry for one in entrants if one.entry.device != "cpu"), None)
    gpu = None
    if on_gpu and on_gpu.backend == "torch":
        import torch

        gpu = torch.cuda.get_device_name(on_gpu.device)
    elif on_gpu and (found := find_gpu(gpu_index(str(on_gpu.device)))):
        gpu = found.name
    return hardware.describe() | {"gpu": gpu}


def _exports(folder: Path) -> tuple[list[Path], list[Skipped]]:
    suffixes = {name: backend.suffixes[0] for name, backend in reversed(BACKENDS.items())}
    paths, absent = [], []
    for suffix in dict.fromkeys(suffixes.values()):
        found = sorted(folder.glob(f"[!.]*{suffix}"), key=lambda path: (len(path.name), path))
        paths += found
        if not found:
            needs = ", with urma[gpu] or urma[rtx] installed" if suffix == ".engine" else ""
            reason = f"The run has no {suffix} file. urma export writes one{needs}."
            absent += [Skipped(name, None, None, reason) for name in suffixes if suffixes[name] == suffix]
    return paths, absent


def _left_out(subject: Subject, entry: Entry, kind: str, backend: str | None) -> str | None:
    if not str(entry.device).startswith(kind):
        return f"Only {entry.device} was asked for."
    if backend not in (None, entry.backend):
        return f"Only {backend} was asked for."
    place, name = _ONLY_FOR.get(Path(entry.path).stem, (kind, ""))
    return None if subject.path.is_file() or place in (kind, entry.backend) else f"It is made for {name}."


def _exported(subject: Subject, entry: Entry, stack: ExitStack) -> Iterator[Entrant | Skipped]:
    """The file as it is, and then in bf16 where the back end has that."""
    try:
        yield (entrant := _as_product(subject, load(entry, stack)))
        if entrant.info.precision == "fp32" and BACKENDS[entry.backend].bf16_runner:
            yield _as_product(subject, load(replace(entry, precision="bf16"), stack))
    except (UnavailableError, UsageError) as error:
        if isinstance(error, UsageError) and not entry.tile:  # a file may take another size than the tile
            raise
        yield Skipped(entry.backend, entry.device, subject.name_of(Path(entry.path)), str(error))


def _as_product(subject: Subject, entrant: Entrant) -> Entrant:
    """A run's files stand beside its own weights, also where it kept the source model and they say so."""
    if subject.bare or not subject.run or entrant.info.model != "source":
        return entrant
    return replace(entrant, name=subject.run.product, info=replace(entrant.info, model=subject.run.product))


def _in_torch(
    subject: Subject, run: Run, device: str | None, threads: int | None, stack: ExitStack
) -> list[Entrant | Skipped]:
    def loaded(one: RunModel) -> Entrant:
        entrant = load(
            Entry(str(one.weights), "torch", device, threads, None, subject.tile, subject.size), stack
        )
        return replace(entrant, name=one.name, info=replace(entrant.info, model=one.model, pixels=run.pixels))

    try:
        require("adapt", "Running the weights before export", "torch", "safetensors")
        return list(map(loaded, models_of(run)))
    except UnavailableError as error:
        return [Skipped("torch", None, None, str(error))]


def _load_torch(entry: Entry, stack: ExitStack) -> Entrant:
    import torch

    from urma.adapt.commands.scale import use_tiling
    from urma.adapt.compute.devices import pick_device
    from urma.adapt.models.model import check_runs, load_model
    from urma.adapt.state.resume import model_hashes

    home, device = Run(Path(entry.path).parent, {}), pick_device(entry.device)
    if device.type == "cuda":  # cuDNN would otherwise compute the fp32 rows in TF32
        stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
    if entry.threads:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(entry.threads)
    is_source = Path(entry.path) == home.source_weights
    model = load_model(home.model_file) if is_source else load_model(home.folder)
    size = model.size or open_run(home.folder).size
    if (tiling := chosen_tiling(entry.tile, entry.size, usual := model.tiling)) != usual:
        size = tiling.tile if tiling and not (usual and usual.tile == tiling.tile) else size
        use_tiling(model, tiling)
        check_runs(model, size)
    identity = f"{size} {tiling} {model_hashes(model)}"
    segment = partial(model.to(device).segment, size=size)
    return Entrant(
        replace(entry, device=str(device), threads=torch.get_num_threads()),
        ModelInfo(names=model.classes.names, size=size, precision="fp32", tiling=tiling),
        segment,
        lambda frames: list(map(segment, frames)),
        # A frame that has the working size is not resized.
        lambda frame: partial(model.segment_whole, resize_frame(frame, size, model.resize), size),
        identity=identity,
        onnx=next(iter(model.code.values())) if model.file.is_onnx else None,
    )
