"""Time `urma predict` on 1080p video and JPEG files, from the command to the files, beside each stage alone.

    python scripts/predict_speed.py RUN/export/model.int8.onnx FRAMES --out docs/results/predict-speed.json

FRAMES is a folder of photographs, across which the 1080p frames pan. Use a trained model, since the time to
write a mask depends on what it shows.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from urma.data.folders import find_frames
from urma.data.images import Frame, Size, read_frame, resize_frame, resize_labels
from urma.data.video import TimedFrame, read_video, write_video
from urma.runtime import Prediction, Segmenter
from urma.runtime.destinations import Destination
from urma.runtime.info import LABELS
from urma.runtime.kinds import Style
from urma.runtime.marks import Origin
from urma.runtime.writers import VideoWriter, Writer
from urma.system import hardware
from urma.system.files import write_json

SIZE, RATE = Size(1920, 1080), Fraction(30)
SHOT = 30  # frames from each photograph
PAN = 8  # pixels a frame
HELD = 30  # frames in memory, for the stages after decoding
WORKLOADS = ("video", "index"), ("jpeg", "index"), ("video", "overlay")


class Cost(NamedTuple):
    wall_ms: float
    cpu_ms: float


def footage(folder: Path, count: int) -> Iterator[Frame]:
    wide = Size(SIZE.width + PAN * SHOT, SIZE.height)
    shots = (resize_frame(read_frame(path), wide, "bicubic") for path in cycle(find_frames(folder)))
    frames = (shot[:, PAN * at : PAN * at + SIZE.width] for shot in shots for at in range(SHOT))
    return map(np.ascontiguousarray, islice(frames, count))


def write_inputs(photographs: Path, work: Path, count: int) -> dict[str, Path]:
    video, folder = work / "video.mp4", work / "jpeg"
    folder.mkdir()
    with write_video(video, RATE) as add:
        for index, frame in enumerate(footage(photographs, count)):
            add(TimedFrame(frame, float(index / RATE)))
            Image.fromarray(frame).save(folder / f"{index:06}.jpg", quality=90)
    return {"video": video, "jpeg": folder}


def decoded(source: Path) -> Iterator[Frame]:
    if source.is_dir():
        return map(read_frame, find_frames(source))
    return (timed.frame for timed in read_video(source))


def cost(work: Callable[[], object], frames: int) -> Cost:
    """For each frame, with the processor time of every thread and of any command that `work` runs."""

    def clocks() -> tuple[float, float]:
        spent = os.times()
        return time.perf_counter(), time.process_time() + spent.children_user + spent.children_system

    before = clocks()
    work()
    return Cost(
        *(round(1000 * (end - start) / frames, 2) for start, end in zip(before, clocks(), strict=True))
    )


def stages(segment: Segmenter, source: Path, kind: str, count: int, out: Path) -> dict[str, Cost]:
    frames = list(islice(decoded(source), HELD))
    images = [segment.prepare(frame) for frame in frames]
    small = [segment.run(image, [LABELS])[LABELS][0] for image in images]
    found = [Prediction(resize_labels(labels, SIZE)) for labels in small]
    turns = [index % len(frames) for index in range(count)]

    def resize() -> None:
        for at in turns:
            segment.prepare(frames[at]), resize_labels(small[at], SIZE)

    def write() -> None:
        place = Destination({kind: out}, {}) if kind == "index" else Destination({}, {kind: out / "a.mp4"})
        writer = Writer(place, Origin(), {kind: ""}, Style(segment.info.colours, 0.5))
        with VideoWriter(writer, lambda: RATE) as videos:
            for index, at in enumerate(turns):
                writer.write(frames[at], found[at], index)
                videos.add(videos.draw(TimedFrame(frames[at], float(index / RATE)), found[at]))

    return {
        # A few frames stay alive, as in predict. With none, malloc returns their pages after every frame.
        "decode": cost(lambda: deque(decoded(source), maxlen=4), count),
        "resize": cost(resize, count),
        "network": cost(lambda: deque((segment.run(images[at], [LABELS]) for at in turns), maxlen=0), count),
        "write": cost(write, count),
    }


def command(segment: Segmenter, source: Path, kind: str, count: int, out: Path) -> Cost:
    words = "predict", segment.path, source, "--out", out, "--write", kind, "--backend", segment.backend
    line = [sys.executable, "-m", "urma", *map(str, words), "--device", segment.device]
    return cost(lambda: subprocess.run(line, check=True, capture_output=True), count)


def row(
    segment: Segmenter, source: Path, kind: str, count: int, out: Path, start_up: float
) -> dict[str, Any]:
    alone = stages(segment, source, kind, count, out / "alone")
    whole = command(segment, source, kind, count, out / "whole")
    slowest = max(stage.wall_ms for stage in alone.values())
    shared = sum(stage.cpu_ms for stage in alone.values()) / hardware.cores()
    return {
        "stages": {name: stage._asdict() for name, stage in alone.items()},
        "command": whole._asdict(),
        "without_start_up_ms": round(whole.wall_ms - start_up / count, 2),
        "stages_cpu_over_cores_ms": round(shared, 2),
        "over_slowest_stage": round(whole.wall_ms / slowest, 2),
        "over_stages_cpu": round(whole.wall_ms / shared, 2),
    }


def measure(model: Path, photographs: Path, count: int, backend: str | None = None) -> dict[str, Any]:
    with TemporaryDirectory() as folder, Segmenter(model, backend=backend) as segment:
        inputs = write_inputs(photographs, work := Path(folder), count)
        first = find_frames(inputs["jpeg"])[0]
        start_up = statistics.median(
            command(segment, first, "index", 1, work / f"{at}").wall_ms for at in range(3)
        )
        rows = [
            {"input": name, "write": kind}
            | row(segment, inputs[name], kind, count, work / f"{name}-{kind}", start_up)
            for name, kind in WORKLOADS
        ]
        return {
            "format": 1,
            "frames": count,
            "frame_size": str(SIZE),
            "network_size": str(segment.info.size),
            "backend": segment.backend,
            "device": segment.device,
            "precision": segment.precision,
            "start_up_ms": start_up,
            "rows": rows,
            "hardware": hardware.describe(),
            "versions": hardware.versions(),
        }


def table(results: dict[str, Any]) -> str:
    lines = [
        "| Input, `--write` | Decode | Resize | Network | Write | Stages' processor time ÷ cores | Command "
        "| Over the slowest stage |",
        "|---" * 8 + "|",
    ]
    for one in results["rows"]:
        times = [stage["wall_ms"] for stage in one["stages"].values()]
        times += [one["stages_cpu_over_cores_ms"], one["command"]["wall_ms"]]
        cells = (
            f"{one['input']}, {one['write']}",
            *(f"{ms:.1f}" for ms in times),
            f"{one['over_slowest_stage']}×",
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photographs", type=Path, metavar="FRAMES")
    parser.add_argument("--frames", type=int, default=300, help="in each input")
    parser.add_argument("--backend")
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    given = parser.parse_args()
    results = measure(given.model, given.photographs, given.frames, given.backend)
    if given.out:
        write_json(given.out, results)
    print(f"{table(results)}\nMilliseconds a frame. One image alone takes {results['start_up_ms']:.0f} ms.")


if __name__ == "__main__":
    main()
