"""The self-test's frames, the labels that torch gave them in fp32 on a CPU, and a check's result."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from urma.data.classes import IGNORE
from urma.data.images import Frame, Labels, Size

MODEL = Path(__file__).with_name("model.toml")
FILES = Path(__file__).with_name("files")
REFERENCE = FILES / "reference.npz"  # `frames`, and labels by working size. Near ties are ignored pixels
SIZE, ODD_SIZE, CAMERA = Size(96, 64), Size(75, 53), Size(128, 80)
LEAST_AGREEMENT = 99.5  # in percent
PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"


@dataclass(frozen=True)
class Check:
    backend: str
    device: str
    name: str
    outcome: str
    detail: str


def reference(size: Size = SIZE) -> list[tuple[Frame, Labels]]:
    with np.load(REFERENCE) as stored:
        return list(zip(stored["frames"], stored[str(size)], strict=True))


def agreement(segment: Callable[[Frame], Labels], size: Size = SIZE) -> tuple[bool, str]:
    """Judged by the worst frame. There are several, because TensorRT replays a graph from the second on."""
    worst = min(
        100 * (segment(frame) == labels)[labels != IGNORE].mean() for frame, labels in reference(size)
    )
    return bool(worst >= LEAST_AGREEMENT), f"{worst:.2f}% of labels agree"
