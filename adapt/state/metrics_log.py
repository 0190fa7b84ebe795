"""What a run shows of itself as it goes: metrics.jsonl, and TensorBoard's files if asked."""

from collections.abc import Mapping
from typing import Any

from urma.adapt.compute import distributed
from urma.data.images import Frame
from urma.errors import require
from urma.runs.folder import Run


def check_tensorboard(wanted: bool) -> None:
    if wanted:
        require("tensorboard", "--tensorboard", "tensorboard")


class MetricsLogger:
    def __init__(self, run: Run, tensorboard: bool, first_step: int) -> None:
        """TensorBoard drops what was logged before a resume from `first_step` on."""
        self.run = run
        self.board: Any = None
        if tensorboard and distributed.is_leader():
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(str(run.tensorboard_folder), purge_step=first_step)

    def step(self, step: int, metrics: Mapping[str, object]) -> None:
        if distributed.is_leader():
            self.run.log_step(step, **metrics)
        self.show(step, {name: value for name, value in metrics.items() if isinstance(value, float | int)})

    def show(self, step: int, values: Mapping[str, float | Frame]) -> None:
        """Numbers and pictures, for TensorBoard alone."""
        if not self.board:
            return
        for name, value in values.items():
            if isinstance(value, float | int):
                self.board.add_scalar(name, value, step)
            else:
                self.board.add_image(name, value, step, dataformats="HWC")
        self.board.flush()

    def close(self) -> None:
        if self.board:
            self.board.close()
