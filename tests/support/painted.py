"""A network that names each pixel by its nearest class colour, so that a test paints the predictions."""

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

from urma.adapt import adapt
from urma.data.classes import load_classes

NETWORK = """
from torch import nn

class Nearest(nn.Module):
    def __init__(self):
        super().__init__()
        print("a line from the user's code")
        self.body = nn.Conv2d(3, 3, 1, bias=False)
        self.head = nn.Conv2d(3, {count}, 1)

    def forward(self, image):
        return self.head(self.body(image))
"""
MODEL = """
build = "net.py:Nearest"
weights = "net.safetensors"
head = "head"
classes = "{classes}"

[input]
channels = "rgb"
scale = 255
mean = [0, 0, 0]
std = [1, 1, 1]
"""


def stripes(*values):
    """A 16x16 label of four upright stripes."""
    return np.tile(np.repeat(np.array(values, np.uint8), 4), (16, 1))


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def unchanged_run(folder, classes, city):
    colours = torch.tensor(load_classes(classes).colours) / 255
    weights = {
        "body.weight": torch.eye(3)[..., None, None],
        "head.weight": 2 * colours[..., None, None],
        "head.bias": -colours.square().sum(1),
    }
    save_file(weights, folder / "net.safetensors")
    (folder / "net.py").write_text(NETWORK.format(count=len(colours)))
    (folder / "net.toml").write_text(MODEL.format(classes=getattr(classes, "name", classes)))
    options = {"size": "16x16", "method": "urma", "steps": 0, "out": folder / "run"}
    return adapt(folder / "net.toml", data=folder / "data", city=city, **options)
