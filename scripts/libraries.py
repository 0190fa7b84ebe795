"""Try other libraries' models from `init` through `adapt` and `export` to `bench`. CI does not run this.

It needs an environment of its own, since none of these libraries is a dependency:

    pip install ".[adapt,cpu]" torch==2.14.1 torchvision==0.29.1 segmentation-models-pytorch ultralytics scipy
    python -m scripts.libraries [CASE...]

Each network is small and briefly trained on generated frames. A case passes if urma gives the labels that the
library's own code gives, and every command succeeds. It says nothing of accuracy on real frames.
"""

import importlib
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from copy import deepcopy
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from urma.adapt import adapt, init
from urma.adapt.models.dry_run import fit
from urma.adapt.models.model import load_model
from urma.adapt.models.model_file import IMAGENET, Input
from urma.adapt.models.modules import load_network
from urma.adapt.models.outputs import main_output
from urma.benchmarks import bench
from urma.data.images import Size
from urma.export import export

NAMES = "road", "sky", "car"
SIDE, FRAMES, LEAST_AGREEMENT = 64, 4, 0.97


@dataclass
class Saved:
    """A model as its owner has it."""

    model: str
    labels: Tensor  # that the library gives for the frames
    input: Input
    options: dict[str, Any] = field(default_factory=dict)  # for init
    network: nn.Module | None = None  # which the adapted weights must fit


def scenes() -> tuple[Tensor, Tensor]:
    """Sky over road, and a car. Pixels from 0 to 255, and their labels."""
    labels = torch.zeros(FRAMES, SIDE, SIDE, dtype=torch.long)
    for number, each in enumerate(labels):
        each[:24] = 1
        each[32:56, 8 * number : 8 * number + 32] = 2
    colours = torch.tensor([(90, 90, 95), (140, 180, 235), (190, 50, 40)])[labels]
    noise = 12 * torch.randn(colours.shape, generator=torch.Generator().manual_seed(0))
    return (colours + noise).clamp(0, 255).round().permute(0, 3, 1, 2).contiguous(), labels


def fed(given: Input) -> Tensor:
    mean, std = (torch.tensor(values).view(1, 3, 1, 1) for values in (given.mean, given.std))
    return (scenes()[0] / given.scale - mean) / std


def labels_of(scores: Tensor) -> Tensor:
    return F.interpolate(scores, SIDE, mode="bilinear").argmax(1)


def trained(network: Any, scores_of: Callable[[Any], Tensor], given: Input, steps: int = 12) -> Tensor:
    """Train it a little, since a random network gives one class everywhere, and return its labels."""
    optimiser = torch.optim.Adam(network.train().parameters(), 0.003)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    for step in range(steps):
        optimiser.zero_grad()
        scores = F.interpolate(scores_of(network(fed(given))), SIDE, mode="bilinear")
        F.cross_entropy(scores, scenes()[1]).backward()
        if step < steps - 1:  # the last pass only sets BatchNorm's statistics
            optimiser.step()
    return labels_of(scores_of(network.eval()(fed(given))))


def _unet() -> tuple[Any, Tensor]:
    library = importlib.import_module("segmentation_models_pytorch")
    network = library.Unet("resnet18", 3, None, decoder_channels=(16, 8, 8), classes=3)
    return network, trained(network, lambda scores: scores, IMAGENET)


def smp_folder() -> Saved:
    network, labels = _unet()
    network.save_pretrained("saved")
    return Saved("saved", labels, IMAGENET, network=network)


def smp_package() -> Saved:
    network = importlib.import_module("segmentation_models_pytorch").FPN(
        "resnet18", encoder_weights=None, classes=3
    )
    labels = trained(network, lambda scores: scores, IMAGENET)
    torch.save(network.state_dict(), "weights.pth")
    options = {"weights": "weights.pth", "arguments": {"encoder_name": "resnet18"}}
    return Saved("segmentation_models_pytorch:FPN", labels, IMAGENET, options, network)


def _torchvision(name: str, **arguments: Any) -> Saved:
    home = "torchvision.models.segmentation"
    network = getattr(importlib.import_module(home), name)(weights_backbone=None, num_classes=3, **arguments)
    labels = trained(network, lambda output: output["out"], IMAGENET)
    torch.save({"model": network.state_dict()}, "weights.pth")
    return Saved(f"{home}:{name}", labels, IMAGENET, {"weights": "weights.pth"}, network)


def torchvision_lraspp() -> Saved:
    return _torchvision("lraspp_mobilenet_v3_large")


def torchvision_deeplab() -> Saved:
    return _torchvision("deeplabv3_mobilenet_v3_large", aux_loss=True)


def ultralytics_checkpoint() -> Saved:
    tasks = importlib.import_module("ultralytics.nn.tasks")
    network = tasks.SemanticSegmentationModel("yolo26n-sem.yaml", nc=3, verbose=False)
    network.names = dict(enumerate(NAMES))
    labels = trained(network, lambda output: output[0] if isinstance(output, tuple) else output, Input())
    torch.save(
        {"model": None, "ema": deepcopy(network).half(), "train_args": {"task": "semantic"}}, "best.pt"
    )
    return Saved("best.pt", labels, Input(), network=network)


def ultralytics_onnx() -> Saved:
    saved = ultralytics_checkpoint()
    model = importlib.import_module("ultralytics").YOLO(saved.model)
    return replace(saved, model=model.export(format="onnx", imgsz=SIDE, simplify=False), network=None)


def _queries(kind: str, processor: str, **settings: Any) -> Saved:
    library: Any = importlib.import_module("transformers")
    config = library.AutoConfig.for_model(kind, id2label=dict(enumerate(NAMES)), num_queries=8, **settings)
    network = library.AutoModelForUniversalSegmentation.from_config(config)

    def scores_of(output: Any) -> Tensor:
        classes, masks = output.class_queries_logits.softmax(-1)[..., :-1], output.masks_queries_logits
        return torch.einsum("nqc,nqhw->nchw", classes, masks.sigmoid()).clamp(min=1e-6).log()

    trained(network, scores_of, IMAGENET, 60)
    network.save_pretrained("saved")
    getattr(library, processor)(size={"shortest_edge": SIDE, "longest_edge": SIDE}).save_pretrained("saved")
    labels = library.Mask2FormerImageProcessor().post_process_semantic_segmentation(
        network(fed(IMAGENET)), [(SIDE, SIDE)] * FRAMES
    )
    return Saved("saved", torch.stack(labels), IMAGENET, network=network)


def mask2former() -> Saved:
    stages = [f"stage{number}" for number in range(1, 5)]
    backbone = {
        "model_type": "swin",
        "embed_dim": 8,
        "depths": [1] * 4,
        "num_heads": [1] * 4,
        "window_size": 2,
    }
    widths = dict.fromkeys(("feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"), 32)
    layers = {
        "encoder_layers": 1,
        "decoder_layers": 2,
        "num_attention_heads": 2,
        "encoder_feedforward_dim": 32,
    }
    backbone_config = backbone | {"out_features": stages}
    return _queries(
        "mask2former", "Mask2FormerImageProcessor", backbone_config=backbone_config, **widths, **layers
    )


def eomt() -> Saved:
    layers = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "num_blocks": 1}
    return _queries("eomt", "EomtImageProcessor", image_size=SIDE, patch_size=8, **layers)


def torch_export() -> Saved:
    network, labels = _unet()
    torch.export.save(torch.export.export(network, (fed(IMAGENET)[:1],)), "network.pt2")
    return Saved("network.pt2", labels, IMAGENET)


def torchscript() -> Saved:
    network, labels = _unet()
    torch.jit.trace(network, fed(IMAGENET)[:1]).save("network.pt")
    return Saved("network.pt", labels, IMAGENET)


CASES = {
    case.__name__: (case, package)
    for package, cases in {
        "segmentation-models-pytorch": (smp_folder, smp_package),
        "torchvision": (torchvision_lraspp, torchvision_deeplab),
        "ultralytics": (ultralytics_checkpoint, ultralytics_onnx),
        "transformers": (mask2former, eomt),
        "torch": (torch_export, torchscript),
    }.items()
    for case in cases
}


def write_town() -> None:
    for number, (pixels, labels) in enumerate(zip(*scenes(), strict=True)):
        for folder, values in (
            ("images/train", pixels),
            ("images/test", pixels),
            ("labels/test", labels[None]),
        ):
            Path("data/town", folder).mkdir(parents=True, exist_ok=True)
            picture = values.permute(1, 2, 0).squeeze(2).numpy().astype(np.uint8)
            Image.fromarray(picture).save(f"data/town/{folder}/{number}.png")
    Path("classes.csv").write_text("id,name\n" + "".join(f"{at},{name}\n" for at, name in enumerate(NAMES)))


def tried(case: Callable[[], Saved]) -> str:
    torch.manual_seed(0)
    write_town()
    saved, size = case(), Size(SIDE, SIDE)
    frames = "data/town/images/train"
    made = init(
        saved.model, images=frames, classes="classes.csv", size=size, out="model.toml", **saved.options
    )
    fit(model := load_model(made), size)
    with torch.no_grad():  # the same input, whichever preprocessing init guessed
        scores = model.network(fed(saved.input))
        labels = model.logits(main_output(scores, model.file.output), model.file.activation, size).argmax(1)
    agreement = (labels == saved.labels).float().mean().item()
    assert agreement >= LEAST_AGREEMENT, f"urma gives the library's label at {agreement:.1%} of the pixels"
    run = adapt(made, data="data", city="town", size=size, steps=2, reference="none", out="run")
    if saved.network:
        saved.network.load_state_dict(load_network(run).state_dict())
    export(run, allow_worse=True)  # two steps teach a new network nothing
    rows = bench(run, data="data", city="town", memory=False).rows
    scored = ", ".join(f"{row.model} on {row.backend} {row.miou:.0f}" for row in rows)
    return f"{agreement:.1%} of the library's labels. Input: {model.file.input.describe()}. mIoU: {scored}"


def main(names: list[str]) -> int:
    failed, home = 0, Path.cwd()
    for name in names or CASES:
        case, package = CASES[name]
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
            os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": folder}
            os.chdir(folder)
            try:
                result = f"passed: {tried(case)}"
            except Exception as error:
                traceback.print_exc()
                failed, result = failed + 1, f"FAILED: {error}"
            os.chdir(home)
        print(f"{name} ({package} {version(package)}) {result}", flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
