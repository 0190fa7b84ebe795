"""Gradient descent, as source training and adaptation both do it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from urma.adapt.engine import distributed
from urma.adapt.engine.devices import Compute
from urma.adapt.engine.losses import hard
from urma.adapt.models.model import as_pixels
from urma.adapt.settings import check_number
from urma.data.classes import IGNORE
from urma.data.images import Frame, Labels
from urma.errors import CheckError, UsageError
from urma.system.prefetch import prefetch

LOG_EVERY = 10

Draw = Callable[[int, Generator], tuple[Frame, Labels]]


class DivergedError(CheckError):
    """The loss or a weight is not finite."""


class Batch(NamedTuple):
    pixels: Tensor
    labels: Tensor


class Share(NamedTuple):
    """How much of a step's batch one part is. The parts' means, weighted so, add up to the batch's mean."""

    crops: float = 1
    labels: float = 1


WHOLE = Share()


def least_part(batch: int, accumulate: int) -> int:
    """The fewest crops that go through the network together, when processes and parts split a batch."""
    check_number("accumulate", accumulate, 1, 4096)
    if batch < (parts := accumulate * distributed.size()):
        between = [f"{distributed.size()} processes"] * (distributed.size() > 1) + [
            f"--accumulate {accumulate}"
        ] * (accumulate > 1)
        raise UsageError(
            f"A batch of {batch} crops is too few to split between {' and '.join(between)}. "
            f"Pass a --batch of {parts} or more."
        )
    return batch // parts


def batches(
    draw: Draw,
    steps: range,
    size: int,
    seed: int,
    compute: Compute,
) -> Iterator[tuple[int, Batch]]:
    """Each step and this process's share of its batch, from `draw(example number, rng)`, loaded ahead.

    All of a step's randomness comes from the seed, the step and the process, whatever the threads do.
    """
    places, rank = distributed.share(range(size)), distributed.rank()

    def seeds(step: int) -> np.random.SeedSequence:
        return np.random.SeedSequence([seed, step, 0, rank])

    def load(step: int) -> Batch:
        rng = np.random.default_rng(seeds(step))
        frames, labels = zip(*(draw(step * size + place, rng) for place in places), strict=True)
        batch = Batch(as_pixels(frames), torch.from_numpy(np.stack(labels)).long())
        return Batch(*(part.pin_memory() for part in batch)) if compute.device.type == "cuda" else batch

    for step, (pixels, labels) in zip(steps, prefetch(load, steps), strict=True):
        torch.manual_seed(int(seeds(step).generate_state(1)[0]))
        yield step, Batch(compute.put(pixels), labels.to(compute.device, non_blocking=True))


def shuffled(items: Sequence[int], example: int, seed: int) -> int:
    """The item for this example, when every epoch takes them all in a new order."""
    epoch, place = divmod(example, len(items))
    return items[np.random.default_rng([seed, epoch, 1]).permutation(len(items))[place]]


class OptimiserWrapper:
    """An optimiser, with fp16's loss scaling, and gradients summed over a batch's parts and processes."""

    def __init__(
        self, network: nn.Module, optimiser: torch.optim.Optimizer, compute: Compute, accumulate: int = 1
    ) -> None:
        self._network, self.optimiser, self.accumulate = network, optimiser, accumulate
        self.scaler = compute.scaler()
        self.rates = [group["lr"] for group in optimiser.param_groups]
        _start_momentum(optimiser)

    @cached_property
    def network(self) -> nn.Module:
        """What the losses must call."""
        return distributed.in_parallel(self._network)

    def step(
        self, batch: Batch, losses: Callable[[Batch, Share], dict[str, Tensor]], rate: float = 1
    ) -> dict[str, Tensor]:
        """One step down `losses(part, share)["loss"]`, at this share of the full learning rates."""
        crops, labelled = distributed.total(torch.tensor(_counts(batch))).tolist()
        parts, values = map(Batch, *(each.tensor_split(self.accumulate) for each in batch)), []
        for number, part in enumerate(parts, 1):
            counts = _counts(part)
            with nullcontext() if number == self.accumulate else distributed.alone(self.network):
                found = losses(part, Share(counts[0] / crops, counts[1] / max(1, labelled)))
                self.scaler.scale(
                    found["loss"] * distributed.size()
                ).backward()  # DDP divides by the processes
            values.append(torch.stack(list(found.values())).detach())
        totals = dict(zip(found, distributed.total(torch.stack(values).sum(0).cpu()), strict=True))
        if not totals["loss"].isfinite():
            raise DivergedError("The loss is no longer a finite number. Lower --lr.")
        for group, full in zip(self.optimiser.param_groups, self.rates, strict=True):
            group["lr"] = full * rate
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        distributed.average_statistics(self._network)
        return totals

    def state(self) -> dict[str, Any]:
        """All that the next step depends on. A state that is past saving raises."""
        trained = (weight for group in self.optimiser.param_groups for weight in group["params"])
        if not all(weight.isfinite().all() for weight in trained):
            raise DivergedError("The weights are no longer finite numbers. Lower --lr.")
        return {
            "network": self._network.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.scaler.load_state_dict(state["scaler"])
        _start_momentum(self.optimiser)


def _start_momentum(optimiser: torch.optim.Optimizer) -> None:
    """Fused SGD would leave its buffers uninitialised if loss scaling skipped the first step."""
    for group in optimiser.param_groups:
        for weight in group["params"] if group.get("momentum") else ():
            if optimiser.state[weight].get("momentum_buffer") is None:
                optimiser.state[weight]["momentum_buffer"] = torch.zeros_like(weight)


def _counts(batch: Batch) -> tuple[int, int]:
    return len(batch.labels), int((hard(batch.labels) < IGNORE).sum())


def warm_then_decay(step: int, steps: int) -> float:
    """A share of the learning rate that rises over the first twentieth of a run, then falls to nothing."""
    return min(1, (step + 1) / (steps / 20)) * (1 - step / steps) ** 0.9
