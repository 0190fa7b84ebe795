"""The students on offer, and the weights that each starts from."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from urma.adapt.models import dinov2, hub
from urma.adapt.models.channels import stem_weights
from urma.adapt.models.checkpoints import Weights, load_weights, read_weights, under
from urma.adapt.models.model import Model, load_source
from urma.adapt.models.model_file import IMAGENET, ModelFile, read_model_file
from urma.adapt.models.small_resnet import depths_of
from urma.adapt.models.sources import is_hub_name
from urma.data.classes import Classes
from urma.data.images import MIN_SIDE, Size
from urma.errors import InputError, UsageError, listing

BACKBONE = "timm/resnet18.a1_in1k"
_STEM = "conv1.weight"
_NAMES = (
    "The names are dinov2-small, dinov2-base, and resnet18-011 to resnet18-2222, "
    "whose digits are the blocks in each of three or four stages."
)
# Each student with its share of the teacher's width and height. Each costs about 3/4 of the one before.
_LADDER = (
    ("resnet18-2222", 1.0),
    ("resnet18-222", 1.0),
    ("resnet18-122", 0.93),
    ("resnet18-112", 0.86),
    ("resnet18-111", 0.86),
    ("resnet18-111", 0.79),
    ("resnet18-111", 0.71),
    ("resnet18-111", 0.64),
    ("resnet18-111", 0.57),
    ("resnet18-111", 0.5),
    ("resnet18-011", 0.5),
    ("resnet18-011", 0.43),
    ("resnet18-011", 0.32),
)
_LARGER = "dinov2-base", "dinov2-small"  # at the teacher's size, since they zoom in on a smaller frame


@dataclass(frozen=True)
class Candidate:
    name: str
    size: Size

    @property
    def is_dinov2(self) -> bool:
        return self.name in dinov2.SHAPES

    def operations(self, classes: Classes) -> float:
        """An estimate, for which no frame of its size is run."""
        if self.is_dinov2:
            return dinov2.SHAPES[self.name].operations(self.size)
        return _operations_a_pixel(self.name, classes) * self.size.width * self.size.height


@cache
def _operations_a_pixel(name: str, classes: Classes) -> float:
    with torch.random.fork_rng(devices=[]):
        return operations(build_student(name, classes, None, pretrained=False), Size(32, 32)) / 32**2


def candidates(size: Size) -> list[Candidate]:
    """The students for a teacher that works at `size`, from the most accurate to the fastest."""
    resnets = dict.fromkeys(Candidate(name, _scaled(size, scale)) for name, scale in _LADDER)
    return [*(Candidate(name, size) for name in _LARGER), *resnets]


def _scaled(size: Size, scale: float) -> Size:
    """Sides that the strides divide, and never longer than the teacher's."""
    return Size(*(min(side, max(MIN_SIDE, 16 * round(side * scale / 16))) for side in size))


def is_student_name(name: str) -> bool:
    return name in dinov2.SHAPES or depths_of(name) is not None


def build_student(
    name: str, classes: Classes, teacher: Model | None, pretrained: bool, size: Size | None = None
) -> Model:
    """Its backbone starts from the teacher's where that fits, or else from ImageNet's if `pretrained`."""
    if not is_student_name(name):
        raise UsageError(f"Unknown student '{name}'. {_NAMES}")
    if shape := dinov2.SHAPES.get(name):
        return _on_dinov2(shape, classes, teacher, size)
    own = replace(IMAGENET.with_count(teacher.channels), resize=teacher.resize) if teacher else IMAGENET
    file = ModelFile(Path(name), name, _listed(classes, teacher), "head", input=own)
    wanted = Model(file).network.get_submodule("backbone").state_dict()
    weights = teacher and _fitting(wanted, teacher.network.state_dict())
    student = Model(replace(file, input=teacher.file.input) if teacher and weights else file)
    student.classes, backbone = classes, student.network.get_submodule("backbone")
    if weights:
        backbone.load_state_dict(weights, strict=False)
    elif pretrained:
        path = hub.fetch(BACKBONE, "model.safetensors", "Connect, or give --student a model file.")
        weights = {key: value for key, value in read_weights(path).items() if key in wanted}
        if student.channels != 3 and _STEM in weights:
            weights[_STEM] = stem_weights(weights[_STEM], student.channels)
        load_weights(backbone, weights, path)
    return student


def dinov2_student(teacher: Model, size: Size, backbone: dinov2.Dinov2) -> Model:
    """A copy of this DINOv2 with a new head, for frames of `size`."""
    student = _on_dinov2(backbone.shape, teacher.classes, teacher, size)
    student.network.get_submodule("backbone").load_state_dict(backbone.state_dict())
    return student


def _on_dinov2(shape: dinov2.Shape, classes: Classes, teacher: Model | None, size: Size | None) -> Model:
    arguments = {"zoom": shape.zoom_for(size) if size else 1.0, **vars(shape)}
    listed, given = _listed(classes, teacher), IMAGENET.with_count(teacher.channels if teacher else 3)
    student = Model(
        ModelFile(Path(dinov2.BUILD), dinov2.BUILD, listed, "head", arguments=arguments, input=given)
    )
    student.classes = classes
    return student


def load_student(name: str, teacher: Model, size: Size, reference: str = "none") -> Model:
    """The student of this name, or else the model at this path, whose file may lack weights.

    A DINOv2 starts from the `reference` where that is a folder with one of its size.
    """
    if name in dinov2.SHAPES:
        return dinov2_student(teacher, size, _pretrained_dinov2(name, Path(reference).expanduser()))
    if is_student_name(name):
        return build_student(name, teacher.classes, teacher, pretrained=True)
    if not (path := Path(name)).exists() and not is_hub_name(path):
        raise UsageError(f"The student '{name}' is neither a model that exists nor a name. {_NAMES}")
    bare = path.suffix.lower() == ".toml" and (file := read_model_file(path)).weights is None
    student = Model(file) if bare else load_source(path)
    if student.channels != teacher.channels:
        raise InputError(
            f"The student {name} takes {student.channels} channels, and the teacher {teacher.channels}. "
            "Give a student with the teacher's channels."
        )
    if student.classes.names != teacher.classes.names:
        raise InputError(
            f"The student {name} has the classes {listing(student.classes.names)}, and the teacher has "
            f"{listing(teacher.classes.names)}. Give a student with the teacher's classes, in their order."
        )
    return student


def _pretrained_dinov2(name: str, copy: Path) -> dinov2.Dinov2:
    if copy.is_dir() and (backbone := dinov2.load_dinov2(copy)).shape == dinov2.SHAPES[name]:
        return backbone
    way_out = f"Connect, or pass --reference with a folder that holds a copy of {dinov2.PUBLISHED[name]}."
    return dinov2.load_dinov2(dinov2.download(dinov2.PUBLISHED[name], way_out))


@torch.no_grad()
def operations(model: Model, size: Size) -> int:
    """Of the convolutions and matrix products, for one frame."""
    with FlopCounterMode(display=False) as counter:
        model(model.trial(size))
    return counter.get_total_flops()


def _listed(classes: Classes, teacher: Model | None) -> str | list[str]:
    """The classes as a model file names them. The teacher's own file has their colours too."""
    if teacher is None or isinstance(named := teacher.file.classes, list):
        return list(classes.names)
    return named if teacher.file.has_built_in_classes else str(teacher.file.locate(named).absolute())


def _fitting(wanted: Weights, weights: Weights) -> Weights | None:
    """The part of `weights` that has every wanted name and shape, under whatever prefix."""
    first, *_ = needed = [key for key in wanted if not key.endswith("num_batches_tracked")]
    for prefix in (key.removesuffix(first) for key in weights if key.endswith(first)):
        found = under(prefix, weights)
        if all(key in found and found[key].shape == wanted[key].shape for key in needed):
            return {key: found[key] for key in needed}
    return None
