"""The teacher that a method's settings ask for, put together from the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from urma.adapt.data.frames import FrameStore
from urma.adapt.data.labelled import Example
from urma.adapt.inference.predictor import Predictor
from urma.adapt.inference.reference import Features
from urma.adapt.models.dinov2 import Shape
from urma.adapt.settings import Labelling
from urma.adapt.state.cache import Cache
from urma.adapt.teachers import Teacher, thin_classes
from urma.adapt.teachers.edges import EdgeTeacher
from urma.adapt.teachers.model import ModelTeacher
from urma.adapt.teachers.probe import FITTING_FRAMES, ProbeTeacher, fit_probe
from urma.data.folders import spread
from urma.system.progress import log


@dataclass(frozen=True)
class Cleaner:
    """It corrects a model's labels with DINOv2, and draws them to the frames' edges."""

    frames: FrameStore
    features: Features | None
    numbers: Sequence[int]  # the frames that the probe may learn from
    settings: Labelling

    def teacher(
        self,
        model: Predictor,
        examples: Sequence[Example],
        cache: Cache,
        tune: Callable[[Teacher], Teacher] | None = None,
    ) -> Teacher:
        """The probe learns from the `examples` too. `tune` makes what replaces it, from the labels so far."""
        features, settings = self.features, self.settings
        if not features and (settings.imitates or not settings.edge_passes):
            return ModelTeacher(model, mirror=not settings.imitates)
        numbers = spread(self.numbers, FITTING_FRAMES)
        probe = fit_probe(model, features, numbers, examples, cache) if features else []
        trust = self._trust(model, numbers, cache)
        teacher = self._around(
            model, trust, lambda own: ProbeTeacher(own, features, *probe) if features else own
        )
        if not tune:
            return teacher
        tuned = tune(teacher)
        return self._around(model, trust, lambda _: tuned)

    def _around(self, model: Predictor, trust: Tensor, correct: Callable[[Teacher], Teacher]) -> Teacher:
        """Beside DINOv2 the mirror image adds nothing, unless some class is left wholly to the model."""
        passes, least = self.settings.edge_passes, float(trust.min())

        def clean(teacher: Teacher) -> Teacher:
            return EdgeTeacher(correct(teacher), passes) if passes else correct(teacher)

        own = ModelTeacher(model, mirror=not self.features or least == 0)
        if least == 1:
            return clean(own)
        return thin_classes.ThinClassTeacher(own, clean, self.frames.compute.send(trust))

    def _trust(self, model: Predictor, numbers: Sequence[int], cache: Cache) -> Tensor:
        frames, sample = self.frames, spread(numbers, thin_classes.FRAMES)
        plain = [-(-side // Shape.patch) for side in frames.size[::-1]]
        grid = self.features(numbers[:1]).shape[1:3] if self.features else plain
        trust = cache.once("trust", lambda: thin_classes.measure_trust(model, frames, sample, grid).cpu())
        shares = zip(model.model.classes.names, trust.tolist(), strict=True)
        if thin := [name for name, share in shares if share < 1]:
            log.info(f"Too thin to clean, so left mostly as the model draws them: {', '.join(thin)}")
        return trust
