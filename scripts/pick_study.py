"""Compare ways of picking frames, by a linear layer on DINOv2's features that learns from their true labels.

python -m scripts.pick_study RUN --data DIR --city NAME --answers DIR --work DIR --out FILE.json
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scripts.blocks import refresh
from scripts.evidence.sharing import sharing
from urma.adapt.compute.devices import pick_device
from urma.adapt.data.files import find_files
from urma.adapt.inference.predictor import Predictor, pick_compute
from urma.adapt.inference.reference import Reference
from urma.adapt.models.model import as_pixels, load_model, resized
from urma.adapt.picks.pool import Pool, survey
from urma.adapt.picks.selection import choose
from urma.benchmarks.markdown import markdown
from urma.data.classes import IGNORE
from urma.data.datasets import Pair
from urma.data.images import Labels, Size, resize_frame, resize_labels
from urma.data.video import DEFAULT_RATE
from urma.metrics.scores import confusion, mean_iou
from urma.runs.folder import Run, open_run
from urma.system.files import write_bytes, write_json

COUNTS, DRAWS = (5, 20), 3
PAGE = Path(__file__).parents[1] / "docs/labels.md"
_PENALTY = 0.01

Example = tuple[Tensor, Labels]  # a frame's features and true labels


def choices(pool: Pool, count: int, run: Run, model: Predictor) -> Iterator[tuple[str, Sequence[int]]]:
    """A picker has no seed, so it chooses among all the frames, the even ones and the odd ones."""
    for seed in range(DRAWS):
        yield "Chance", np.random.default_rng(seed).permutation(len(pool.frames))[:count].tolist()
    among, shares = pool.content(count, run, model)
    for part in slice(None), slice(0, None, 2), slice(1, None, 2):
        yield "Coverage alone", choose(pool.likeness, among[part], count)
        yield "`pick`", choose(pool.likeness, among[part], count, shares[part])


def fit(examples: Sequence[Example], classes: int) -> nn.Linear:
    """Each patch has the label at its centre. A class weighs as the square root of its size."""
    inputs = torch.cat([features.flatten(0, 1) for features, _ in examples]).float()
    grids = (resize_labels(labels, Size(each.shape[1], each.shape[0])) for each, labels in examples)
    truth = torch.cat([torch.tensor(grid).flatten() for grid in grids]).long()
    inputs, truth = inputs[truth != IGNORE], truth[truth != IGNORE]
    weights = truth.bincount(minlength=classes).clamp(min=1) ** -0.5
    probe = nn.Linear(inputs.shape[1], classes)
    for parameter in probe.parameters():
        nn.init.zeros_(parameter)
    optimiser = torch.optim.LBFGS(probe.parameters(), max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = F.cross_entropy(probe(inputs), truth, weights) + _PENALTY * probe.weight.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    return probe.requires_grad_(False)


def score(probe: nn.Linear, test: Sequence[Example]) -> float:
    """The scores are enlarged four times, and their labels from there to each label's own size."""
    counts = []
    for features, truth in test:
        scores = probe(features.float()).permute(2, 0, 1)[None]
        labels = resized(scores, [4 * side for side in features.shape[:2]])[0].max(0).indices
        counts.append(confusion(truth, labels.byte().numpy(), probe.out_features))
    return round(mean_iou(np.sum(counts, 0)), 2)


def table(rows: Sequence[dict[str, Any]]) -> str:
    def cell(picker: str, count: int) -> str:
        scores = [row["miou"] for row in rows if (row["picker"], len(row["frames"])) == (picker, count)]
        return f"{mean(scores):.1f} ({min(scores):.1f} to {max(scores):.1f})"

    pickers = dict.fromkeys(row["picker"] for row in rows)
    cells = ([picker, *(cell(picker, count) for count in COUNTS)] for picker in pickers)
    return markdown(["Frames chosen by", *(f"{count} frames" for count in COUNTS)], cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--city", required=True)
    for name in "data", "answers", "work", "out":
        parser.add_argument(f"--{name}", type=Path, required=True)
    given = parser.parse_args()
    run, footage = open_run(given.run), find_files(given.data, given.city, None)
    model, pool = load_model(run), survey(footage, DEFAULT_RATE, None, given.work / "picks")
    compute = pick_compute(model, run.size, pick_device(None))
    reference, predictor = (
        Reference("facebook/dinov2-small", compute),
        Predictor(compute.place(model), compute),
    )

    def example(pair: Pair) -> Example:
        frame, decoded = pair.read(model.classes)
        return reference.features(compute.put(as_pixels([resize_frame(frame, run.size)])))[
            0
        ].cpu(), decoded.labels

    rows: list[dict[str, Any]] = []
    with sharing(given.work):
        test = list(map(example, footage.cities[0].labelled("test").pairs))
        for count in COUNTS:
            for name, numbers in choices(pool, count, run, predictor):
                frames = [pool.frames[number] for number in numbers]
                pairs = (Pair(each.path, given.answers / f"{each.stem}.png", "class-ids") for each in frames)
                miou = score(fit(list(map(example, pairs)), len(model.classes)), test)
                rows.append({"picker": name, "miou": miou, "frames": [each.name for each in frames]})
                print(count, name, miou, flush=True)
    write_json(given.out, {"format": 1, "city": given.city, "rows": rows})
    write_bytes(PAGE, refresh(PAGE.read_text("utf-8"), ["picking"], lambda _: table(rows)).encode())


if __name__ == "__main__":
    main()
