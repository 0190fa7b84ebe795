"""The entropy and squared losses of a two-class prediction, and their gradients by autograd."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from urma.adapt.training.losses import entropy_loss, uncertainty_loss
from urma.benchmarks.markdown import markdown
from urma.benchmarks.studies.outcome import Numbers, Study, publish
from urma.benchmarks.studies.style import BLUE, ORANGE, drawing

SHOWN = 0.6, 0.9, 0.99, 0.9999


def squared_loss(logits: Tensor) -> Tensor:
    """One minus the χ² divergence from uniform. Like entropy, it is 1 there, and 0 at certainty."""
    return 1 - logits.shape[1] ** 2 * uncertainty_loss(torch.zeros_like(logits), [logits])


LOSSES = {"entropy": entropy_loss, "squared": squared_loss}


@torch.enable_grad()
def measure(loss: Callable[[Tensor], Tensor], probabilities: list[float]) -> dict[str, list[float]]:
    """At each probability of the first class: the loss, and its gradient by that and by the class's logit."""
    rows = []
    for probability in probabilities:
        p = torch.tensor(probability, dtype=torch.float64, requires_grad=True)
        logits = torch.stack([p, 1 - p]).log()
        value = loss(logits.view(1, 2, 1, 1))
        by_probability, by_logits = torch.autograd.grad(value, (p, logits))
        rows.append((value.item(), by_probability.item(), by_logits[0].item()))
    return dict(zip(("loss", "by_probability", "by_logit"), map(list, zip(*rows, strict=True)), strict=True))


def run(out: Path) -> Study:
    upper = sorted({*(np.arange(50, 100) / 100).tolist(), 0.985, 0.995, 0.998, 0.999, 0.9997, *SHOWN})
    probabilities = [1 - p for p in upper[:0:-1]] + upper
    numbers = {"probabilities": probabilities} | {
        name: measure(loss, probabilities) for name, loss in LOSSES.items()
    }
    return publish("gradients", out, numbers, draw(numbers), summarise(numbers))


def summarise(numbers: Numbers) -> str:
    def row(probability: float) -> list[str]:
        place = numbers["probabilities"].index(probability)
        sizes = (abs(numbers[name][key][place]) for key in ("by_probability", "by_logit") for name in LOSSES)
        return [f"{probability:g}", *(f"{size:#.3g}" for size in sizes)]

    head = "Probability", "Entropy, by probability", "Squared", "Entropy, by logit", "Squared"
    return f"{markdown(head, map(row, SHOWN))}\n\nEach figure is the size of a gradient."


def draw(numbers: Numbers) -> Figure:
    titles = {
        "loss": "Loss",
        "by_probability": "Gradient by the probability",
        "by_logit": "Gradient by the logit",
    }
    with drawing(9.6, 3.5) as figure:
        for axes, (key, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
            for name, colour, line in ("entropy", ORANGE, "-"), ("squared", BLUE, "--"):
                values = np.abs(numbers[name][key])
                axes.plot(numbers["probabilities"], values, line, color=colour, label=name.capitalize())
            axes.set(title=title, xlabel="Probability of the first class", xlim=(-0.02, 1.02), ylim=(0, None))
            axes.set_ylabel("Value" if key == "loss" else "Absolute value")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
