"""The network that learns, and one step of its learning. No step reads a value from the device."""

from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from urma.adapt.compute import distributed
from urma.adapt.compute.devices import Compute
from urma.adapt.data.targets import Targets
from urma.adapt.models.model import Model, norms
from urma.adapt.settings import Settings, check_number
from urma.adapt.state.signals import DivergedError
from urma.adapt.training.auxiliary_decoders import NoisyModel
from urma.adapt.training.losses import dice_loss, entropy_loss, label_loss, uncertainty_loss
from urma.adapt.training.optimiser import Optimiser, choose_weights
from urma.errors import UsageError


class Student:
    def __init__(self, model: Model, settings: Settings, compute: Compute, accumulate: int = 1) -> None:
        self.model, self.settings, self.compute, self.accumulate = model, settings, compute, accumulate
        loss = settings.loss
        self.noisy = compute.place(NoisyModel(model, loss.decoders, loss.dropout, loss.single_decoder)).eval()
        self.optimiser = Optimiser(
            choose_weights(self.noisy, settings.optimisation), settings.optimisation, compute
        )
        weights = {"label": loss.label_weight, "dice": loss.dice_weight, "entropy": loss.entropy_weight}
        self.weights = {name: weight for name, weight in weights.items() if weight}
        self.weights |= {"uncertainty": loss.uncertainty_weight} if loss.decoders else {}

    @cached_property
    def parallel(self) -> nn.Module:
        return distributed.in_parallel(self.noisy)

    def step(self, pixels: Tensor, targets: Targets, rate: Tensor) -> Tensor:
        """The loss, and then its terms in the order of `weights`. `rate` is a share of the learning rates."""
        self.noisy.zero_grad()
        self._train()
        counts = distributed.all_reduce(_counts(targets)).clamp(min=1)
        parts, found = (
            zip(pixels.tensor_split(self.accumulate), targets.parts(self.accumulate), strict=True),
            [],
        )
        for number, (own, part) in enumerate(parts, 1):
            with nullcontext() if number == self.accumulate else distributed.no_sync(self.parallel):
                losses = self.losses(own, part, _counts(part) / counts)
                self.optimiser.scaler.scale(losses[0] * distributed.size()).backward()  # DDP takes the mean
            found.append(losses.detach())
        self.optimiser.step(rate)
        distributed.average_statistics(self.noisy)
        self.noisy.eval()
        return distributed.all_reduce(torch.stack(found).sum(0))

    def losses(self, pixels: Tensor, targets: Targets, shares: Tensor) -> Tensor:
        """`shares` say how many of a whole batch's crops, and of its labelled pixels, these are."""
        with self.compute.autocast():
            logits, main, noisy = self.parallel(self.compute.put(pixels), tuple(targets.classes.shape[2:]))
        log_p, (crops, labelled), kind = logits.log_softmax(1), shares, self.settings.loss.uncertainty
        formulas = {
            "label": lambda: labelled * label_loss(log_p, targets),
            "dice": lambda: labelled * dice_loss(log_p, targets),
            "entropy": lambda: crops * entropy_loss(logits, targets.masked),
            "uncertainty": lambda: crops * uncertainty_loss(main, noisy, kind, targets.masked),
        }
        terms = {name: formulas[name]() for name in self.weights}
        weighted = [self.weights[name] * term for name, term in terms.items()]
        total = torch.stack(weighted).sum() if weighted else 0 * logits.mean()
        return torch.stack([total, *terms.values()])

    def state(self) -> dict[str, Any]:
        return self.optimiser.state() | {"network": self.noisy.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.noisy.load_state_dict(state["network"])
        self.optimiser.restore(state)

    def check_finite(self) -> None:
        if not torch.stack(torch._foreach_norm(self.optimiser.weights, 1)).isfinite().all():
            raise DivergedError("The weights are no longer finite numbers. Lower --lr.")

    def _train(self) -> None:
        """In adaptation only BatchNorm trains, so the network's own dropout and extra heads stay off."""
        if self.settings.optimisation.whole:
            self.noisy.train()
            return
        frozen = [] if self.settings.optimisation.head_rate else norms(self.model.head)
        everywhere = self.settings.labelling.batch_norm == "train"
        for layer in norms(self.noisy if everywhere else self.noisy.auxiliary):
            layer.train(layer not in frozen)


def _counts(targets: Targets) -> Tensor:
    labelled = targets.weights.sum()
    return torch.stack([torch.full_like(labelled, len(targets.weights)), labelled])


def least_part(batch: int, accumulate: int) -> int:
    """The fewest crops that go through the network together, when processes and parts split a batch."""
    check_number("accumulate", accumulate, 1, 4096)
    if batch < (parts := accumulate * distributed.size()):
        between = [f"{distributed.size()} processes"] * (distributed.size() > 1)
        between += [f"--accumulate {accumulate}"] * (accumulate > 1)
        raise UsageError(
            f"A batch of {batch} crops is too few to split between {' and '.join(between)}. "
            f"Pass a --batch of {parts} or more."
        )
    return batch // parts
