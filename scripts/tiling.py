"""Score tiles against one whole pass, and measure how `urma predict` grows with a TIFF's area.

    python scripts/tiling.py MODEL.toml DATA CITY --size 896x1024 --out docs/results/tiling.json

The model is left as it is. `--size` is the size of frames at which it scores best, and the tiles are cut from
frames of that size too. The TIFFs are generated, and their network is tiny, so that urma's own costs show.
"""

import argparse
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import torch

from urma.adapt.models.model import load_model
from urma.data.classes import Classes
from urma.data.datasets import find_city
from urma.data.images import Size, parse_size
from urma.data.rasters import new_raster, open_raster, read_window, write_window
from urma.data.tiles import window_at
from urma.export.graph import build_graph
from urma.export.interface import Request
from urma.metrics.scores import confusion, mean_iou
from urma.runtime import ModelInfo, Segmenter
from urma.system import hardware
from urma.system.files import write_json

TILES = "128x128", "256x256"
SIDES = 5_000, 10_000, 20_000
TILE = Size(512, 512)
FIELD = 250  # pixels along the side of a generated field, which is all of one class


def write_graph(network: torch.nn.Module, info: ModelInfo, path: Path) -> Path:
    """As `urma export` makes it, without the run and the checks."""
    graph = build_graph(network, info.size, outputs=info.outputs)
    onnx.helper.set_model_props(graph, info.to_metadata())
    onnx.save(graph, path)
    return path


def accuracy(path: Path, data: Path, city: str, size: Size, folder: Path) -> list[dict[str, Any]]:
    model = load_model(path)
    pairs, classes = find_city(data, city).labelled("test").pairs, model.classes
    frames = [(frame, truth.labels) for frame, truth in (pair.read(classes) for pair in pairs)]
    rows, whole = [], None
    for tile in None, *TILES:
        info = Request(size=size, tile=parse_size(tile) if tile else None).interface(size)
        info = replace(info, names=classes.names, colours=classes.colours, resize=model.resize)
        with Segmenter(write_graph(model, info, folder / f"{tile}.onnx"), device="cpu", threads=1) as segment:
            said = [segment(frame) for frame, _ in frames]
        whole = whole or said
        same = np.mean([np.mean(one == other) for one, other in zip(said, whole, strict=True)])
        score = _miou([labels for _, labels in frames], said, classes)
        rows.append({"tile": tile, "miou": score, "pixels_as_whole": round(100 * float(same), 1)})
    return rows


def _miou(truths: list[Any], said: list[Any], classes: Classes) -> float:
    matrices = [confusion(truth, labels, len(classes)) for truth, labels in zip(truths, said, strict=True)]
    return round(mean_iou(np.sum(matrices, 0)) or 0, 2)


def write_network(path: Path) -> Path:
    """It names each pixel's brightest channel."""
    network = torch.nn.Conv2d(3, 3, 1, bias=False)
    network.weight.data = torch.eye(3).view(3, 3, 1, 1) / 32
    colours = (255, 0, 0), (0, 255, 0), (0, 0, 255)
    info = replace(Request(tile=TILE).interface(TILE), names=("red", "green", "blue"), colours=colours)
    return write_graph(network, info, path)


def fields(side: int, top: int) -> Any:
    """The classes of the row of fields that starts there."""
    classes = np.random.default_rng(top).integers(0, 3, side // FIELD, np.uint8)
    return np.broadcast_to(classes.repeat(FIELD), (FIELD, side))


def write_survey(path: Path, side: int) -> None:
    from rasterio import Affine

    place = {
        "width": side,
        "height": side,
        "crs": "EPSG:32640",
        "transform": Affine(0.5, 0, 326e3, 0, -0.5, 279e4),
    }
    palette = (60 + 120 * np.eye(3)).astype(np.uint8)
    with new_raster(path, place, palette[None]) as file:
        for top in range(0, side, FIELD):
            write_window(file, window_at(0, top, Size(side, FIELD)), palette.take(fields(side, top), 0))


def growth(model: Path, side: int, folder: Path) -> dict[str, Any]:
    write_survey(source := folder / f"{side}.tif", side)
    report = "from urma.benchmarks.footprint import peak_memory; print(peak_memory())"
    code = f"import sys; from urma.cli import main; assert not main(sys.argv[1:]); {report}"
    options = "--out", folder / "masks", "--backend", "onnxruntime", "--device", "cpu", "--threads", "1"
    before = os.times()
    command = [sys.executable, "-c", code, "predict", model, source, *options]
    peak = int(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout.split()[-1])
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    with open_raster(source) as image, open_raster(folder / "masks" / source.name) as mask:
        in_place = (mask.crs, mask.transform) == (image.crs, image.transform)
        wrong = sum(
            int((read_window(mask, window_at(0, top, Size(side, FIELD)))[..., 0] != fields(side, top)).sum())
            for top in range(0, side, FIELD)
        )
    return {
        "side": side,
        "processor_seconds": round(seconds, 1),
        "peak_memory_mb": round(peak / 10**6),
        "wrong_pixels": wrong,
        "georeferenced": in_place,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("city")
    parser.add_argument("--size", type=parse_size, required=True)
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    given = parser.parse_args()
    with TemporaryDirectory() as name:
        print(
            *(scores := accuracy(given.model, given.data, given.city, given.size, Path(name))),
            sep="\n",
            flush=True,
        )
        model = write_network(Path(name, "tiny.onnx"))
        print(*(sizes := [growth(model, side, Path(name)) for side in SIDES]), sep="\n")
    setting = {"model": given.model.name, "city": given.city, "size": str(given.size), "tile": str(TILE)}
    if given.out:
        write_json(
            given.out, {**setting, "hardware": hardware.describe(), "accuracy": scores, "growth": sizes}
        )


if __name__ == "__main__":
    main()
