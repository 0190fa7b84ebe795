"""urma train"""

from typing import Any

import click

from urma.adapt.settings import SourceTraining
from urma.cli import options, resuming
from urma.cli.terminal import out


@click.command(
    "train", short_help="Make a source model from labelled frames.", context_settings={"show_default": True}
)
@click.option("--data", type=options.PATH, metavar="DIR", help="The folder of cities.")
@click.option("--city", metavar="NAME", help="A city with training labels.")
@click.option("--classes", metavar="FILE", help="A CSV file, or cityscapes-19, synthia-16 or cross-city-13.")
@click.option(
    "--arch", default=SourceTraining.arch, metavar="NAME", help="deeplabv2-resnet18, -resnet50 or -resnet101."
)
@click.option("--imagenet", is_flag=True, help="Start the backbone from ImageNet weights, downloaded once.")
@click.option(
    "--model", type=options.PATH, metavar="MODEL", help="A model file or a run, in place of --arch."
)
@options.size
@options.bits
@options.out
@click.option("--steps", default=SourceTraining.steps, metavar="N", help="Training steps.")
@click.option("--lr", default=SourceTraining.lr, metavar="X", help="AdamW's highest learning rate.")
@click.option("--batch", default=SourceTraining.batch, metavar="N", help="Crops in a step.")
@click.option(
    "--crop-size", default=SourceTraining.crop_size, metavar="N", help="The longest side of a crop."
)
@options.label_format
@options.seed
@options.device
@options.threads
@resuming.resume
@resuming.accumulate
@resuming.tensorboard
def command(**given: Any) -> None:
    """Train a source model on a city's labelled training frames."""
    from urma.adapt import train

    run = train(**resuming.chosen(given))
    if not resuming.speaks():
        return
    out.print(f"Wrote {run.source_weights}")
    out.print(f"Next: {options.typed('adapt', '--model', run.folder, '--images', 'FRAMES')}")
