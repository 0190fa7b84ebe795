"""Semantic segmentation models of the transformers library. No code from a repository or folder is run."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from urma.adapt.models import hub
from urma.adapt.models.checkpoints import Weights, read_weights
from urma.adapt.models.class_names import usable_names
from urma.errors import InputError, UnavailableError, first_line, listing, require
from urma.system.files import read_json

PREFIX = "huggingface:"  # of a model file's `build`
CONFIG, _PROCESSOR = "config.json", "preprocessor_config.json"
_WEIGHTS = "model.safetensors", "pytorch_model.bin", "model.safetensors.index.json"
_WAY_OUT = (
    "If it is a path, check it. If it is a model on the Hugging Face Hub, connect, or give a copy's folder."
)
_OPTIONAL = "torchvision", "timm", "scipy"  # which some of the library's models import
_NEVER_USED = re.compile("aux|pooler|mask_token|position_(ids|index)|num_batches_tracked")  # for inference
_BICUBIC = 3  # in Pillow's numbering


def model_table(name: str, base: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """What a model file would say of a folder under `base`, or of a repository, but for the `given` keys."""
    folder, revision = base / Path(name.replace("\\", "/")).expanduser(), None
    if not folder.is_dir() and hub.is_repository(name):
        folder = hub.fetch(name, CONFIG, _WAY_OUT, given.get("revision")).parent
        revision = folder.name  # so that every file is of one commit

    def find(file: str) -> Path | None:
        if (folder / file).is_file():
            return (folder / file).absolute()
        return hub.fetch_if_there(name, file, _WAY_OUT, revision) if revision else None

    config, table = _config(folder), dict[str, Any](build=f"{PREFIX}{folder.absolute()}")
    if revision:
        table["revision"] = revision
    if "classes" not in given:
        table["classes"] = usable_names(name for _, name in sorted(config.id2label.items()))
    if "input" not in given:
        table |= _preprocessing(config, find(_PROCESSOR), name)
    if "weights" not in given:
        at_hand = sorted(_WEIGHTS, key=lambda file: not (folder / file).is_file())  # so as to work offline
        weights = next(filter(None, map(find, at_hand)), None)
        if weights is None:
            raise InputError(f"{name} has neither {_WEIGHTS[0]} nor {_WEIGHTS[1]}. Copy the whole model.")
        for shard in _shards(weights):
            find(shard)
        table["weights"] = str(weights)
    return table


def build_network(folder: Path) -> nn.Module:
    """The architecture alone, from the folder's config.json."""
    config = _config(folder)
    import transformers

    with _explained(f"The network that {folder / CONFIG} describes cannot be built."):
        network = transformers.AutoModelForSemanticSegmentation.from_config(config, trust_remote_code=False)
    return network.float()


def read_shards(path: Path) -> Weights:
    """The weights of one file, or of all the files that an index lists."""
    files = [path.with_name(shard) for shard in _shards(path)] or [path]
    return {key: value for file in files for key, value in read_weights(file).items()}


def current_names(network: Any, weights: Weights, path: Path) -> Weights:
    """transformers renames layers between releases, and saves under the old names. It alone knows the map."""
    if not hasattr(network, "config_class") or weights.keys() == network.state_dict().keys():
        return weights
    with _explained(f"{path} does not fit the network."):
        loaded, report = type(network).from_pretrained(
            None,
            config=network.config,
            state_dict=dict(weights),
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    if len(report["missing_keys"]) > len(weights) / 2:  # a prefix, perhaps, which load_weights knows
        return weights
    renamed = {key: value for key, value in loaded.state_dict().items() if key not in report["missing_keys"]}
    for key, shape, _ in report["mismatched_keys"]:  # so that load_weights shows them with the rest
        renamed[key] = renamed[key].new_empty(shape)
    unused = {key: weights.get(key, torch.ones(2)) for key in sorted(report["unexpected_keys"])}
    return renamed | {key: value for key, value in unused.items() if not _NEVER_USED.search(key)}


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


@contextlib.contextmanager
def _explained(fault: str) -> Iterator[None]:
    try:
        with quiet():
            yield
    except ImportError as error:
        named = [package for package in _OPTIONAL if package in str(error).lower()]
        way_out = f"Run: pip install {' '.join(named)}" if named else "Install what it needs."
        raise UnavailableError(f"{fault} {first_line(error)}. {way_out}") from error
    except Exception as error:
        raise InputError(
            f"{fault} {first_line(error)}. Restore it from a copy, or upgrade transformers."
        ) from error


def _config(folder: Path) -> Any:
    path = folder / CONFIG
    stored = read_json(path, "Hugging Face configuration")
    require("adapt", "A Hugging Face model", "transformers")
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING_NAMES as KINDS

    kind, saved_as = str(stored.get("model_type")), stored.get("architectures")
    if kind not in KINDS or (saved_as and KINDS[kind] not in saved_as):
        what = listing(saved_as) if isinstance(saved_as, list) and saved_as else f"a '{kind}' model"
        raise InputError(
            f"{path} describes {what}. urma loads the semantic segmentation classes of {listing(KINDS, 20)}, "
            "and runs no code from a repository. For another network, write a model file."
        )
    with _explained(f"{path} cannot be read."):
        return transformers.CONFIG_MAPPING[kind].from_dict(stored)


def _preprocessing(config: Any, path: Path | None, name: str) -> dict[str, Any]:
    """The library's own class reads the file, because what the file leaves out differs by class."""
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    if path is None:
        raise InputError(
            f"{name} has no {_PROCESSOR}, so its preprocessing is unknown. Copy that file from the model "
            "that it was tuned from, or write a model file with "
            f'build = "{PREFIX}FOLDER" and an [input] table.'
        )
    stored = read_json(path, "Hugging Face configuration")
    with _explained(f"{path} cannot be read."):
        processor = AutoImageProcessor.from_pretrained(path.parent, config=config, trust_remote_code=False)
    settings = processor.to_dict()
    flips = stored.get("do_flip_channels", settings.get("do_flip_channel_order"))  # old name, new name
    feed = {
        "channels": "bgr" if flips else "rgb",
        "scale": 1 / settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1,
        "resize": "bicubic" if settings.get("resample") == _BICUBIC else "bilinear",
    }
    if settings.get("do_normalize"):
        for key in "mean", "std":
            values = settings[f"image_{key}"]
            feed[key] = list(values[:: -1 if flips else 1]) if isinstance(values, list | tuple) else values
    size = settings.get("crop_size" if settings.get("do_center_crop") else "size") or {}
    return {"input": feed} | ({"size": f"{size['width']}x{size['height']}"} if "width" in size else {})


def _shards(path: Path) -> list[str]:
    if not path.name.endswith(".index.json"):
        return []
    return sorted(
        {Path(name).name for name in read_json(path, "index of weights").get("weight_map", {}).values()}
    )
