"""The teacher that a method's settings ask for, put together from the others."""

from collections.abc import Sequence

from urma.adapt.data.frames import FrameStore
from urma.adapt.data.labelled import Example
from urma.adapt.inference.predictor import Predictor
from urma.adapt.inference.reference import Features
from urma.adapt.settings import Labelling
from urma.adapt.state.cache import Cache
from urma.adapt.teachers import Teacher, thin_classes
from urma.adapt.teachers.edges import EdgeTeacher
from urma.adapt.teachers.model import ModelTeacher
from urma.adapt.teachers.probe import FITTING_FRAMES, ProbeTeacher, fit_probe
from urma.data.spot_checks import spread
from urma.system.progress import log

_PATCH = 14  # pixels


def cleaned_teacher(
    model: Predictor,
    frames: FrameStore,
    features: Features | None,
    numbers: Sequence[int],
    examples: Sequence[Example],
    settings: Labelling,
    cache: Cache,
    tuned: Teacher | None = None,
) -> Teacher:
    """The model, corrected by a probe on the `features` or by a `tuned` DINOv2, and drawn to the edges.

    The probe learns from the frames of these `numbers`, and from the `examples`.
    """
    if not features and (settings.soft or not settings.edge_passes):
        return ModelTeacher(model, mirror=not settings.soft)
    numbers = spread(numbers, FITTING_FRAMES)
    probe = fit_probe(model, features, numbers, examples, cache) if features else None

    def clean(teacher: Teacher) -> Teacher:
        teacher = tuned or (ProbeTeacher(teacher, features, *probe) if features and probe else teacher)
        return EdgeTeacher(teacher, settings.edge_passes) if settings.edge_passes else teacher

    grid = (
        features(numbers[:1]).shape[1:3] if features else [-(-side // _PATCH) for side in frames.size[::-1]]
    )
    sample = spread(numbers, thin_classes.FRAMES)
    trust = cache.once("trust", lambda: thin_classes.measure_trust(model, frames, sample, grid).cpu())
    if trust.min() == 1:
        return clean(ModelTeacher(model, mirror=not features))  # beside DINOv2 the mirror image adds nothing
    thin = [name for name, share in zip(model.model.classes.names, trust.tolist(), strict=True) if share < 1]
    log.info(f"Thinner than DINOv2's patches, so left mostly to the model: {', '.join(thin)}")
    own = ModelTeacher(model, mirror=not features or float(trust.min()) == 0)
    return thin_classes.ThinClassTeacher(own, clean, frames.compute.send(trust))
