"""Ranking preprocessings: by BatchNorm's statistics where they can be read, and otherwise by the labels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from urma.adapt.data.frames import FrameStore
from urma.adapt.models.model import Model, as_pixels, check_runs
from urma.adapt.models.model_file import Input
from urma.adapt.models.onnx_network import OnnxNetwork
from urma.adapt.models.outputs import main_output
from urma.adapt.preprocessing import candidates
from urma.adapt.preprocessing.candidates import Candidate, Colours
from urma.adapt.preprocessing.onnx_norms import OnnxNorms
from urma.adapt.preprocessing.statistics import colours_of, mismatches, seen_in_training
from urma.data.folders import spread
from urma.data.images import Size, resize_frame
from urma.errors import InputError
from urma.system.progress import track

Labeller = Callable[[Tensor], Tensor]  # from preprocessed N×3×H×W frames to N×H×W labels

_SHORTLIST = 6
_MISMATCH_WEIGHT = 10  # the cost of e times the mismatch
_INFORMATION_WEIGHT = 10  # the cost of a nat less


class Ranked(NamedTuple):
    name: str
    input: Input
    cost: float  # the lower, the likelier
    labels: Tensor


@dataclass
class Trial:
    """A fitted model, and a few small frames to try preprocessings on."""

    model: Model
    pixels: Tensor

    @classmethod
    def of(cls, model: Model, frames: FrameStore, count: int, area: int) -> "Trial":
        size, shrink = frames.size, math.sqrt(area / math.prod(frames.size))
        if shrink < 1:
            size = Size(*(32 * max(1, round(side * shrink / 32)) for side in size))
            try:
                check_runs(model, size)
            except InputError:
                size = frames.size
        chosen = [resize_frame(frames.read(number), size) for number in spread(frames.numbers, count)]
        return cls(model, as_pixels(chosen).contiguous().to(model.device))

    @cached_property
    def norms(self) -> nn.Module:
        """What to run for BatchNorm's statistics."""
        network = self.model.network
        return OnnxNorms(network.graph) if isinstance(network, OnnxNetwork) else network

    @property
    def takes_bytes(self) -> bool:
        """Then the preprocessing is inside the file, and only the order of the channels is open."""
        return isinstance(self.model.network, OnnxNetwork) and self.model.network.graph.dtype == "uint8"

    @cached_property
    def seen(self) -> Colours | None:
        return None if self.takes_bytes else seen_in_training(self.norms, self.pixels)

    @cached_property
    def colours(self) -> Colours:
        return colours_of(self.pixels)

    def labels(self, fed: Tensor) -> Tensor:
        """A frame at a time, as an export takes them."""
        model, found = self.model, []
        for frame in fed.split(1):
            scores = main_output(model.network(frame), model.file.output)
            found.append(model.logits(scores, model.file.activation, fed.shape[-2:]).max(1).indices)
        return torch.cat(found)

    def mismatch(self, fed: Tensor) -> float:
        """The mean over all BatchNorm layers, and never 0, so that it has a logarithm."""
        with mismatches(self.norms) as found:
            self.norms(fed)
        return sum(found) / max(len(found), 1) + 1e-3

    def strangeness(self, given: Input) -> float:
        assert self.seen
        training = candidates.implied(given, self.seen)
        return candidates.strangeness(training, self.colours, len(self.model.classes))

    def plausible(self) -> list[Candidate]:
        """Every candidate, with the cost that the first BatchNorm alone gives it, the likeliest first."""
        assert self.seen
        count = len(self.model.classes)
        known = candidates.usual(count) + candidates.solved(self.seen, self.colours, count)
        found = (each._replace(cost=each.cost + self.strangeness(each.input)) for each in known)
        return sorted(found, key=lambda each: each.cost)

    def order_cost(self, given: Input) -> float:
        """What the deeper BatchNorm layers hold against this one's channel order.

        The frames first get the brightness and contrast of training, so that other light does not count.
        Their colour cast may be the scene's or the light's, so they are tried with it and without.
        """
        assert self.seen
        contrast = self.colours.contrast / (given.scale * float(np.mean(given.std)))
        grey, centre = self.pixels.mean(), self.pixels.new_tensor(self.seen.mean).view(1, 3, 1, 1)
        fed = preprocessed((self.pixels - grey) * self.seen.contrast / contrast + grey, given)
        views = fed - fed.mean() + centre.mean(), fed - fed.mean((0, 2, 3), keepdim=True) + centre
        return _MISMATCH_WEIGHT * sum(math.log(self.mismatch(view)) for view in views) / len(views)


def preprocessed(pixels: Tensor, given: Input) -> Tensor:
    mean, std = (pixels.new_tensor(values).view(1, -1, 1, 1) for values in (given.mean, given.std))
    return ((pixels.flip(1) if given.channels == "bgr" else pixels) / given.scale - mean) / std


@torch.no_grad()
def rank(trial: Trial) -> list[Ranked]:
    """The likeliest first.

    The first BatchNorm settles scale and offsets. It says little of channel order, which the deeper ones do.
    """
    if not trial.seen:
        tried = candidates.AS_THEY_ARE if trial.takes_bytes else candidates.usual(len(trial.model.classes))
        return rank_by_labels(trial.labels, trial.pixels, tried)
    plausible = trial.plausible()
    likeliest = {each.input.channels: each.input for each in reversed(plausible)}
    orders = {channels: trial.order_cost(given) for channels, given in likeliest.items()}
    found = [
        Ranked(name, given, cost + orders[given.channels], trial.labels(preprocessed(trial.pixels, given)))
        for name, given, cost in track(_shortlist(plausible), "Trying preprocessings")
    ]
    return sorted(found, key=lambda each: each.cost)


def rank_by_labels(labeller: Labeller, pixels: Tensor, tried: Sequence[Candidate]) -> list[Ranked]:
    """For any function from frames to labels. It finds the scale far more surely than the rest."""

    def cost(each: Candidate, shared: float) -> float:
        return each.cost - _INFORMATION_WEIGHT * shared

    one, found = pixels[len(pixels) // 2][None], []
    screened = {
        each: cost(each, steadiness(labeller, one, each.input)[1]) for each in track(tried, "Screening")
    }
    for each in track(_shortlist(sorted(screened, key=screened.__getitem__)), "Trying preprocessings"):
        labels, shared = steadiness(labeller, pixels, each.input)
        found.append(Ranked(each.name, each.input, cost(each, shared), labels))
    return sorted(found, key=lambda each: each.cost)


def _shortlist(ordered: list[Candidate]) -> list[Candidate]:
    """The likeliest, and the commonest, which a user will want to see however they fare."""
    commonest = [each.input for each in candidates.COMMONEST]
    return ordered[:_SHORTLIST] + [each for each in ordered[_SHORTLIST:] if each.input in commonest]


def steadiness(labeller: Labeller, pixels: Tensor, given: Input) -> tuple[Tensor, float]:
    """The labels, and their mutual information, in nats, with those of the frames mirrored and darkened.

    Unlike plain agreement, that is 0 for a network that gives one class everywhere.
    """
    labels = labeller(preprocessed(pixels, given))
    others = labeller(preprocessed(0.8 * pixels.flip(3), given)).flip(2)

    def entropy(values: Tensor) -> float:
        return torch.special.entr(values.flatten().bincount() / values.numel()).sum().item()

    return labels, entropy(labels) + entropy(others) - entropy(256 * labels + others)
