"""A file for each source of targets. A teacher may wrap another, and improve on its answer."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor


class Teacher(Protocol):
    def __call__(self, numbers: Sequence[int], pixels: Tensor) -> Tensor:
        """N×C×h×w probabilities, at any size, for the frames of these numbers and their N×C×H×W pixels."""
