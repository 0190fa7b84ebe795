"""Multi-label networks, with one sigmoid for each class, as ordinary logits."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from urma.adapt.models.class_names import background_among
from urma.adapt.models.model_file import ModelFile
from urma.data.tiles import Thresholds
from urma.errors import InputError, listing, suggestion

THRESHOLD = 0.5


class Sigmoids(nn.Module):
    """A class's logit is its margin over its threshold, and the background's is 0.

    So a pixel gets the class that passes its threshold by the most, or the background where none does.
    The background may have a sigmoid of its own too.
    """

    cutoffs: Tensor

    def __init__(self, file: ModelFile, names: Sequence[str]) -> None:
        super().__init__()
        if file.background is not None and file.background not in names:
            raise InputError(
                f"{file.path} has background = '{file.background}', which is none of its classes. "
                + suggestion(file.background, names)
            )
        self.path, self.names = file.path, names
        self.named = file.background or background_among(names)
        self.place = names.index(self.named) if self.named else 0
        cutoffs = torch.tensor(self._thresholds(file.thresholds)).logit().view(1, -1, 1, 1)
        self.register_buffer("cutoffs", cutoffs, persistent=False)

    @property
    def widths(self) -> tuple[int, int]:
        return len(self.names), len(self.names) - 1

    def forward(self, logits: Tensor) -> Tensor:
        at = self.place
        if logits.shape[1] == len(self.names):
            margins = logits - self.cutoffs
            parts = margins[:, :at], margins[:, at : at + 1].relu(), margins[:, at + 1 :]
        else:
            before, after = logits[:, :at] - self.cutoffs[:, :at], logits[:, at:] - self.cutoffs[:, at + 1 :]
            parts = before, torch.zeros_like(logits[:, :1], dtype=after.dtype), after
        return torch.cat([part for part in parts if part.shape[1]], 1)

    def probabilities(self, logits: Tensor) -> Tensor:
        """A background with no sigmoid of its own gets what the likeliest class leaves."""
        found, at = logits.sigmoid(), self.place
        if logits.shape[1] == len(self.names):
            return found
        parts = found[:, :at], 1 - found.amax(1, keepdim=True), found[:, at:]
        return torch.cat([part for part in parts if part.shape[1]], 1)

    def thresholds(self, channels: int) -> Thresholds:
        values = [round(value, 6) for value in self.cutoffs.flatten().sigmoid().tolist()]
        values[self.place] = values[self.place] if channels == len(self.names) else 1.0
        return Thresholds(tuple(values), self.place)

    def check(self, channels: int) -> None:
        if channels == len(self.names) - 1 or (channels == len(self.names) and self.named):
            return
        raise InputError(
            f"The network of {self.path} gives a sigmoid for each of {channels} classes (multi-label), so a "
            f"pixel where all are low needs a class too. List {channels + 1} classes, with that one first: "
            f"there are {len(self.names)} now. If one of the outputs is that class, name it "
            'in the model file as background = "NAME". If every pixel has one of them, write thresholds = 0.'
        )

    def _thresholds(self, given: object) -> list[float]:
        """One for each class, the background included."""
        values: list[object] = [given] * len(self.names)
        if isinstance(given, dict):
            for name in given.keys() - set(self.names):
                raise InputError(f"{self.path} has a threshold for '{name}'. {suggestion(name, self.names)}")
            values = [given.get(name, THRESHOLD) for name in self.names]
        elif isinstance(given, list):
            own = [THRESHOLD] * (len(given) < len(self.names))
            values = [*given[: self.place], *own, *given[self.place :]]
        numbers = [value for value in values if isinstance(value, float) and 0 < value < 1]
        if not len(numbers) == len(values) == len(self.names):
            others = [name for name in self.names if name != self.names[self.place]]
            raise InputError(
                f"{self.path} has thresholds = {given!r}. Write a number between 0 and 1, or one for each "
                f"of {listing(others)}."
            )
        return numbers
