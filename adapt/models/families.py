"""The published DeepLabv2 checkpoints: one Caffe-style network, stored and fed in different ways."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from urma.adapt.models.checkpoints import Weights, read_weights
from urma.adapt.models.deeplab import CAFFE
from urma.data import cityscapes
from urma.errors import InputError, UsageError, listing, suggestion


class Family(NamedTuple):
    head: str
    branches: int  # that the authors' code sums. Each file stores four
    input: dict[str, Any]


_TWO_BRANCHES = Family(
    "layer6", 2, {"channels": "bgr", "scale": 1, "mean": [104.00698793, 116.66876762, 122.67891434]}
)
FAMILIES = {
    "maxsquare": _TWO_BRANCHES,
    "adaptsegnet": _TWO_BRANCHES,
    "urma": _TWO_BRANCHES,
    "crst": Family("layer5", 4, {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}),
}


def family_named(name: str) -> Family:
    if name.lower() not in FAMILIES:
        raise UsageError(f"Unknown family '{name}'. {suggestion(name, FAMILIES)}")
    return FAMILIES[name.lower()]


def model_table(name: str) -> dict[str, Any]:
    """What a model file would say of this family, but for its weights and classes."""
    family = family_named(name)
    return {
        "build": CAFFE,
        "head": "head",
        "size": "1024x512",
        "arguments": {"branches": family.branches},
        "input": family.input | {"resize": "bicubic"},
    }


def inferred_classes(name: str, path: Path) -> str:
    """The built-in set with as many classes as the checkpoint scores."""
    count = len(used_weights(name, read_weights(path), path)["head.conv2d_list.0.weight"])
    for known, names in cityscapes.CLASS_SETS.items():
        if len(names) == count:
            return known
    raise InputError(
        f"{path} scores {count} classes, as no built-in set does. Name them with --classes FILE."
    )


def used_weights(name: str, weights: Weights, path: Path) -> Weights:
    """Under the built-in network's names, and without the parts that the family stores but never runs."""
    family = family_named(name)
    weights = {
        re.sub(r"^((module|seg_model|_orig_mod)\.)+", "", key): value for key, value in weights.items()
    }
    stored = next((head for head in ("layer6", "layer5") if f"{head}.conv2d_list.0.weight" in weights), None)
    if stored is None:
        raise InputError(
            f"{path} is no {name} checkpoint: it lacks {family.head}.conv2d_list.0.weight, and has "
            f"{listing(weights, 3)}. For another network, write a model file."
        )
    if stored != family.head:
        others = " or ".join(other for other, known in FAMILIES.items() if known.head == stored)
        raise InputError(
            f"{path} is no {name} checkpoint, since its head is {stored}. Pass --family {others}."
        )
    used = {}
    for key, value in weights.items():
        if branch := re.fullmatch(r"(layer[56])\.(conv2d_list\.([0-3])\.\w+)", key):
            if branch[1] == family.head and int(branch[3]) < family.branches:
                used[f"head.{branch[2]}"] = value
        elif not key.startswith("aux_decoders."):
            used[f"backbone.{key}"] = value
    return used
