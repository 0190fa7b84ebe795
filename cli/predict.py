"""urma predict"""

from typing import Any

import click

from urma.cli import options
from urma.cli.terminal import out
from urma.errors import InputError, listing


@click.command("predict", short_help="Segment images, folders, videos and live cameras.")
@click.argument("model", type=options.PATH, metavar="(RUN | FILE.onnx | FILE.engine)")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--out", required=True, type=options.PATH, metavar="DIR", help="The folder for the results.")
@click.option(
    "--write",
    multiple=True,
    default=["index"],
    metavar="KIND",
    help="index, colour, overlay, confidence or probabilities. Repeat for several.  [default: index]",
)
@click.option(
    "--opacity", default=0.5, show_default=True, metavar="X", help="Of an overlay's colours, 0 to 1."
)
@click.option("--frames", is_flag=True, help="Write a video's colours and overlays as PNG files, not as MP4.")
@click.option("--duration", type=float, metavar="SECONDS", help="Of a live source.  [default: until Ctrl-C]")
@click.option(
    "--reconnect",
    type=float,
    metavar="SECONDS",
    help="How long to try again when a live source breaks, or inf.  [default: 30]",
)
@options.tile
@options.frame_size
@options.bits
@options.backend
@options.device
@click.option("--precision", metavar="NAME", help="A run's fp32, fp16 or int8 file, or bf16 with openvino.")
@options.threads
def command(**given: Any) -> None:
    """Write masks or overlays for images, folders of them, videos and live sources.

    A live source is a camera (/dev/video0 or camera:0), a stream's URL (rtsp://...), or - for standard input.

    No file is replaced. A bad input is named and does not stop the rest. The exit status is then 1.
    """
    from urma.runtime import predict

    result = predict(**{name: value for name, value in given.items() if value is not None})
    if result.written:
        if new := result.frames - result.kept:
            inputs, speed = _counted(len(result.written), "input"), result.frames_per_second
            out.print(f"Segmented {_counted(new, 'frame')} from {inputs}, at {speed:,.1f} frames a second.")
        if result.kept:
            out.print(f"The results of {_counted(result.kept, 'frame')} were there already, and are kept.")
        for source, count in result.dropped.items():
            out.print(f"Dropped {_counted(count, 'late frame')} of {source}.")
        out.print(f"The results are in {result.folder}")
        if "index" in given["write"] and result.names:
            legend = ", ".join(f"{index} {name}" for index, name in enumerate(result.names))
            out.print(f"Index masks look black in a viewer; --write overlay does not. Their values: {legend}")
    if result.failed:
        failed = _counted(len(result.failed), "input")
        raise InputError(f"{failed} failed, as the warnings above explain: {listing(result.failed, 3)}")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
