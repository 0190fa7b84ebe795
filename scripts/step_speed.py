"""How much faster the tuned adaptation step is than a plain one, on this processor.

python -m scripts.step_speed --model MODEL --images DIR --size WxH --out FILE.json
"""

import statistics
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import click
import torch

from urma.adapt.compute.devices import Compute
from urma.adapt.data.targets import Targets
from urma.adapt.inference.predictor import pick_compute
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import Model, as_pixels, load_model, resized
from urma.adapt.settings import check_number, settings_for
from urma.adapt.training.auxiliary_decoders import Outputs
from urma.adapt.training.student import Student
from urma.data.datasets import find_frames
from urma.data.images import SizeLike, parse_size, read_frame, resize_frame
from urma.errors import UrmaError
from urma.system import hardware
from urma.system.files import StrPath, write_json

FORMAT = 1
WARM_UP_STEPS = 2
STEPS = 15
_CPU = torch.device("cpu")
_PAPER = settings_for("urma")


class Variant(NamedTuple):
    name: str
    compute: Compute
    full_size: bool = False  # whether auxiliary outputs are upsampled before their loss, as the authors do


def variants(tuned: Compute) -> list[Variant]:
    """From the plain step to the product's, adding one of its choices at a time."""
    layout = [Variant("channels-last", Compute(_CPU, channels_last=True))] if tuned.channels_last else []
    return [
        Variant("plain", Compute(_CPU), full_size=True),
        Variant("feature-resolution", Compute(_CPU)),
        *layout,
        Variant("tuned", tuned),
    ]


def make_student(model: Model, variant: Variant) -> Student:
    def upsample(_module: object, _inputs: object, outputs: Outputs) -> Outputs:
        noisy = [resized(logits, outputs.logits.shape[-2:]) for logits in outputs.noisy]
        return outputs._replace(main=outputs.logits, noisy=noisy)

    torch.manual_seed(0)
    student = Student(model.clone(), _PAPER, variant.compute)
    if variant.full_size:
        student.noisy.register_forward_hook(upsample)
    return student


def step_speed(model: StrPath, images: StrPath, size: SizeLike, steps: int = STEPS) -> dict[str, Any]:
    """Time the paper's step in each variant. They take turns, so other load falls on them alike."""
    check_number("steps", steps, 1, 10_000)
    size, paths, source = parse_size(size), find_frames(Path(images)), load_model(model)
    fit(source, size)
    frames = [read_frame(path) for path in (paths * _PAPER.cropping.batch)[: _PAPER.cropping.batch]]
    pixels = as_pixels([resize_frame(frame, size, source.resize) for frame in frames])
    with torch.no_grad():
        targets, rate = Targets.unpack(source(pixels.contiguous()).argmax(1, keepdim=True)), torch.ones(())
    chosen = variants(pick_compute(source, size, _CPU))
    students = [make_student(source, variant) for variant in chosen]
    seconds: list[list[float]] = [[] for _ in chosen]
    for _ in range(WARM_UP_STEPS + steps):
        for student, taken in zip(students, seconds, strict=True):
            batch = student.compute.put(pixels)
            start = perf_counter()
            student.step(batch, targets, rate)
            taken.append(perf_counter() - start)
    medians = [statistics.median(taken[WARM_UP_STEPS:]) for taken in seconds]
    return {
        "format": FORMAT,
        "model": source.name,
        "size": str(size),
        "batch": _PAPER.cropping.batch,
        "decoders": _PAPER.loss.decoders,
        "ratio": medians[0] / medians[-1],
        "rows": [
            {
                "variant": variant.name,
                "precision": variant.compute.precision,
                "channels_last": variant.compute.channels_last,
                "median_ms": 1000 * median,
                "ratio": medians[0] / median,
                "steps_ms": [round(1000 * step, 3) for step in taken[WARM_UP_STEPS:]],
            }
            for variant, median, taken in zip(chosen, medians, seconds, strict=True)
        ],
        **hardware.describe(),
        "threads": torch.get_num_threads(),
        "versions": hardware.versions(),
    }


@click.command()
@click.option("--model", required=True, metavar="MODEL", help="A model file or a run.")
@click.option("--images", required=True, metavar="DIR", help="Frames, of which the first two are the batch.")
@click.option("--size", required=True, metavar="WxH")
@click.option("--steps", default=STEPS, show_default=True, help="Timed steps of each variant.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, metavar="FILE.json")
def main(model: str, images: str, size: str, steps: int, out: Path) -> None:
    """Time the tuned adaptation step against a plain fp32 one, on the CPU."""
    try:
        result = step_speed(model, images, size, steps)
    except UrmaError as error:
        raise click.ClickException(str(error)) from None
    write_json(out, result)
    for row in result["rows"]:
        click.echo(f"{row['variant']:20}{row['precision']}{row['median_ms']:9,.0f} ms{row['ratio']:7.2f}×")
    click.echo(f"Wrote {out}")


if __name__ == "__main__":
    main()
