"""How much faster urma's files are than a hand-written deployment, from frame in to labels out.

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

from scripts.deploy_rivals import MATRIX_SIDE, Baseline, TimedSegmenter, matrix_products
from urma.adapt.commands.budget import Budget, Candidates
from urma.adapt.models.deeplab import ARCHITECTURES
from urma.adapt.models.model import Model, load_model
from urma.adapt.models.model_file import IMAGENET, ModelFile
from urma.adapt.models.students import Candidate, operations
from urma.adapt.settings import check_number
from urma.data.datasets import City, find_city
from urma.data.images import Frame, Size, SizeLike, parse_size, read_frame
from urma.errors import InputError, UnavailableError, UrmaError, UsageError, suggestion
from urma.export.agreement import sum_of
from urma.export.drafts import Draft
from urma.export.record import intact_files
from urma.metrics.scores import Confusion, confusion, mean_iou
from urma.runs.folder import open_run
from urma.runtime.backends.selection import BACKENDS, candidates
from urma.runtime.onnx_metadata import read_info
from urma.system import hardware
from urma.system.files import StrPath, write_json

FORMAT = 1
ROUNDS = 8
TURN_SECONDS = 0.5  # each turn has calls until this has passed
PAUSE_SECONDS = 0.1  # for the last turn's threads, which spin a while before they sleep
TIMED_FRAMES = 16
MIOU_LOSS = 1.0
_FP32, _INT8 = "model.onnx", "model.int8.onnx"


@dataclass
class Rival:
    file: str
    segment: Baseline | TimedSegmenter
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    network_seconds: list[float] = field(default_factory=list)
    miou: float | None = None


def run_speed(run: StrPath, city: City, threads: int, rounds: int = ROUNDS) -> dict[str, Any]:
    """Time and score the files that `urma export RUN --int8` wrote."""
    opened = open_run(run)
    files = intact_files(opened.export_folder)
    info = read_info(opened.export_folder / _FP32) if {_FP32, _INT8} <= files.keys() else None
    if info is None or info.batch > 1 or info.dynamic or info.network_size:
        raise InputError(f"The run {opened.folder} has no plain INT8 export. Run urma export --int8 on it.")
    names = [name for name in files if name in (_FP32, _INT8) or name.endswith(".engine")]
    paths = [opened.export_folder / name for name in names]
    teacher = None
    if opened.product == "student":
        teacher = _by_hand(load_model(opened, "teacher"), parse_size(opened.record["teacher_size"]))
    result = _race(load_model(opened), info.size, paths, city, threads, rounds, scored=True, teacher=teacher)
    return {**result, "weights": opened.product, "kept_in_fp32": list(files[_INT8].kept_in_fp32)}


def architecture_speed(
    arch: str, size: SizeLike, city: City, threads: int, rounds: int = ROUNDS
) -> dict[str, Any]:
    """Latency alone: the weights are random, so no label is scored and no layer is left in fp32."""
    if arch not in ARCHITECTURES:
        raise UsageError(f"Unknown architecture '{arch}'. {suggestion(arch, ARCHITECTURES)}")
    torch.manual_seed(0)
    model = Model(ModelFile(Path(arch), arch, "cityscapes-19", "head", input=IMAGENET))
    return _race_untrained(model, parse_size(size), city, threads, rounds)


def budget_speed(
    teacher: StrPath, size: SizeLike, speedup: float, city: City, threads: int, rounds: int = ROUNDS
) -> dict[str, Any]:
    """Latency alone, of the student that `urma distil --speedup` would choose here, before it is trained."""
    (budget := Budget(speedup)).check(None, None)
    ladder = Candidates(load_model(teacher), parse_size(size), read_frame(city.frames("test")[0]))
    by_hand = _by_hand(ladder.teacher, ladder.size)
    timed = budget.choose(ladder)
    student = Candidate(timed["chosen"]["student"], parse_size(timed["chosen"]["size"]))
    result = _race_untrained(ladder.untrained(student), student.size, city, threads, rounds, by_hand)
    return {**result, "speedup": speedup, "timings": timed["timings"]}


def _by_hand(teacher: Model, size: Size) -> tuple[Model, Size]:
    if teacher.file.is_onnx:
        raise InputError(
            f"The teacher {teacher.name} is an ONNX file, so it has no baseline. Use urma bench."
        )
    return teacher, size


def _race_untrained(
    model: Model, size: Size, city: City, threads: int, rounds: int, teacher: tuple[Model, Size] | None = None
) -> dict[str, Any]:
    draft = Draft(model, size, read_frame(city.frames("test")[0]))
    with tempfile.TemporaryDirectory() as folder:
        paths = [draft.write(Path(folder, name)) for name in (_FP32, _INT8)]
        result = _race(model, size, paths, city, threads, rounds, scored=False, teacher=teacher)
    return {**result, "weights": "random", "kept_in_fp32": []}


def _race(
    model: Model,
    size: Size,
    paths: list[Path],
    city: City,
    threads: int,
    rounds: int,
    *,
    scored: bool,
    teacher: tuple[Model, Size] | None = None,
) -> dict[str, Any]:
    """The rivals and the matrix products take turns, so that other load falls on them alike."""
    frames = [read_frame(path) for path in city.frames("test")[:TIMED_FRAMES]]
    by_hand = teacher or (model, size)
    gigaops, baseline_gigaops = operations(model, size) / 1e9, operations(*by_hand) / 1e9
    with ExitStack() as stack:
        rivals, skipped = [Rival("baseline", Baseline(*by_hand, threads))], []
        for path, backend, device, precision in _ways(paths):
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
        products = [
            (precision, call, list[float]()) for precision, call in matrix_products(threads, backends)
        ]
        for _round in range(rounds):
            for rival in rivals:
                _take_turn(rival, frames)
            for _, call, seconds in products:
                seconds.extend(passed for passed, _ in _turn(call))
    rates = {"fp32": 0.0, "int8": 0.0}
    for precision, _, seconds in products:
        rates[precision] = max(rates[precision], 2 * MATRIX_SIDE**3 / statistics.median(seconds) / 1e9)
    rows = [_row(one, rivals[0], baseline_gigaops if one is rivals[0] else gigaops, rates) for one in rivals]
    exact = next(row for row in rows if row["file"] == (_FP32 if teacher else "baseline"))
    fair = [row for row in rows[1:] if not scored or row["miou"] >= exact["miou"] - MIOU_LOSS]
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
        "threads": threads,
        "versions": hardware.versions(),
    }


def _ways(paths: list[Path]) -> Iterator[tuple[Path, str, str, str | None]]:
    for path in paths:
        for backend, device in candidates(path):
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


def _row(rival: Rival, baseline: Rival, gigaops: float, rates: dict[str, float]) -> dict[str, Any]:
    median, network = statistics.median(rival.seconds), statistics.median(rival.network_seconds)
    calls = zip(rival.seconds, rival.network_seconds, strict=True)
    matrix_rate = rates.get(rival.segment.precision) if rival.segment.device == "cpu" else None
    return {
        "file": rival.file,
        "backend": rival.segment.backend,
        "device": rival.segment.device,
        "precision": rival.segment.precision,
        "miou": rival.miou,
        "median_ms": 1000 * median,
        "ratio": statistics.median(baseline.seconds) / median,
        "cpu_ms": 1000 * statistics.median(rival.cpu_seconds),
        "cpu_ratio": statistics.median(baseline.cpu_seconds) / statistics.median(rival.cpu_seconds),
        "network_ms": 1000 * network,
        "outside_network_percent": statistics.median(100 * (1 - inside / whole) for whole, inside in calls),
        "gigaops_a_second": gigaops / network,
        "matrix_rate_percent": matrix_rate and 100 * gigaops / network / matrix_rate,
        "calls_ms": [round(1000 * seconds, 3) for seconds in rival.seconds],
    }


@click.command()
@click.option("--run", metavar="RUN", help="A run that was exported with --int8.")
@click.option("--arch", metavar="NAME", help="In place of a run: an architecture with random weights.")
@click.option("--teacher", metavar="MODEL", help="Or else a model, whose student is timed untrained.")
@click.option("--speedup", default=5.0, show_default=True, help="The budget of that student.")
@click.option("--size", default="1024x512", show_default=True, metavar="WxH", help="Of --arch or --teacher.")
@click.option("--data", required=True, metavar="DIR")
@click.option("--city", required=True, metavar="NAME", help="Its test frames are timed at their own size.")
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
    threads: int,
    rounds: int,
    out: Path,
) -> None:
    """Time urma's files on every back end against a hand-written deployment."""
    if sum(map(bool, (run, arch, teacher))) != 1:
        raise click.UsageError("Give one of --run, --arch and --teacher.")
    try:
        check_number("rounds", rounds, 1, 1000)
        check_number("threads", threads, 1, 1024)
        found = find_city(data, city)
        if run:
            result = run_speed(run, found, threads, rounds)
        elif teacher:
            result = budget_speed(teacher, size, speedup, found, threads, rounds)
        else:
            result = architecture_speed(str(arch), size, found, threads, rounds)
    except UrmaError as error:
        raise click.ClickException(str(error)) from None
    write_json(out, result)
    click.echo(f"{result['model']} at {result['size']}, with {', '.join(result['features'])}")
    click.echo(f"{'':40}{'ms':>8}{'ratio':>7}{'by CPU':>8}{'mIoU':>7}{'outside':>9}{'% of matrix rate':>18}")
    for row in result["rows"]:
        miou, share = (
            "–" if row[key] is None else f"{row[key]:.1f}" for key in ("miou", "matrix_rate_percent")
        )
        click.echo(
            f"{row['file']:22}{row['backend']:13}{row['precision']:5}{row['median_ms']:8.1f}{row['ratio']:6.2f}×"
            f"{row['cpu_ratio']:7.2f}×{miou:>7}{row['outside_network_percent']:8.1f}%{share:>18}"
        )
    if not run:
        click.echo("The weights are random, so this is latency alone.")
    click.echo(f"Wrote {out}")


if __name__ == "__main__":
    main()
