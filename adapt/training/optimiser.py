"""Which weights learn, at what rate, and by which optimiser."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from urma.adapt.compute.devices import Compute
from urma.adapt.models.dinov2 import DinoSegmenter
from urma.adapt.settings import Optimisation
from urma.adapt.training.auxiliary_decoders import NoisyModel
from urma.errors import UsageError

_MOMENTUM = 0.9
_DECODER_RATE = 10.0  # the auxiliary decoders start from nothing

Group = tuple[Sequence[Tensor], float]  # and its rate, as a multiple of --lr


class Optimiser:
    """Its rates are tensors and its loss scaling is fused, so a step reads nothing from the device."""

    def __init__(self, groups: list[Group], settings: Optimisation, compute: Compute) -> None:
        self.peaks = torch.tensor([settings.lr * rate for _, rate in groups], device=compute.device)
        self.rates, self.scaler = self.peaks.clone(), compute.scaler()
        self.weights = [weight for weights, _ in groups for weight in weights]
        listed = [
            {"params": list(weights), "lr": rate}
            for (weights, _), rate in zip(groups, self.rates, strict=True)
        ]
        self.torch: torch.optim.Optimizer
        if settings.optimiser == "adamw":
            self.torch = torch.optim.AdamW(
                listed, betas=(_MOMENTUM, 0.99), weight_decay=settings.weight_decay, **compute.adam_options()
            )
        else:
            self.torch = torch.optim.SGD(
                listed, momentum=_MOMENTUM, weight_decay=settings.weight_decay, fused=True
            )
        self._start_momentum()

    def step(self, share: Tensor) -> None:
        """At this share of the full rates."""
        torch.mul(self.peaks, share, out=self.rates)
        self.scaler.step(self.torch)
        self.scaler.update()

    def state(self) -> dict[str, Any]:
        return {"optimiser": {"state": self.torch.state_dict()["state"]}, "scaler": self.scaler.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.torch.load_state_dict(self.torch.state_dict() | {"state": state["optimiser"]["state"]})
        for group, rate in zip(self.torch.param_groups, self.rates, strict=True):
            group["lr"] = rate  # loading made copies
        self.scaler.load_state_dict(state["scaler"])
        self._start_momentum()

    def _start_momentum(self) -> None:
        """Fused SGD would leave its buffers uninitialised if loss scaling skipped the first step."""
        for weight in self.weights if isinstance(self.torch, torch.optim.SGD) else ():
            if self.torch.state[weight].get("momentum_buffer") is None:
                self.torch.state[weight]["momentum_buffer"] = torch.zeros_like(weight)


def choose_weights(noisy: NoisyModel, settings: Optimisation) -> list[Group]:
    """Those that learn. The others are frozen."""
    model = noisy.model
    if settings.whole:
        return [(list(noisy.parameters()), 1.0)]
    head = list(model.head.parameters())
    if isinstance(model.network, DinoSegmenter):
        parts = [(list(part.parameters()), rate) for part, rate in model.network.block_rates()]
    else:
        in_head = set(head)
        parts = [([weight for weight in model.parameters() if weight not in in_head], 1.0)]
    groups: list[Group] = [
        (_learning(weights, model, settings), rate * settings.backbone_rate) for weights, rate in parts
    ]
    groups += [(head, settings.head_rate), (list(noisy.auxiliary.parameters()), _DECODER_RATE)]
    noisy.requires_grad_(False)
    groups = [
        ([each.requires_grad_() for each in weights], rate) for weights, rate in groups if weights and rate
    ]
    if not groups:
        raise UsageError("These settings leave no weight of this network to train. Use another --method.")
    return groups


def _learning(backbone: list[nn.Parameter], model: nn.Module, settings: Optimisation) -> list[nn.Parameter]:
    if settings.only_norms:
        layers = (layer for layer in model.modules() if "Norm" in type(layer).__name__)
        scales = {weight for layer in layers for weight in layer.parameters(recurse=False)}
        backbone = [weight for weight in backbone if weight in scales]
    sizes = list(itertools.accumulate(weight.numel() for weight in backbone))
    return [
        weight for weight, size in zip(backbone, sizes, strict=True) if size > settings.frozen * sizes[-1]
    ]


def warm_then_decay(step: int, steps: int) -> float:
    """A share of the learning rate that rises over the first twentieth of a run, then falls to nothing."""
    return min(1, (step + 1) / (steps / 20)) * (1 - step / steps) ** 0.9
