"""How much faster urma's files are than two hand-written deployments, from frame in to labels out.

python -m scripts.deploy_speed --run RUN --data DIR --city NAME --out FILE.json
python -m scripts.deploy_speed --arch deeplabv2-resnet101 --size 1024x512 --data DIR ...
python -m scripts.deploy_speed --teacher MODEL --size 896x272 --speedup 5 --data DIR ...

For a student, the hand-written deployment is its teacher's, at the teacher's size.
On a busy machine, take one thread and read the ratio of processor times.
"""

import itertools
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter, process_time, sleep
from typing import Any

import click
import torch

from scripts.deploy_rivals import MATRIX_SIDE, Baseline, PlainTorch, TimedSegmenter, matrix_products
from urma.adapt.commands.budget import Budget, Candidates
from urma.adapt.models.deeplab import ARCHITECTURES
from urma.adapt.models.model import Model, load_model
from urma.adapt.models.model_file import IMAGENET, ModelFile
from urma.adapt.models.students import Candidate, operations
from urma.adapt.settings import check_number
from urma.data.datasets import City, find_city
from urma.data.images import Frame, Size, SizeLike, parse_size, read_frame, resize_frame
from urma.errors import InputError, UnavailableError, UrmaError, UsageError, suggestion
from urma.export.agreement import sum_of
from urma.export.drafts import Draft
from urma.export.record import intact_files
from urma.metrics.scores import Confusion, confusion, mean_iou
from urma.runs.folder import open_run
from urma.runtime.backends.onnxruntime_runner import has_cuda
from urma.runtime.backends.selection import BACKENDS, candidates
from urma.runtime.backends.tensorrt.library import find_gpu
from urma.runtime.onnx_metadata import read_info
from urma.system import hardware
from urma.system.files import StrPath, write_json

FORMAT = 1
ROUNDS = 8
TURN_SECONDS = 0.5  # each turn has calls until this has passed
PAUSE_SECONDS = 0.1  # for the last turn's threads, which spin a while before they sleep
TIMED_FRAMES = 16
MIOU_LOSS = 1.0
_FP32, _FP16, _INT8 = "model.onnx", "model.fp16.onnx", "model.int8.onnx"
_ONNX_FILES = {"cpu": (_FP32, _INT8), "cuda": (_FP32, _FP16)}
_BASELINE, _TORCH = "baseline", "plain torch"
_COLUMNS = {
    "median ms": ("median_ms", "{:.2f}"),
    "frames/s": ("frames_a_second", "{:.1f}"),
    "vs baseline": ("ratio", "{:.2f}×"),
    "vs torch": ("torch_ratio", "{:.2f}×"),
    "by CPU": ("cpu_ratio", "{:.2f}×"),
    "mIoU": ("miou", "{:.1f}"),
    "outside": ("outside_network_percent", "{:.1f}%"),
    "matrix rate": ("matrix_rate_percent", "{:.0f}%"),
}


@dataclass(frozen=True)
class Setup:
    city: City
    threads: int
    rounds: int = ROUNDS
    device: str = "cpu"
    frame_size: Size | None = None  # that the timed frames are resized to beforehand


@dataclass
class Rival:
    file: str
    segment: Baseline | PlainTorch | TimedSegmenter
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    network_seconds: list[float] = field(default_factory=list)
    frames_a_second: list[float] = field(default_factory=list)
    miou: float | None = None


def run_speed(run: StrPath, setup: Setup) -> dict[str, Any]:
    """Time and score the files that `urma export RUN --fp16 --int8` wrote."""
    opened = open_run(run)
    files = intact_files(opened.export_folder)
    info = read_info(opened.export_folder / _FP32) if _FP32 in files else None
    if info is None or info.batch_for(1) > 1 or info.dynamic or info.network_size:
        raise InputError(f"The run {opened.folder} has no plain export. Run urma export --int8 --fp16.")
    names = [name for name in files if name in _ONNX_FILES[setup.device] or name.endswith(".engine")]
    paths = [opened.export_folder / name for name in names]
    teacher = None
    if opened.product == "student":
        teacher = _by_hand(load_model(opened, "teacher"), parse_size(opened.record["teacher_size"]))
    result = _race(load_model(opened), info.size, paths, setup, scored=True, teacher=teacher)
    kept = list(files[_INT8].kept_in_fp32) if _INT8 in files else []
    return {**result, "weights": opened.product, "kept_in_fp32": kept}


def architecture_speed(arch: str, size: SizeLike, setup: Setup) -> dict[str, Any]:
    """Latency alone: the weights are random, so no label is scored and no layer is left in fp32."""
    if arch not in ARCHITECTURES:
        raise UsageError(f"Unknown architecture '{arch}'. {suggestion(arch, ARCHITECTURES)}")
    torch.manual_seed(0)
    model = Model(ModelFile(Path(arch), arch, "cityscapes-19", "head", input=IMAGENET))
    return _race_untrained(model, parse_size(size), setup)


def budget_speed(teacher: StrPath, size: SizeLike, speedup: float, setup: Setup) -> dict[str, Any]:
    """Latency alone, of the student that `urma distil --speedup` would choose here, before it is trained."""
    (budget := Budget(speedup)).check(None, None)
    ladder = Candidates(load_model(teacher), parse_size(size), read_frame(setup.city.frames("test")[0]))
    by_hand = _by_hand(ladder.teacher, ladder.size)
    timed = budget.choose(ladder)
    student = Candidate(timed["chosen"]["student"], parse_size(timed["chosen"]["size"]))
    result = _race_untrained(ladder.untrained(student), student.size, setup, by_hand)
    return {**result, "speedup": speedup, "timings": timed["timings"]}


def _by_hand(teacher: Model, size: Size) -> tuple[Model, Size]:
    if teacher.file.is_onnx:
        raise InputError(
            f"The teacher {teacher.name} is an ONNX file, so it has no baseline. Use urma bench."
        )
    return teacher, size


def _race_untrained(
    model: Model, size: Size, setup: Setup, teacher: tuple[Model, Size] | None = None
) -> dict[str, Any]:
    draft = Draft(model, size, read_frame(setup.city.frames("test")[0]))
    with tempfile.TemporaryDirectory() as folder:
        paths = [draft.write(Path(folder, name)) for name in _ONNX_FILES[setup.device]]
        result = _race(model, size, paths, setup, scored=False, teacher=teacher)
    return {**result, "weights": "random", "kept_in_fp32": []}


def _race(
    model: Model,
    size: Size,
    paths: list[Path],
    setup: Setup,
    *,
    scored: bool,
    teacher: tuple[Model, Size] | None = None,
) -> dict[str, Any]:
    """The rivals and the matrix products take turns, so that other load falls on them alike."""
    city, threads = setup.city, setup.threads
    frames = [read_frame(path) for path in city.frames("test")[:TIMED_FRAMES]]
    frames = [resize_frame(frame, setup.frame_size or Size.of(frame)) for frame in frames]
    by_hand = teacher or (model, size)
    gigaops, baseline_gigaops = operations(model, size) / 1e9, operations(*by_hand) / 1e9
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        in_torch = PlainTorch(*by_hand, threads, setup.device if torch.cuda.is_available() else "cpu")
        rivals = [Rival(_BASELINE, Baseline(*by_hand, threads, setup.device)), Rival(_TORCH, in_torch)]
        skipped = []
        for path, backend, device, precision in _ways(paths, setup.device):
            try:
                segmenter = TimedSegmenter(
                    path, backend=backend, device=device, threads=threads, precision=precision
                )
                rivals.append(Rival(path.name, stack.enter_context(segmenter)))
            except UnavailableError as error:
                reason = str(error).replace(str(path), path.name)
                skipped.append({"file": path.name, "backend": backend, "device": device, "reason": reason})
        if scored:
            _score(rivals, model, city)
        backends = {rival.segment.backend for rival in rivals}
        calls = matrix_products(threads, backends) if setup.device == "cpu" else ()
        products = [(precision, call, list[float]()) for precision, call in calls]
        for _round in range(setup.rounds):
            for rival in rivals:
                _take_turn(rival, frames)
                rival.frames_a_second.append(_throughput(rival.segment, frames))
            for _, call, seconds in products:
                seconds.extend(passed for passed, _ in _turn(call))
        fast_paths = [getattr(rival.segment, "fast_path", None) for rival in rivals]
    rates = {"fp32": 0.0, "int8": 0.0}
    for precision, _, seconds in products:
        rates[precision] = max(rates[precision], 2 * MATRIX_SIDE**3 / statistics.median(seconds) / 1e9)
    rows: list[dict[str, Any]] = [
        _row(one, rivals[0], rivals[1], baseline_gigaops if place < 2 else gigaops, rates)
        | {"fast_path": way}
        for place, (one, way) in enumerate(zip(rivals, fast_paths, strict=True))
    ]
    exact = next(row for row in rows if row["file"] == (_FP32 if teacher else _BASELINE))
    fair = [row for row in rows[2:] if not scored or row["miou"] >= exact["miou"] - MIOU_LOSS]
    return {
        "format": FORMAT,
        "model": model.name,
        "size": str(size),
        "teacher": teacher
        and {"model": teacher[0].name, "size": str(by_hand[1]), "gigaops_a_frame": baseline_gigaops},
        "city": city.name,
        "frame_sizes": sorted({str(Size.of(frame)) for frame in frames}),
        "gigaops_a_frame": gigaops,
        "matrix_gigaops_a_second": rates,
        "ratio": max((row["ratio"] for row in fair), default=None),
        "rows": rows,
        "skipped": skipped,
        **hardware.describe(),
        # Linux still lists those that hide_extensions.c hides.
        "features": [
            flag
            for flag in hardware.features()
            if torch.cpu.get_capabilities()[flag.replace("512f", "512_f")]
        ],
        "gpu": gpu.name if setup.device != "cpu" and (gpu := find_gpu()) else None,
        "threads": threads,
        "versions": hardware.versions(),
    }


def _ways(paths: list[Path], wanted: str) -> Iterator[tuple[Path, str, str, str | None]]:
    for path in paths:
        for backend, device in candidates(path):
            if device != wanted:
                continue
            yield path, backend, device, None
            if path.name == _FP32 and BACKENDS[backend].bf16_runner:
                yield path, backend, device, "bf16"


def _score(rivals: list[Rival], model: Model, city: City) -> None:
    classes = len(model.classes)
    matrices: list[list[Confusion]] = [[] for _ in rivals]
    for pair in city.labelled("test").pairs:
        frame, truth = pair.read(model.classes)
        for rival, found in zip(rivals, matrices, strict=True):
            found.append(confusion(truth.labels, rival.segment(frame), classes))
    for rival, found in zip(rivals, matrices, strict=True):
        rival.miou = mean_iou(sum_of(found))


def _take_turn(rival: Rival, frames: list[Frame]) -> None:
    stream = itertools.islice(itertools.cycle(frames), len(rival.seconds), None)
    for seconds, cpu_seconds in _turn(lambda: rival.segment(next(stream))):
        rival.cpu_seconds.append(cpu_seconds)
        rival.seconds.append(seconds)
        rival.network_seconds.append(rival.segment.network_seconds)


def _throughput(segment: Callable[[Frame], object], frames: list[Frame]) -> float:
    """Frames a second, from the first frame in to the last labels out. A baseline takes them in a loop."""
    sleep(PAUSE_SECONDS)
    start = perf_counter()
    more = itertools.takewhile(lambda _: perf_counter() - start < TURN_SECONDS, itertools.cycle(frames))
    source = itertools.chain(frames[:1], more)
    results = segment.stream(source) if isinstance(segment, TimedSegmenter) else map(segment, source)
    return sum(1 for _ in results) / (perf_counter() - start)


def _turn(call: Callable[[], object]) -> Iterator[tuple[float, float]]:
    """The wall and processor seconds of each call but the first, which refills the caches."""
    sleep(PAUSE_SECONDS)
    call()
    total = 0.0
    while total < TURN_SECONDS:
        cpu_start, start = process_time(), perf_counter()
        call()
        seconds = perf_counter() - start
        total += seconds
        yield seconds, process_time() - cpu_start


def _row(
    rival: Rival, baseline: Rival, in_torch: Rival, gigaops: float, rates: dict[str, float]
) -> dict[str, Any]:
    median, network = statistics.median(rival.seconds), statistics.median(rival.network_seconds)
    calls = zip(rival.seconds, rival.network_seconds, strict=True)
    outside = statistics.median(100 * (1 - inside / whole) for whole, inside in calls)
    matrix_rate = rates.get(rival.segment.precision) if rival.segment.device == "cpu" else None
    return {
        "file": rival.file,
        "backend": rival.segment.backend,
        "device": rival.segment.device,
        "precision": rival.segment.precision,
        "miou": rival.miou,
        "median_ms": 1000 * median,
        "ratio": statistics.median(baseline.seconds) / median,
        "torch_ratio": statistics.median(in_torch.seconds) / median,
        "frames_a_second": statistics.median(rival.frames_a_second),
        "cpu_ms": 1000 * statistics.median(rival.cpu_seconds),
        "cpu_ratio": statistics.median(baseline.cpu_seconds) / statistics.median(rival.cpu_seconds),
        "network_ms": 1000 * network or None,  # where it is not timed apart
        "outside_network_percent": outside if network else None,
        "gigaops_a_second": gigaops / network if network else None,
        "matrix_rate_percent": 100 * gigaops / network / matrix_rate if network and matrix_rate else None,
        "calls_ms": [round(1000 * seconds, 3) for seconds in rival.seconds],
    }


def _show(result: dict[str, Any]) -> None:
    machine = result["gpu"] or f"{result['processor']}, with {', '.join(result['features'])}"
    click.echo(f"{result['model']} at {result['size']} on {machine}")
    click.echo(f"{'':44}" + "".join(f"{title:>{len(title) + 2}}" for title in _COLUMNS))
    for row in result["rows"]:
        cells = (
            f"{'–' if row[key] is None else form.format(row[key]):>{len(title) + 2}}"
            for title, (key, form) in _COLUMNS.items()
        )
        click.echo(
            f"{row['file']:22}{row['backend']:12}{row['device']:5}{row['precision']:5}{''.join(cells)}"
        )


@click.command()
@click.option("--run", metavar="RUN", help="A run that was exported with --int8, or --fp16 for a GPU.")
@click.option("--arch", metavar="NAME", help="In place of a run: an architecture with random weights.")
@click.option("--teacher", metavar="MODEL", help="Or else a model, whose student is timed untrained.")
@click.option("--speedup", default=5.0, show_default=True, help="The budget of that student.")
@click.option("--size", default="1024x512", show_default=True, metavar="WxH", help="Of --arch or --teacher.")
@click.option("--data", required=True, metavar="DIR")
@click.option("--city", required=True, metavar="NAME", help="Its test frames are timed at their own size.")
@click.option("--frame-size", metavar="WxH", help="Resize the timed frames to this beforehand.")
@click.option("--device", type=click.Choice(list(_ONNX_FILES)), help="[default: the best one present]")
@click.option("--threads", default=hardware.cores(), help="[default: every core]")
@click.option("--rounds", default=ROUNDS, show_default=True, help="Turns of each rival.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, metavar="FILE.json")
def main(
    run: str | None,
    arch: str | None,
    teacher: str | None,
    speedup: float,
    size: str,
    data: str,
    city: str,
    frame_size: str | None,
    device: str | None,
    threads: int,
    rounds: int,
    out: Path,
) -> None:
    """Time urma's files on every back end against two hand-written deployments."""
    if sum(map(bool, (run, arch, teacher))) != 1:
        raise click.UsageError("Give one of --run, --arch and --teacher.")
    try:
        check_number("rounds", rounds, 1, 1000)
        check_number("threads", threads, 1, 1024)
        device = device or ("cuda" if find_gpu() and has_cuda() else "cpu")
        setup = Setup(
            find_city(data, city), threads, rounds, device, parse_size(frame_size) if frame_size else None
        )
        if run:
            result = run_speed(run, setup)
        elif teacher:
            result = budget_speed(teacher, size, speedup, setup)
        else:
            result = architecture_speed(str(arch), size, setup)
    except UrmaError as error:
        raise click.ClickException(str(error)) from None
    write_json(out, result)
    _show(result)
    if not run:
        click.echo("The weights are random, so this is latency alone.")
    click.echo(f"Wrote {out}")


if __name__ == "__main__":
    main()
