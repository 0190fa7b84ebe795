"""Which weights learn, at what rate, and by which optimiser."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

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
        self._fused: Any = _Fused([weights for weights, _ in groups], self.rates, settings)

    def step(self, share: Tensor) -> None:
        """At this share of the full rates."""
        torch.mul(self.peaks, share, out=self.rates)
        self.scaler.step(self._fused)
        self.scaler.update()

    def state(self) -> dict[str, Any]:
        moments = dict(enumerate(self._fused.moments[weight] for weight in self.weights))
        return {"optimiser": {"state": moments}, "scaler": self.scaler.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        for number, moments in state["optimiser"]["state"].items():
            for name, values in moments.items():
                self._fused.moments[self.weights[number]][name].copy_(values)
        self.scaler.load_state_dict(state["scaler"])


class _Fused:
    """torch's fused AdamW or SGD, as GradScaler drives an optimiser.

    It calls their functional forms, because torch.optim.Optimizer imports the compiler, which takes seconds.
    """

    _step_supports_amp_scaling = True  # so GradScaler sets `grad_scale` and `found_inf` around a step

    def __init__(self, groups: list[Sequence[Tensor]], rates: Tensor, settings: Optimisation) -> None:
        self.param_groups: list[dict[str, Any]] = [
            {"params": weights, "lr": rate} for weights, rate in zip(groups, rates, strict=True)
        ]
        self.weight_decay, self.is_adam = settings.weight_decay, settings.optimiser == "adamw"
        self.moments = {weight: self._blank(weight) for weights in groups for weight in weights}

    def _blank(self, weight: Tensor) -> dict[str, Tensor]:
        if not self.is_adam:
            return {"momentum_buffer": torch.zeros_like(weight)}
        averages = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        return averages | {"step": weight.new_zeros(())}

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                self._update(weights, group["lr"])

    def _update(self, weights: list[Any], rate: Tensor) -> None:
        def moments(name: str) -> list[Any]:
            return [self.moments[weight][name] for weight in weights]

        gradients = [weight.grad for weight in weights]
        shared: dict[str, Any] = {name: getattr(self, name, None) for name in ("grad_scale", "found_inf")}
        shared |= {"lr": rate, "weight_decay": self.weight_decay, "fused": True, "maximize": False}
        if self.is_adam:
            kept = moments("exp_avg"), moments("exp_avg_sq"), list[Tensor](), moments("step")
            adamw(weights, gradients, *kept, amsgrad=False, beta1=_MOMENTUM, beta2=0.99, eps=1e-8, **shared)
        else:
            buffers = moments("momentum_buffer")
            sgd(weights, gradients, buffers, momentum=_MOMENTUM, dampening=0, nesterov=False, **shared)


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
