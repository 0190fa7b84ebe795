"""What a run shows of itself as it goes: metrics.jsonl, and TensorBoard's files if asked."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from urma.adapt.data.frames import Frames, spread
from urma.adapt.engine import distributed
from urma.adapt.methods.pseudo_labels import PseudoLabels
from urma.data.classes import Classes
from urma.errors import require
from urma.runs.folder import Run

PICTURES = 4


def check_tensorboard(wanted: bool) -> None:
    if wanted:
        require("tensorboard", "--tensorboard", "tensorboard")


class MetricsLogger:
    def __init__(self, run: Run, tensorboard: bool, first_step: int) -> None:
        """TensorBoard drops what was logged before a resume from `first_step` on."""
        self.run = run
        self.board: Any = None
        if tensorboard and distributed.leads():
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(str(run.folder / "tensorboard"), purge_step=first_step)

    def step(self, step: int, metrics: Mapping[str, object]) -> None:
        if distributed.leads():
            self.run.log_step(step, **metrics)
        if self.board:
            for name, value in metrics.items():
                if isinstance(value, float | int):
                    self.board.add_scalar(name, value, step)
            self.board.flush()

    def labels(
        self, step: int, labels: PseudoLabels, frames: Frames, numbers: Sequence[int], classes: Classes
    ) -> None:
        """Each class's threshold, and a few frames beside their pseudo-labels, in which ignored is black."""
        if not self.board:
            return
        palette = np.zeros((256, 3), np.uint8)
        palette[: len(classes)] = classes.colours
        for name, threshold in zip(classes.names, labels.thresholds, strict=True):
            self.board.add_scalar(f"threshold/{name}", threshold, step)
        for number in spread(numbers, PICTURES):
            picture = np.hstack([frames.read(number), palette[labels.read(number)]])
            self.board.add_image(f"pseudo-labels/{number:06}", picture, step, dataformats="HWC")
        self.board.flush()

    def close(self) -> None:
        if self.board:
            self.board.close()
