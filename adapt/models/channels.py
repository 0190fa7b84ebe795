"""Networks that take one channel, or four and more."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from urma.data.images import Size
from urma.data.pixels import rgb_channels

_TRIAL = Size(64, 64)


def channels_taken(network: nn.Module, stated: int, size: Size | None) -> int:
    """As stated, unless the network fails on that, and runs on what its first layer is built for."""
    layers = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d | _BatchNorm))
    counts = [each.in_channels if isinstance(each, nn.Conv2d) else each.num_features for each in layers]
    if not counts or counts[0] == stated:
        return stated
    trials = dict.fromkeys((stated, counts[0], min(counts)))
    return next((count for count in trials if _runs(network, count, size or _TRIAL)), stated)


def as_rgb(pixels: Tensor) -> Tensor:
    """N×3×H×W, for DINOv2."""
    if (count := pixels.shape[1]) == 3:
        return pixels
    return torch.cat([pixels[:, at : at + 1] for at in rgb_channels(count)], 1)


def with_stem(network: nn.Module, channels: int) -> nn.Module:
    """A built-in ResNet, whose first convolution takes so many channels."""
    if channels != 3:
        backbone = network.get_submodule("backbone")
        backbone.conv1 = nn.Conv2d(channels, 64, 7, 2, 3, bias=False)
    return network


def stem_weights(weights: Tensor, channels: int) -> Tensor:
    """From a first convolution's for RGB. A grey frame gets the response that it had."""
    if channels < 3:
        return weights.sum(1, keepdim=True).repeat(1, channels, 1, 1) / channels
    others = weights.mean(1, keepdim=True).repeat(1, channels - 3, 1, 1) / (channels - 3)
    return torch.cat([weights - weights.mean(1, keepdim=True) / 3, others], 1)


@torch.no_grad()
def _runs(network: nn.Module, channels: int, size: Size) -> bool:
    try:
        with torch.random.fork_rng(devices=[]):
            network.eval()(torch.rand(1, channels, size.height, size.width))
    except Exception:  # the dry run explains a network that runs on nothing
        return False
    return True
