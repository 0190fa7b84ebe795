"""Options that several commands share."""

from pathlib import Path

import click

from urma.system.text import command_line

PATH = click.Path(path_type=Path)

run = click.argument("run", required=False, type=PATH)
size = click.option(
    "--size", metavar="WxH", help="The size that the network works at.  [default: to suit the frames]"
)
out = click.option(
    "--out", type=PATH, metavar="RUN", help="A new folder for the run.  [default: under runs/]"
)
seed = click.option(
    "--seed", type=int, default=0, show_default=True, metavar="N", help="For all that is random."
)
preset = click.option(
    "--preset",
    type=click.Choice(["fast", "accurate"]),
    help="accurate takes a larger teacher and more steps.  [default: accurate on a GPU, fast on a CPU]",
)
device = click.option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N.  [default: the best present]")
backend = click.option(
    "--backend", metavar="NAME", help="onnxruntime, openvino or tensorrt.  [default: the fastest present]"
)
threads = click.option(
    "--threads", type=int, metavar="N", help="CPU threads for the network.  [default: all]"
)
labels = click.option(
    "--labels",
    multiple=True,
    type=PATH,
    metavar="DIR-OR-ZIP",
    help="A few labelled frames, to learn from and to measure the gain by. Repeat for several.",
)
label_format = click.option(
    "--label-format",
    default="auto",
    show_default=True,
    metavar="FORMAT",
    help="What the labels' values are: class-ids, cityscapes-ids, cityscapes-train-ids or synthia-ids. "
    "undrawn:CLASS or undrawn:void says what the pixels that nobody drew on are.",
)
video_rate = click.option(
    "--video-rate", type=float, metavar="X", help="Frames to take from each second of video.  [default: 1]"
)
bits = click.option(
    "--bits", type=int, metavar="N", help="The depth of frames that do not fill their 16 bits, such as 12."
)
tile = click.option(
    "--tile", metavar="WxH", help="Work on overlapping tiles of each frame, and do not shrink it. Or 'none'."
)
frame_size = click.option(
    "--size", metavar="WxH", help="With tiles, the size that frames are given first.  [default: their own]"
)


def typed(*words: object) -> str:
    """An urma command, quoted so that a shell takes it as it is printed."""
    return command_line("urma", *words)
