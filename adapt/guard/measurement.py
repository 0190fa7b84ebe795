"""The verdict of a run with labels: its models' scores on the labelled frames that are held out."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from urma.adapt.data.frames import Frames
from urma.adapt.data.labelled import Example, Labelled
from urma.adapt.engine import distributed
from urma.adapt.engine.devices import Compute
from urma.adapt.guard.gain import CONFIDENCE, Gain, gain_between
from urma.adapt.guard.signs import label
from urma.adapt.models.model import Model
from urma.data.images import resize_frame
from urma.errors import listing
from urma.metrics.scores import Confusion, confusion

CLEAR_LOSS = 5.0  # mIoU. A model that loses this much is worse, however wide the interval
_WORDS = {
    "better": "The result is better than {}.",
    "unclear": "The labels do not show that the result is better than {}.",
    "worse": "The result is worse than {}. Do not deploy it unchecked.",
    "source": "The last step is worse than {}, so this run hands that back.",
}


@dataclass
class Measurement:
    """Scores the models `source`, `rated` and `last`, and in a run that goes on from another, `original`."""

    labelled: Labelled
    compute: Compute
    rated_step: int
    scores: dict[str, list[Confusion]] = field(default_factory=dict)  # for each held-out frame

    def score(self, role: str, model: Model, frames: Frames) -> None:
        """`frames` gives the model's size."""

        def matrix(example: Example) -> Confusion:
            [found] = label(model, [resize_frame(example.frame, frames.size, model.resize)], self.compute)
            return confusion(example.labels, found, len(model.classes))

        def of_frame(name: str) -> Confusion:
            return np.sum([matrix(each) for each in self.labelled.examples if each.name == name], 0)

        self.scores[role] = distributed.from_leader(lambda: list(map(of_frame, self.labelled.held_out)))

    def gain(self, over: str = "source", of: str = "rated") -> Gain:
        return gain_between(self.scores[over], self.scores[of])

    def is_worse(self) -> bool:
        """The last step has learnt the held-out frames, so they can only count against it."""
        last, (_, high) = self.gain(of="last").gain, self.gain().interval or (0, 0)
        return last <= -CLEAR_LOSS or max(last, high) < 0

    def added_to(self, verdict: dict[str, Any], baseline: str) -> dict[str, Any]:
        """`verdict` is the guard's without labels. `baseline` names the model `source`."""
        held, count = self.labelled.held_out, len(self.labelled.names)
        if not held or "last" not in self.scores:
            why = "the run diverged" if held else f"{baseline} has learnt every labelled frame"
            return verdict | {"text": f"{verdict['text']} No gain is measured, because {why}."}
        gain, outcome = self.gain(), self._outcome(verdict)
        sentences = [
            _WORDS[outcome].format(baseline),
            f"On {len(held)} of the {count} labelled frames, held out, the gain is {gain}.",
        ]
        measured = {"frames": held, "step": self.rated_step, "confidence": CONFIDENCE, **gain._asdict()}
        if "original" in self.scores:
            sentences.append(f"Over the first source model it is {self.gain('original')}.")
            measured["over_original"] = self.gain("original")._asdict()
        sentences.append(f"That is at step {self.rated_step}, after which the model learnt those frames too.")
        if self.is_worse():
            sentences.append(f"The last step scores only {self.gain(of='last').after:.1f} on them.")
        if fading := verdict.get("vanishing") or verdict.get("lost"):
            sentences.append(f"Vanishing: {listing(fading, 20)}.")
        if outcome == "unclear":
            sentences.append("More labelled frames narrow the interval.")
        changes = {"outcome": outcome, "text": " ".join(sentences), "estimate": False, "basis": "labels"}
        return verdict | changes | {"measured": measured}

    def _outcome(self, verdict: dict[str, Any]) -> str:
        if self.is_worse():
            return "source" if verdict["outcome"] == "source" else "worse"
        low, _ = self.gain().interval or (0, 0)
        return "better" if low > 0 else "unclear"
