"""urma distil"""

from pathlib import Path
from typing import Any

import click

from urma.adapt.settings import DISTILLING
from urma.cli import options, resuming
from urma.cli.terminal import out

_OF_CANDIDATES = "model", "backend", "export_precision", "family", "classes", "data", "city", "images"


@click.command("distil", short_help="Train a faster or a more accurate network from a run or a model.")
@click.argument("model", required=False, type=options.PATH, metavar="[RUN | MODEL]")
@click.option("--speedup", type=float, metavar="X", help="Choose a student this many times as fast.")
@click.option(
    "--latency", type=float, metavar="MS", help="Choose the most accurate student within this time."
)
@options.backend
@click.option("--export-precision", metavar="NAME",
              help="What will ship: fp32, fp16, bf16 or int8.  [default: the fastest here]")  # fmt: skip
@click.option("--candidates", type=options.PATH, metavar="DIR",
              help="Train nothing. Write the students here, for urma time on another device.")  # fmt: skip
@click.option("--timings", type=options.PATH, metavar="FILE", help="Choose by what urma time wrote there.")
@click.option("--student", metavar="S", help="resnet18-111, dinov2-small or the like, a model file or a run.")
@click.option("--size", metavar="WxH", help="The size that the student works at.  [default: the teacher's]")
@click.option("--data", type=options.PATH, metavar="DIR", help="The folder of cities.  [default: the run's]")
@click.option("--city", multiple=True, metavar="NAME",
              help="The city whose training frames to learn from. Repeat for several.")  # fmt: skip
@click.option("--images", multiple=True, type=options.PATH, metavar="DIR",
              help="Any folder of frames or videos, or one video. Repeat for several.")  # fmt: skip
@click.option("--ignore", type=options.PATH, metavar="MASK",
              help="An image, white where every frame is to be ignored.  [default: the run's]")  # fmt: skip
@options.labels
@options.label_format
@click.option("--reference", metavar="NAME",
              help="DINOv2, to clean the teacher's labels: a Hub name, a folder, or none.")  # fmt: skip
@options.video_rate
@options.tile
@options.bits
@click.option("--family", metavar="NAME", help="Of a teacher that is a published checkpoint.")
@click.option("--classes", metavar="FILE", help="Of a teacher that is a checkpoint or a Hugging Face model.")
@options.preset
@click.option("--steps", type=int, metavar="N", help="Training steps.  [default: to suit frames and student]")
@click.option("--minutes", type=float, metavar="N", help="As many steps as should fit in this time.")
@click.option("--lr", type=float, metavar="X",
              help=f"The learning rate.  [default: {DISTILLING.optimisation.lr:g}]")  # fmt: skip
@click.option(
    "--batch", type=int, metavar="N", help=f"Crops in a step.  [default: {DISTILLING.cropping.batch}]"
)
@options.out
@options.seed
@options.device
@options.threads
@resuming.resume
@resuming.accumulate
@resuming.tensorboard
def command(candidates: Path | None, **given: Any) -> None:
    """Train a student, smaller or larger, to label frames as a teacher does. It needs no labels.

    The teacher is a run, by default the newest, or a model. The result is a new run.
    """
    from urma.adapt import distil
    from urma.benchmarks.candidates import timer, write_candidates
    from urma.export.preflight import check_model

    if candidates:
        write_candidates(candidates, **{name: given[name] for name in _OF_CANDIDATES})
        out.print(f"Wrote {candidates}. Next, on the device: {options.typed('time', candidates.name)}")
        return
    run = distil(**resuming.chosen(given), preflight=check_model, timer=timer)
    if not resuming.speaks():
        return
    verdict = run.record["verdict"]
    scores = (f"{name} {iou:.0f}" for name, iou in verdict["agreement"]["iou"].items() if iou is not None)
    out.print(f"IoU with the teacher: {', '.join(scores)}")
    out.print(f"{'Warning' if verdict['outcome'] == 'worse' else 'Guard'}: {verdict['text']}")
    out.print(f"Wrote {run.student_weights}")
    if verdict["outcome"] == "worse":
        return
    usual = "fp16" if run.record["compute"]["device"].startswith("cuda") else "int8"
    precision = run.record["budget"]["chosen"]["precision"] if run.record.get("budget") else usual
    flags = [f"--{precision}"] if precision in ("fp16", "int8") else []
    out.print(f"Next: {options.typed('export', run.folder, *flags)}")
