"""DINOv2, and a segmentation network on top of it.

transformers has DINOv2 too, but importing it takes longer than a GPU needs to label a city. The weights are
read from its files, and no code in them is run.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from urma.adapt.compute.attention import attend
from urma.adapt.models import hub
from urma.adapt.models.checkpoints import read_weights
from urma.adapt.models.model_file import ModelFile
from urma.data.images import Size
from urma.errors import InputError, first_line
from urma.system.files import check_keys, read_json

BUILD = "dinov2"  # in a model file, whose [arguments] are a `Shape` and a `zoom`
PUBLISHED = {"dinov2-small": "facebook/dinov2-small", "dinov2-base": "facebook/dinov2-base"}
_PATCHES = 1200, 2700  # in a frame: fewer lose small things, and more cost too much
_TAPS = 4  # layers that the head reads
_MEANING = 192  # channels in which it joins them
_HEAD_OPERATIONS = 20_000  # for each of a frame's pixels, roughly
_DECAY = 0.85  # of the learning rate, from each block to the one before
# From the published names of weights to those here.
_NAMES = {
    "patch_embeddings.projection": "patches",
    "embeddings.": "",
    "encoder.layer.": "blocks.",
    "attention.attention.": "",
    "attention.output.dense": "mix",
    ".lambda1": "",
    "mlp.": "",
    "weights_in": "fc1",
    "weights_out": "fc2",
}


@dataclass(frozen=True)
class Shape:
    width: int = 384
    depth: int = 12
    heads: int = 6
    hidden: int = 1536  # the width inside each block's MLP
    gated: bool = False  # SwiGLU, as in the giant model
    patch: int = 14
    grid: int = 37  # patches along a side of the position embeddings

    def zoom_for(self, size: Size) -> float:
        patches = size.width * size.height / self.patch**2
        return min(2, math.sqrt(min(max(patches, _PATCHES[0]), _PATCHES[1]) / patches))

    def operations(self, size: Size) -> float:
        """For a frame, with the head. Attention grows with the square of the patches."""
        tokens, width = size.width * size.height * (self.zoom_for(size) / self.patch) ** 2, self.width
        block = 4 * width**2 + (2 + self.gated) * width * self.hidden + 2 * tokens * width
        a_token = self.depth * block + width * (3 * self.patch**2 + _TAPS * _MEANING)
        return 2 * tokens * a_token + _HEAD_OPERATIONS * size.width * size.height


SHAPES = {"dinov2-small": Shape(), "dinov2-base": Shape(width=768, heads=12, hidden=3072)}


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads, self.gated, width = shape.heads, shape.gated, shape.width
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.fc1, self.fc2 = (
            nn.Linear(width, shape.hidden * (1 + shape.gated)),
            nn.Linear(shape.hidden, width),
        )
        self.layer_scale1, self.layer_scale2 = (nn.Parameter(torch.ones(width)) for _ in range(2))

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm1(tokens)
        query, key, value = (
            layer(normed).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = attend(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.layer_scale1 * self.mix(attended)
        hidden = self.fc1(self.norm2(tokens))
        if self.gated:
            gate, hidden = hidden.chunk(2, -1)
            return tokens + self.layer_scale2 * self.fc2(F.silu(gate) * hidden)
        return tokens + self.layer_scale2 * self.fc2(F.gelu(hidden))


class Dinov2(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.patches = nn.Conv2d(3, shape.width, shape.patch, shape.patch)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, shape.width))
        self.position_embeddings = nn.Parameter(torch.zeros(1, 1 + shape.grid**2, shape.width))
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.depth))
        self.layernorm = nn.LayerNorm(shape.width, 1e-6)

    def forward(self, image: Tensor, zoom: float, taps: int = 1, mode: str = "bilinear") -> list[Tensor]:
        """N×D×rows×columns features after `taps` evenly spaced blocks. The image has ImageNet's units."""
        shape = self.shape
        grid = [_patches_along(side, zoom / shape.patch) for side in image.shape[-2:]]
        image = F.interpolate(image, [side * shape.patch for side in grid], mode=mode)
        first, places = self.position_embeddings[:, :1], self.position_embeddings[:, 1:]
        places = F.interpolate(places.mT.unflatten(2, (shape.grid, shape.grid)), grid, mode="bicubic")
        tokens = (self.patches(image) + places).flatten(2).mT
        tokens = torch.cat([(self.cls_token + first).expand(tokens.shape[0], -1, -1), tokens], 1)
        tapped, found = [-(-shape.depth * count // taps) for count in range(1, taps + 1)], []
        for depth, block in enumerate(self.blocks, 1):
            tokens = block(tokens)
            if depth in tapped:
                found += [self.layernorm(tokens)[:, 1:].mT.unflatten(2, grid)] * tapped.count(depth)
        return found


def _patches_along(side: int, density: float) -> int:
    """round(side × density), in whole numbers, because an export with dynamic sizes cannot round."""
    above, below = Fraction(density).limit_denominator(10**6).as_integer_ratio()
    is_odd = side * above // below % 2  # a tie goes to the even number
    return torch.sym_max(1, (2 * side * above + below - 1 + is_odd) // (2 * below))


class Head(nn.Module):
    """DINOv2 says what is there, and the pixels say where its edges lie. The scores are at half size."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.meaning = nn.Sequential(
            nn.Conv2d(_TAPS * width, _MEANING, 1), nn.ReLU(), nn.Conv2d(_MEANING, 48, 1)
        )
        self.detail = nn.Sequential(nn.Conv2d(3, 32, 5, 2, 2), nn.ReLU(), nn.Conv2d(32, 48, 3, 1, 1))
        self.fuse = nn.Sequential(nn.ReLU(), nn.Conv2d(48, 48, 3, 1, 1), nn.ReLU())
        self.classify = nn.Conv2d(48, classes, 3, 1, 1)

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        detail = self.detail(image)
        meaning = F.interpolate(self.meaning(features), detail.shape[-2:], mode="bilinear")
        return self.classify(meaning + self.fuse(meaning + detail))


class DinoSegmenter(nn.Module):
    """`zoom` is set for whole frames, so that a crop shows things at the size that a frame does."""

    def __init__(self, classes: int, zoom: float, shape: Shape) -> None:
        super().__init__()
        self.zoom, self.backbone, self.head = zoom, Dinov2(shape), Head(shape.width, classes)

    def forward(self, image: Tensor) -> Tensor:
        return self.head(torch.cat(self.backbone(image, self.zoom, _TAPS), 1), image)

    def block_rates(self) -> Iterator[tuple[nn.Module, float]]:
        """The parts of the backbone that learn, each with its share of the learning rate."""
        yield self.backbone.layernorm, 1.0
        for depth, block in enumerate(reversed(self.backbone.blocks)):
            yield block, _DECAY**depth


def build_segmenter(file: ModelFile, classes: int) -> DinoSegmenter:
    arguments = dict(file.arguments)
    check_keys(arguments, ["zoom", *vars(Shape())], file.path)
    return DinoSegmenter(classes, arguments.pop("zoom", 1.0), Shape(**arguments))


def name_of(arguments: Mapping[str, Any]) -> str:
    shape = Shape(**{key: value for key, value in arguments.items() if key != "zoom"})
    return next((name for name, known in SHAPES.items() if known == shape), BUILD)


def find_files(name: str, option: str) -> Path:
    """The folder of `name`, which is one, or else a repository on the Hugging Face Hub."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if not hub.is_repository(name) or folder.parent.is_dir():
        raise InputError(f"{option} {name} is no folder. Give a copy of DINOv2, or none.")
    return download(
        name, f"Connect, or pass {option} with a folder that holds a copy, or pass {option} none."
    )


def download(repository: str, way_out: str) -> Path:
    return [hub.fetch(repository, file, way_out) for file in ("config.json", "model.safetensors")][-1].parent


def load_dinov2(folder: Path) -> Dinov2:
    try:
        config = read_json(folder / "config.json", "configuration")
        weights = {
            _renamed(key.removeprefix("dinov2.")): value.float()
            for path in sorted(folder.glob("*.safetensors"))
            for key, value in read_weights(path).items()
        }
        shape = Shape(
            config["hidden_size"],
            config["num_hidden_layers"],
            config["num_attention_heads"],
            weights["blocks.0.fc2.weight"].shape[1],
            bool(config.get("use_swiglu_ffn")),
            config["patch_size"],
            math.isqrt(weights["position_embeddings"].shape[1]),
        )
        with torch.device("meta"):  # which skips drawing weights that are about to be replaced
            network = Dinov2(shape)
        network.load_state_dict({key: weights[key] for key in network.state_dict()}, assign=True)
    except (InputError, KeyError, RuntimeError, TypeError) as error:
        raise InputError(
            f"{folder} is not a DINOv2 model. {first_line(error)}. "
            "It needs config.json and model.safetensors."
        ) from error
    return network.eval()


def _renamed(key: str) -> str:
    for published, own in _NAMES.items():
        key = key.replace(published, own)
    return key
