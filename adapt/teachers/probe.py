"""A teacher's opinion, corrected by a linear probe on DINOv2's features."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from urma.adapt.data.frames import as_input
from urma.adapt.data.labelled import Example
from urma.adapt.inference.predictor import Predictor
from urma.adapt.inference.reference import Features
from urma.adapt.models.model import resized
from urma.adapt.state.cache import Cache
from urma.adapt.teachers import Teacher
from urma.adapt.teachers.labelled_probe import fit_to_labels
from urma.adapt.teachers.linear_probe import fit_twice, fuse
from urma.data.folders import spread
from urma.system.progress import track

FITTING_FRAMES = 96


@dataclass(frozen=True)
class ProbeTeacher:
    """It answers at half size, which is still several times finer than a patch."""

    teacher: Teacher
    features: Features
    weight: Tensor
    bias: Tensor

    def __call__(self, numbers: Sequence[int], pixels: Tensor) -> Tensor:
        own = F.avg_pool2d(self.teacher(numbers, pixels), 2)
        scores = F.linear(self.features(numbers).float(), self.weight, self.bias).permute(0, 3, 1, 2)
        return fuse(own, resized(scores.contiguous(), own.shape[-2:]))


def fit_probe(
    model: Predictor, features: Features, numbers: Sequence[int], examples: Sequence[Example], cache: Cache
) -> list[Tensor]:
    """A weight and a bias, from the model's labels of these frames and from the examples' true labels."""
    frames, send = features.frames, model.compute.send
    features.keep(numbers)
    grid = features(numbers[:1]).shape[1:3]

    def by_patch(batch: Sequence[int]) -> Tensor:
        return F.adaptive_avg_pool2d(model.logits(frames.pixels(batch)), (*grid,)).softmax(1).flatten(2).mT

    def truth(example: Example) -> tuple[Tensor, Tensor]:
        [patches] = features.of(as_input(send(torch.tensor(example.frame[None]))))
        return patches, send(torch.tensor(example.labels))

    def fit() -> list[Tensor]:
        used = _clear_patches(frames.ignore, grid).flatten().to(opinions.device)
        inputs = features(numbers).flatten(1, 2)[:, used].flatten(0, 1)
        probabilities = opinions[:, used].flatten(0, 1)
        if examples:
            shown = track(spread(examples, FITTING_FRAMES), "Computing DINOv2 features of labelled frames")
            probe = fit_to_labels(list(map(truth, shown)), inputs, probabilities)
        else:
            probe = fit_twice(inputs, probabilities)
        return [probe.weight.data.cpu(), probe.bias.data.cpu()]

    if not cache.has("probe"):  # every process takes a share of the frames, and then the leader fits
        found = (cache / "patches").each(frames.batches(numbers), by_patch, "Fitting the linear probe")
        opinions = torch.cat([send(each) for _, each in found])
    return list(map(send, cache.once("probe", fit)))


def _clear_patches(ignore: Tensor | None, grid: Sequence[int]) -> Tensor:
    """Those that the run does not ignore, or else the least ignored."""
    ignored = torch.zeros(1, 1) if ignore is None else ignore.float()
    share = F.adaptive_avg_pool2d(ignored[None], (grid[0], grid[1]))[0]
    return share == share.min()
