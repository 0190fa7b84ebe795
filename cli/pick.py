"""urma pick"""

from typing import Any

import click

from urma.cli import options
from urma.cli.terminal import out


@click.command("pick", short_help="Choose a few frames to label, and draft their masks.")
@options.run
@click.option("--count", type=int, required=True, metavar="N", help="How many frames to add.")
@click.option("--out", type=options.PATH, required=True, metavar="DIR",
              help="A new folder, or one that urma pick wrote.")  # fmt: skip
@click.option("--labels", multiple=True, type=options.PATH, metavar="DIR-OR-ZIP",
              help="Labels of frames to pass over. Repeat for several.")  # fmt: skip
@click.option("--data", type=options.PATH, metavar="DIR", help="The folder of cities.  [default: the run's]")
@click.option("--city", multiple=True, metavar="NAME",
              help="The city whose training frames to choose among. Repeat for several.")  # fmt: skip
@click.option("--images", multiple=True, type=options.PATH, metavar="DIR",
              help="Any folder of frames or videos, or one video. Repeat for several.")  # fmt: skip
@options.video_rate
@options.bits
@options.device
def command(**given: Any) -> None:
    """Choose frames that cover the place and hold its rare classes, with the run's masks as drafts for CVAT.

    RUN is by default the newest.
    """
    from urma.adapt import pick

    picked = pick(**given)
    frames = f"{len(picked.images)} frame{'s' * (len(picked.images) != 1)}"
    out.print(f"Wrote {frames} to {picked.images[0].parent}, and a contact sheet to {picked.sheet}")
    out.print(f"Next: import {picked.drafts} into a CVAT project as Segmentation mask 1.1, and correct it.")
