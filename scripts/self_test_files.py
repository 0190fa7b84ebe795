"""Make the files of urma doctor --self-test again. Run it when the exporter's graphs change."""

import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from urma.adapt import train
from urma.adapt.models.model import Model, as_pixels, load_model
from urma.benchmarks.demo.streets import SOURCE, street, write_streets
from urma.benchmarks.self_test.reference import CAMERA, FILES, MODEL, ODD_SIZE, REFERENCE, SIZE
from urma.data.images import Frame, Labels, Size, resize_frame, resize_labels
from urma.export import export
from urma.export.agreement import NEAR_TIE, without_near_ties


@torch.no_grad()
def clear_labels(model: Model, frame: Frame, size: Size) -> Labels:
    best = model(as_pixels([resize_frame(frame, size, model.resize)]))[0].topk(2, 0)
    leads = (best.values[0] - best.values[1]).numpy()
    return resize_labels(without_near_ties(best.indices[0].byte().numpy(), leads, NEAR_TIE["int8"]), CAMERA)


def write_files(scratch: Path) -> None:
    data = write_streets(scratch / "data", train=48, test=0, size=SIZE)
    for folder in (FILES, scratch / FILES.name):
        folder.mkdir(exist_ok=True)
        shutil.copy(data / "classes.csv", folder)
    shutil.copy(MODEL.with_name("network.py"), scratch)
    (blank := scratch / MODEL.name).write_text(re.sub(r"weights = .*\n", "", MODEL.read_text()))
    run = train(
        model=blank, data=data, city=SOURCE.name, steps=400, lr=0.01, device="cpu", out=scratch / "run"
    )

    for file in export(run.folder, fp16=True, int8=True).files:
        if file.name.endswith(".onnx"):
            shutil.copy(run.export_folder / file.name, FILES)
    for name, size in ("dynamic", None), ("camera", CAMERA):
        shutil.rmtree(run.export_folder)
        export(run.folder, fp16=True, dynamic=not size, camera=size, confidence=True)
        shutil.copy(run.export_folder / "model.fp16.onnx", FILES / f"{name}.fp16.onnx")

    model, frames = load_model(run), [street(SOURCE, CAMERA, seed)[0] for seed in range(3)]
    weights = {name: value.contiguous() for name, value in model.network.state_dict().items()}
    save_file(weights, FILES / "weights.safetensors")
    labels = {str(size): [clear_labels(model, frame, size) for frame in frames] for size in (SIZE, ODD_SIZE)}
    np.savez_compressed(REFERENCE, frames=frames, allow_pickle=False, **labels)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder))
