"""How adaptation's memory, processor time and disk grow with the number of frames.

python -m scripts.scaling --out FILE.json    (on Linux)
"""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import chdir, suppress  # type: ignore[attr-defined]  # scripts need Python 3.11
from pathlib import Path
from typing import Any

import click

from urma.adapt import adapt, train
from urma.adapt.settings import check_number
from urma.benchmarks.demo.streets import SOURCE, TARGET, street, write_streets
from urma.benchmarks.demo.walkthrough import DATA, _write_model
from urma.benchmarks.footprint import peak_memory
from urma.data.images import Size, SizeLike, parse_size, write_image
from urma.errors import CheckError, UrmaError
from urma.system import hardware
from urma.system.files import write_json

FORMAT = 1
FRAMES = 400, 4000
SIZE = "128x64"
FRAMES_PER_STEP = 4  # urma-plus's batch, so a run is one pass
# By default urma-plus labels only as many frames as its steps can use.
SETTINGS: dict[str, Any] = {
    "method": "urma-plus",
    "reference": "none",
    "crops_per_frame": 0,
    "precision": "fp32",
}
_COSTS = "peak_memory_bytes", "processor_seconds", "peak_disk_bytes", "final_disk_bytes"


def scaling(counts: Sequence[int] = FRAMES, size: SizeLike = SIZE, train_steps: int = 100) -> dict[str, Any]:
    """Adapt the demo's network to each number of generated frames, each in a process of its own."""
    size = parse_size(size)
    for count in counts:
        check_number("frames", count, 2, 10**6)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_streets(DATA, train=32, test=0, size=size)
        source = train(
            model=_write_model(), data=DATA, city=SOURCE.name, steps=train_steps, lr=0.01, device="cpu"
        )
        rows = [_measure(source.folder.absolute(), _frames(count, size), count) for count in sorted(counts)]
    return {
        "format": FORMAT,
        "model": source.record["settings"]["arch"],
        "size": str(size),
        "settings": SETTINGS,
        "rows": rows,
        "ratios": {name: rows[0][name] and rows[-1][name] / rows[0][name] for name in ("frames", *_COSTS)},
        **hardware.describe(),
        "versions": hardware.versions(),
    }


def _frames(count: int, size: Size) -> Path:
    """One folder, which grows from each count to the next."""
    for number in range(count):
        if not (path := Path("frames", f"{number:07}.png")).exists():
            write_image(path, street(TARGET, size, number)[0])
    return Path("frames").absolute()


def _measure(model: Path, images: Path, count: int) -> dict[str, Any]:
    out, peak = Path(tempfile.mkdtemp(dir=".")).resolve(), 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        worker = pool.submit(os.getpid).result()
        running = pool.submit(_adapt, model, images, out, count // FRAMES_PER_STEP)
        while wait([running], 0.5).not_done:
            peak = max(peak, _disk(out) + unnamed_bytes(worker, out))
    row = running.result() | {"pseudo_labelled": len(list(out.glob("pseudo-labels/*.png")))}
    if row["pseudo_labelled"] + row["held_out"] != count:
        raise CheckError(
            f"Of {count} frames only {row['pseudo_labelled']} were labelled, so the figures flatter."
        )
    return row | {"peak_disk_bytes": max(peak, _disk(out)), "final_disk_bytes": _disk(out)}


def _adapt(model: Path, images: Path, out: Path, steps: int) -> dict[str, Any]:
    """Processor time, because other load on the core does not count in it."""
    start = time.process_time()
    record = adapt(model, images=images, out=out, steps=steps, device="cpu", **SETTINGS).record
    return {
        "frames": record["frames"],
        "held_out": record["verdict"]["evidence"]["frames"],
        "steps": steps,
        "threads": record["compute"]["threads"],
        "processor_seconds": round(time.process_time() - start, 2),
        "peak_memory_bytes": peak_memory(),
    }


def _disk(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # the run is at work
                total += Path(parent, name).stat().st_size
    return total


def unnamed_bytes(process: int, folder: Path) -> int:
    """Of the files in `folder` that the process holds open with no name, as the stores do. Linux tells."""
    total = 0
    for link in Path(f"/proc/{process}/fd").iterdir():
        with suppress(FileNotFoundError):
            if link.readlink().is_relative_to(folder) and not (found := link.stat()).st_nlink:
                total += found.st_size
    return total


@click.command()
@click.option("--frames", default=FRAMES, type=int, nargs=2, show_default=True, metavar="FEW MANY")
@click.option("--size", default=SIZE, show_default=True, metavar="WxH")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, metavar="FILE.json")
def main(frames: tuple[int, int], size: str, out: Path) -> None:
    """Measure adaptation on few and on many generated frames, on the CPU."""
    try:
        result = scaling(frames, size)
    except UrmaError as error:
        raise click.ClickException(str(error)) from None
    write_json(out, result)
    for name, ratio in result["ratios"].items():
        if ratio:
            click.echo(f"{name:20}{''.join(f'{row[name]:16,}' for row in result['rows'])}{ratio:8.2f}×")
    click.echo(f"Wrote {out}")


if __name__ == "__main__":
    main()
