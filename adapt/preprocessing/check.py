"""The quick check of a model file's [input] that comes before a run."""

import torch

from urma.adapt.data.frames import FrameStore
from urma.adapt.models.model import Model
from urma.adapt.preprocessing.candidates import COMMONEST, Candidate, swapped
from urma.adapt.preprocessing.ranking import Trial, preprocessed, steadiness
from urma.system.progress import log

_FRAMES, _AREA = 3, 224 * 160
_FAR = 12  # in cost. Right numbers that are on no list lose up to about half of this
_CLEARLY = 4  # in cost, for the other channel order
_COLLAPSED, _VARIED = 0.15, 0.6  # nats


@torch.no_grad()
def preprocessing_doubt(model: Model, frames: FrameStore) -> str | None:
    """Warn, and return the warning, if another [input] suits this fitted model far better than its own."""
    if model.channels != 3 or model.file.input.bits not in (
        None,
        8,
    ):  # the usual preprocessings are of 8-bit RGB
        return None
    with torch.random.fork_rng(devices=[]):
        trial = Trial.of(model, frames, _FRAMES, _AREA)
        better = (_other_numbers(trial) or _other_order(trial)) if trial.seen else _uncollapsed(trial)
    if better is None:
        return None
    sign = "BatchNorm's statistics fit" if trial.seen else "Its labels collapse, and do not with"
    doubt = (
        f"The [input] of {model.file.path} looks wrong. {sign} this instead ({better.name}): "
        f"{better.input.describe()}. Check it against the training code, or run urma init."
    )
    log.warning(doubt)
    return doubt


def _other_numbers(trial: Trial) -> Candidate | None:
    """The first BatchNorm must speak strongly against the model's own, and the deeper ones agree."""
    own, plausible = trial.model.file.input, trial.plausible()
    if trial.strangeness(own) < plausible[0].cost + _FAR:
        return None
    close = [each for each in plausible[:3] if each.cost < plausible[0].cost + 2]
    best = min(close, key=lambda each: each.cost + trial.order_cost(each.input))
    then, now = (trial.mismatch(preprocessed(trial.pixels, given)) for given in (own, best.input))
    return best if now < then else None


def _other_order(trial: Trial) -> Candidate | None:
    own = trial.model.file.input
    other = swapped(own)
    if trial.strangeness(other) > trial.strangeness(own) + 2:
        return None
    clearly = trial.order_cost(other) < trial.order_cost(own) - _CLEARLY
    return Candidate("red and blue swapped", other, 0) if clearly else None


def _uncollapsed(trial: Trial) -> Candidate | None:
    if trial.takes_bytes or steadiness(trial.labels, trial.pixels, trial.model.file.input)[1] > _COLLAPSED:
        return None
    shared = {each: steadiness(trial.labels, trial.pixels, each.input)[1] for each in COMMONEST}
    return next((each for each in COMMONEST if shared[each] > max(_VARIED, 0.8 * max(shared.values()))), None)
