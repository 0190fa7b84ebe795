"""What segmentation_models.pytorch's save_pretrained() writes, as a model file would say it."""

import importlib
import importlib.util
import re
from pathlib import Path
from typing import Any

from urma.adapt.models.class_names import BACKGROUND, numbered
from urma.errors import InputError, UnavailableError, first_line
from urma.system.files import read_json

PACKAGE, CLASS, TRANSFORMS = "segmentation_models_pytorch", "_model_class", "albumentations_config_eval.json"
_OWN_STATISTICS = re.compile("inception|xception|dpn|^tu-")  # encoders that may not take ImageNet's


def network_table(config: dict[str, Any], path: Path) -> dict[str, Any]:
    if importlib.util.find_spec(PACKAGE) is None:
        raise UnavailableError(f"{path} describes a model of {PACKAGE}. Run: pip install {PACKAGE}")
    library = importlib.import_module(PACKAGE)
    kind = getattr(library, str(config[CLASS]), None)
    if not (isinstance(kind, type) and issubclass(kind, library.base.SegmentationModel)):
        raise InputError(f"{path} names {config[CLASS]!r}, which is no model of {PACKAGE}. Upgrade that.")
    arguments = {key: value for key, value in config.items() if not key.startswith("_")}
    count = config.get("classes", 1)
    return {
        "build": f"{PACKAGE}:{config[CLASS]}",
        "arguments": arguments | {"encoder_weights": None},  # the checkpoint replaces what it would download
        "classes": [BACKGROUND] * (count == 1 or config.get("activation") == "sigmoid") + numbered(count),
    }


def stated_input(path: Path) -> dict[str, Any]:
    """From the Albumentations pipeline that the library's published models come with."""
    try:
        steps = read_json(path, "list of transforms")["transform"]["transforms"]
        named = {step["__class_fullname__"].rpartition(".")[2]: step for step in steps}
        table, step = dict[str, Any](), named.get("Normalize")
        if step and step.get("normalization", "standard") == "standard":
            table["input"] = {"scale": step["max_pixel_value"], "mean": step["mean"], "std": step["std"]}
        if step := named.get("Resize"):
            table["size"] = f"{step['width']}x{step['height']}"
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} cannot be read. {first_line(error)}. Restore it from a copy.") from error
    return table


def takes_imagenets_statistics(config: dict[str, Any]) -> bool:
    """By the library's own rule for an encoder that started from ImageNet's weights."""
    return config.get("encoder_weights") == "imagenet" and not _OWN_STATISTICS.search(
        str(config.get("encoder_name"))
    )
