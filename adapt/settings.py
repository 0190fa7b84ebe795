"""Every setting of adaptation, grouped by what it steers. A method is a set of values for them, on one loop.

A field's default is the paper's, and never changes: a resumed run takes it for any setting that its record
lacks. So a new setting defaults to "off", and `METHODS` turns it on. Users see the settings flat, so a name
is unique across the groups, and stands in `SettingChanges` too.
"""

import math
import os
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, TypedDict

from typing_extensions import Unpack

from urma.errors import UsageError, listing, suggestion
from urma.system.files import StrPath

PRECISIONS = ("auto", "fp32", "bf16", "fp16")
MAX_STEPS = 10_000_000
DINOV2 = "facebook/dinov2-small"
_FEWEST_FRAMES = 32
_THRESHOLDS = "share", "max_threshold", "relabel"
_SHARE_GROWTH, _MOST_SHARE = 0.05, 0.5  # of each class that is labelled, from round to round


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_number(name: str, value: object, least: float, most: float, whole: bool = True) -> None:
    if not (
        isinstance(value, int if whole else (int, float)) and least <= value <= most and value < math.inf
    ):
        limits = f"of {least:g} or more" if most == math.inf else f"from {least:g} to {most:,.10g}"
        raise UsageError(f"{flag(name)} is {value!r}. Give a {'whole ' * whole}number {limits}.")


def _setting(default: Any, about: str, least: float = 0, most: float = math.inf) -> Any:
    return field(default=default, metadata={"help": about, "range": (least, most)})


def _choice(about: str, *choices: str) -> Any:
    return field(default=choices[0], metadata={"help": about, "choices": choices})


@dataclass(frozen=True)
class Group:
    def settings(self) -> list[Field[Any]]:
        """The fields that users can set. The others come with the command."""
        return [each for each in fields(self) if each.metadata]

    def __post_init__(self) -> None:
        for setting in self.settings():
            value = getattr(self, setting.name)
            if choices := setting.metadata.get("choices"):
                if value not in choices:
                    raise UsageError(
                        f"{flag(setting.name)} is '{value}'. The choices are {listing(choices)}."
                    )
            elif setting.type is not str:
                least, most = setting.metadata["range"]
                check_number(setting.name, value, least, most, whole=setting.type is not float)


@dataclass(frozen=True)
class Length(Group):
    """How long a run is."""

    epochs: float = _setting(2.0, "Passes over the frames in a round, unless --steps is given.", 0, 1e4)
    min_steps: int = _setting(300, "The fewest steps, for few frames, unless --steps is given.", 0, MAX_STEPS)
    most_steps: int = _setting(
        MAX_STEPS, "The most steps, for many frames, unless --steps is given.", 0, MAX_STEPS
    )
    crops_per_frame: int = _setting(
        0, "Use only so many frames that each gives this many crops. 0 uses all.", 0, 10_000
    )
    rounds: int = _setting(1, "How many times pseudo-labels are made.", 1, 1000)


@dataclass(frozen=True)
class Cropping(Group):
    """The crops that the student learns from."""

    batch: int = _setting(2, "Crops in a step.", 1, 4096)
    crop: float = _setting(1.0, "A crop's share of the frame's area.", 0.01, 1)
    min_scale: float = _setting(0.5, "The least random scaling.", 0.1, 10)
    max_scale: float = _setting(1.5, "The most random scaling.", 0.1, 10)
    colour: float = _setting(0.0, "How strongly the student's colours are changed.", 0, 2)
    rare: float = _setting(0.0, "The share of crops that are drawn around a rare class.", 0, 1)
    paste: float = _setting(0.0, "The share of crops onto which a rare class is pasted.", 0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_scale > self.max_scale:
            raise UsageError("--min-scale is above --max-scale. Lower it.")


@dataclass(frozen=True)
class Labelling(Group):
    """How pseudo-labels are made."""

    batch_norm: str = _choice(
        "BatchNorm's statistics: train them, choose how far to move them, or set that with --bn-amount.",
        "train", "choose", "set",
    )  # fmt: skip
    bn_amount: float = _setting(0.5, "How far to move them towards the target's.", 0, 1)
    reference: str = _setting("none", "DINOv2, to clean the labels: a Hub name, a folder, or none.")
    tune_steps: int = _setting(
        0, "Steps that fine-tune DINOv2 on those labels, to label better still.", 0, MAX_STEPS
    )
    edge_passes: int = _setting(0, "Passes that draw the labels towards the frame's edges.", 0, 100)
    sharpness: float = _setting(
        0.0, "Learn the two likeliest classes, with probabilities to this power. 0 uses thresholds.", 0, 10
    )
    share: float = _setting(0.2, "The share of each class that the first round labels.", 0.01, 1)
    max_threshold: float = _setting(1.0, "A pixel this confident is always labelled.", 0, 1)
    relabel: bool = _setting(True, "Label by probability ÷ threshold, which favours unsure classes.")
    imitates: bool = False  # whether the student is to copy its teacher, doubts and all

    @property
    def soft(self) -> bool:
        """Whether a target is the two likeliest classes, with no threshold."""
        return self.imitates or self.sharpness > 0

    def share_in(self, round_: int) -> float:
        return min(self.share + round_ * _SHARE_GROWTH, max(self.share, _MOST_SHARE))


@dataclass(frozen=True)
class Averaging(Group):
    """The moving average of the weights, which is the result."""

    average: float = _setting(0.0, "The share of the run that it averages over. 0 takes the last step.", 0, 1)
    anchor: float = _setting(
        0.0, "How many frames the starting weights count for in it. It limits drift when frames are few."
    )


@dataclass(frozen=True)
class Loss(Group):
    """The auxiliary decoders and the losses."""

    decoders: int = _setting(5, "Auxiliary decoders.", 0, 64)
    dropout: float = _setting(0.5, "The share of feature channels that each of them loses.", 0, 0.99)
    single_decoder: bool = _setting(False, "Let the main decoder read the noisy features itself.")
    uncertainty: str = _choice(
        "The uncertainty loss: their squared distance to the main decoder, or their own entropy.",
        "squared", "entropy",
    )  # fmt: skip
    label_weight: float = _setting(1.0, "The weight of cross-entropy on the pseudo-labels.")
    dice_weight: float = _setting(0.0, "The weight of the Dice loss on them, which favours small classes.")
    entropy_weight: float = _setting(1.0, "The weight of the entropy loss.")
    uncertainty_weight: float = _setting(0.1, "The weight of the uncertainty loss.")
    loss_stride: int = _setting(1, "Take the losses at one row and column in so many.", 1, 8)


@dataclass(frozen=True)
class Optimisation(Group):
    """The optimiser."""

    optimiser: str = _choice("The optimiser.", "sgd", "adamw")
    lr: float = _setting(5e-5, "The learning rate.")
    schedule: str = _choice("Of the learning rate.", "constant", "decay")
    frozen: float = _setting(
        0.0, "The share of the feature extractor's weights, from the first, that stay.", 0, 1
    )
    only_norms: bool = _setting(False, "Train only its normalisation layers.")
    backbone_rate: float = _setting(1.0, "The feature extractor's rate, as a multiple of --lr.")
    head_rate: float = _setting(0.0, "The main decoder's rate, as a multiple of --lr. 0 freezes it.")
    weight_decay: float = _setting(5e-4, "The optimiser's weight decay.")
    precision: str = _choice("Of the training steps. auto takes the hardware's fastest.", *PRECISIONS)
    whole: bool = False  # whether every weight learns at one rate, with the network's own dropout on


@dataclass(frozen=True)
class Guarding(Group):
    """The guard."""

    guard: bool = _setting(False, "Keep the checkpoint that the guard rates best, and not the last.")
    checks: int = _setting(4, "How many checkpoints of the training the guard rates.", 1, 1000)
    judge: str = _setting(
        "none", "DINOv2, in whose features it rates them: a Hub name, a folder, reference, or none."
    )


@dataclass(frozen=True)
class Settings:
    length: Length = Length()
    cropping: Cropping = Cropping()
    labelling: Labelling = Labelling()
    averaging: Averaging = Averaging()
    loss: Loss = Loss()
    optimisation: Optimisation = Optimisation()
    guarding: Guarding = Guarding()

    def groups(self) -> dict[str, Group]:
        return dict(vars(self))

    def flat(self) -> dict[str, Any]:
        """By the names of the command's options, as run.json holds them."""
        groups = self.groups().values()
        return {each.name: getattr(group, each.name) for group in groups for each in group.settings()}

    def changed(self, changes: Mapping[str, object]) -> "Settings":
        """With each of these flat settings that is not None. One for the thresholds turns those on."""
        known = self.flat()
        if any(changes.get(name) is not None for name in _THRESHOLDS):
            known["sharpness"] = 0.0
        for name, value in changes.items():
            if name not in known:
                raise UsageError(f"Unknown setting '{name}'. {suggestion(name, list(known))}")
            if value is not None:
                known[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
        groups: dict[str, Any] = {
            name: replace(group, **{each.name: known[each.name] for each in group.settings()})
            for name, group in self.groups().items()
        }
        return Settings(**groups)

    def default_steps(self, frames: int) -> int:
        wanted = math.ceil(self.length.rounds * self.length.epochs * frames / self.cropping.batch)
        return min(max(self.length.min_steps, wanted), self.length.most_steps)

    def frames_for(self, steps: int, frames: int) -> int:
        """How many frames a run uses. A short one would spend longer labelling them all than learning."""
        if not self.length.crops_per_frame:
            return frames
        return min(frames, max(_FEWEST_FRAMES, steps * self.cropping.batch // self.length.crops_per_frame))


class SettingChanges(TypedDict, total=False):
    """The settings as keyword arguments. None leaves one as it is."""

    epochs: float | None
    min_steps: int | None
    most_steps: int | None
    crops_per_frame: int | None
    rounds: int | None
    batch: int | None
    crop: float | None
    min_scale: float | None
    max_scale: float | None
    colour: float | None
    rare: float | None
    paste: float | None
    batch_norm: str | None
    bn_amount: float | None
    reference: StrPath | None
    tune_steps: int | None
    edge_passes: int | None
    sharpness: float | None
    share: float | None
    max_threshold: float | None
    relabel: bool | None
    average: float | None
    anchor: float | None
    decoders: int | None
    dropout: float | None
    single_decoder: bool | None
    uncertainty: str | None
    label_weight: float | None
    dice_weight: float | None
    entropy_weight: float | None
    uncertainty_weight: float | None
    loss_stride: int | None
    optimiser: str | None
    lr: float | None
    schedule: str | None
    frozen: float | None
    only_norms: bool | None
    backbone_rate: float | None
    head_rate: float | None
    weight_decay: float | None
    precision: str | None
    guard: bool | None
    checks: int | None
    judge: StrPath | None


_PLAIN = Loss(decoders=0, entropy_weight=0.0)
_JUDGED = Guarding(judge=DINOV2)
METHODS = {
    "urma-plus": Settings(
        Length(epochs=10.0, min_steps=500, most_steps=8000, crops_per_frame=16),
        Cropping(batch=4, crop=0.28, min_scale=0.75, max_scale=1.33, colour=0.4, rare=0.3, paste=0.3),
        Labelling(batch_norm="choose", reference=DINOV2, edge_passes=3, sharpness=2.0, share=0.9,
                  max_threshold=0.9, relabel=False),
        Averaging(average=0.1, anchor=20.0),
        Loss(dice_weight=1.0, entropy_weight=0.0, loss_stride=3),
        Optimisation("adamw", lr=4e-4, schedule="decay", head_rate=1.0, weight_decay=0.01),
        Guarding(guard=True, checks=4, judge="reference"),
    ),
    "urma": Settings(guarding=_JUDGED),
    # The authors' code lists each backbone weight about three times, and never freezes the main decoder.
    "urma-code": Settings(
        loss=Loss(decoders=4), optimisation=Optimisation(backbone_rate=3.0, head_rate=10.0), guarding=_JUDGED
    ),
    "self-training": Settings(Length(rounds=2, epochs=1.0), loss=_PLAIN, guarding=_JUDGED),
    "tent": Settings(
        Length(epochs=1.0, min_steps=100),
        Cropping(min_scale=1.0, max_scale=1.0),
        loss=Loss(decoders=0, label_weight=0.0),
        optimisation=Optimisation("adamw", lr=1e-4, only_norms=True, weight_decay=0.0),
        guarding=_JUDGED,
    ),
    "bn": Settings(
        Length(most_steps=0), labelling=Labelling(batch_norm="set", bn_amount=1.0),
        loss=_PLAIN, guarding=_JUDGED,
    ),
}  # fmt: skip
DEFAULT_METHOD = "urma-plus"
# A student is new to its task, so its BatchNorm trains, nothing is anchored, and the rate is high.
DISTILLING = Settings(
    METHODS[DEFAULT_METHOD].length,
    METHODS[DEFAULT_METHOD].cropping,
    replace(METHODS[DEFAULT_METHOD].labelling, batch_norm="train", reference="none"),
    Averaging(average=0.05),
    replace(_PLAIN, dice_weight=1.0, loss_stride=3),
    Optimisation("adamw", lr=8e-4, schedule="decay", head_rate=8.0, weight_decay=0.01),
)


# For DINOv2, as a student or as the teacher that --tune-steps makes.
TUNING = replace(
    DISTILLING,
    length=Length(epochs=8.0, min_steps=400, most_steps=4000, crops_per_frame=8),
    cropping=replace(DISTILLING.cropping, batch=8),
    labelling=replace(DISTILLING.labelling, imitates=True),
    loss=replace(DISTILLING.loss, loss_stride=2),
    optimisation=Optimisation("adamw", lr=5e-5, schedule="decay", head_rate=20.0, weight_decay=0.01),
)
# What each changes in the default method and in distillation. A device has its own default.
PRESETS: dict[str, SettingChanges] = {
    "fast": {},
    "accurate": {
        "reference": "facebook/dinov2-base", "tune_steps": 400,
        "batch": 8, "epochs": 60.0, "min_steps": 1000, "crops_per_frame": 64,
    },
}  # fmt: skip


def settings_for(method: str, preset: str = "fast", /, **changes: Unpack[SettingChanges]) -> Settings:
    """The method's settings, with each change that is not None. A `reference` that is given judges too."""
    if method not in METHODS:
        raise UsageError(f"Unknown method '{method}'. {suggestion(method, METHODS)}")
    usual = METHODS[method].changed(PRESETS[preset] if method == DEFAULT_METHOD else {})
    return usual.changed({"judge": None if changes.get("reference") is None else "reference"}).changed(
        changes
    )


@dataclass(frozen=True)
class SourceTraining:
    """The defaults of source training."""

    arch: str = "deeplabv2-resnet18"
    steps: int = 2000
    lr: float = 5e-4
    batch: int = 4
    crop_size: int = 512

    def __post_init__(self) -> None:
        check_number("steps", self.steps, 0, MAX_STEPS)
        check_number("lr", self.lr, 0, 100, whole=False)
        check_number("batch", self.batch, 1, 4096)
        check_number("crop_size", self.crop_size, 16, 8192)

    def settings(self) -> Settings:
        return Settings(
            cropping=Cropping(self.batch, min_scale=0.75, max_scale=1.5),
            loss=_PLAIN,
            optimisation=Optimisation("adamw", self.lr, "decay", weight_decay=0.01, whole=True),
        )
