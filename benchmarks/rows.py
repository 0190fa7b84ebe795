"""Timing the entrants in one city, and their rows of the report."""

import math
from pathlib import Path
from statistics import fmean

from urma.benchmarks.entrants import Entrant
from urma.benchmarks.footprint import Footprint
from urma.benchmarks.measure import interleave, noise, percentiles
from urma.benchmarks.results import Row
from urma.benchmarks.splits import Split
from urma.data.images import Size, read_frame
from urma.metrics.scores import mean_score
from urma.system import hardware

TILED_SECONDS = 60.0  # of timing for each entrant, since one large frame's tiles can take minutes


def measure_rows(
    entrants: list[Entrant],
    footprints: list[Footprint],
    split: Split,
    scores: list[dict[str, float | None]],
) -> list[Row]:
    frames = [read_frame(path, split.pixels) for path in split.timed]
    most = TILED_SECONDS if any(entrant.info.tiling for entrant in entrants) else math.inf
    times = interleave([entrant.tasks(frames) for entrant in entrants], most=most)
    rows = []
    for entrant, iou, seconds, alone in zip(entrants, scores, times, footprints, strict=True):
        entry, info = entrant.entry, entrant.info
        counted = [value for value in iou.values() if value is not None]
        row = Row(
            city=split.coverage.city,
            model=info.model,
            backend="onnxruntime" if entrant.onnx else entry.backend,
            device="cpu" if entrant.onnx else str(entry.device),
            precision=info.precision,
            file=entrant.file,
            size=str(
                (info.tiling and info.tiling.tile) or info.network_size or info.size_for(Size.of(frames[0]))
            ),
            threads=entry.threads or hardware.cores(),
            miou=mean_score(counted),
            classes_in_mean=len(counted),
            iou=iou,
            latency_ms=percentiles(seconds["frame"]),
            timed_calls=len(seconds["frame"]),
            network_ms=percentiles(seconds["network"]),
            batch=info.batch,
            throughput_fps=info.batch / fmean(seconds.get("batch", seconds["frame"])),
            file_bytes=Path(entrant.onnx or entry.path).stat().st_size,
            load_ms=alone.load_ms,
            peak_memory_bytes=alone.peak_memory_bytes,
            run=str(entrant.run),
            name=entrant.name,
            noise_ms=noise(seconds["frame"]),
        )
        rows.append(row)
    return rows
