"""Models that save_pretrained() wrote, in a folder or on the Hub. None of their own code is run."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from urma.adapt.models import hub, queries, smp
from urma.adapt.models.checkpoints import Weights, read_weights
from urma.adapt.models.class_names import usable_names
from urma.errors import InputError, UnavailableError, first_line, listing, require
from urma.system.files import read_json
from urma.system.progress import log
from urma.system.text import command_line

PREFIX = "huggingface:"  # of a model file's `build`
CONFIG, _PROCESSOR = "config.json", "preprocessor_config.json"
_WEIGHTS = "model.safetensors", "pytorch_model.bin", "model.safetensors.index.json"
_WAY_OUT = (
    "If it is a path, check it. If it is a model on the Hugging Face Hub, connect, or give a copy's folder."
)
_OPTIONAL = "torchvision", "timm", "scipy"  # which some of the library's models import
_NEVER_USED = re.compile("aux|pooler|mask_token|position_(ids|index)|num_batches_tracked")  # for inference
_BICUBIC = 3  # in Pillow's numbering


def model_table(name: str, base: Path, given: Mapping[str, Any], needs_input: bool = True) -> dict[str, Any]:
    """What a model file would say of a folder under `base`, or of a repository, but for the `given` keys.

    Unless it `needs_input`, that key is left out where the model's files do not state it.
    """
    folder, revision = base / Path(name.replace("\\", "/")).expanduser(), None
    if not folder.is_dir() and hub.is_repository(name):
        folder = hub.fetch(name, CONFIG, _WAY_OUT, given.get("revision")).parent
        revision = folder.name  # so that every file is of one commit

    def find(file: str) -> Path | None:
        if (folder / file).is_file():
            return (folder / file).absolute()
        return hub.fetch_if_there(name, file, _WAY_OUT, revision) if revision else None

    stored = read_json(folder / CONFIG, "Hugging Face configuration")
    stating = smp.TRANSFORMS if smp.CLASS in stored else _PROCESSOR
    stated = None if "input" in given else find(stating)
    if smp.CLASS in stored:
        table = smp.network_table(stored, folder / CONFIG) | (smp.stated_input(stated) if stated else {})
    else:
        table = _network_table(folder, name, stated)
    if needs_input and "input" not in given and "input" not in table:
        table["input"] = _usual_input(stored, name, stating)
    if "weights" not in given:
        table["weights"] = str(_weights(folder, name, find))
    return table | ({"revision": revision} if revision else {})


def _network_table(folder: Path, name: str, processor: Path | None) -> dict[str, Any]:
    config = _config(folder)
    if config.model_type in queries.KINDS and re.search(r"(?<![a-z])instance(?![a-z])", Path(name).name):
        raise InputError(
            f"{name} is trained for instance segmentation, as its name says, so it has no class for what "
            "lies between the objects. Take one that is trained for semantic or panoptic segmentation."
        )
    names = usable_names(name for _, name in sorted(config.id2label.items()))
    table = {"build": f"{PREFIX}{folder.absolute()}", "classes": names}
    only_size = {"size": f"{config.image_size}x{config.image_size}"} if config.model_type == "eomt" else {}
    return table | (_preprocessing(config, processor) if processor else {}) | only_size


def _usual_input(stored: dict[str, Any], name: str, stating: str) -> dict[str, Any]:
    if not smp.takes_imagenets_statistics(stored):
        raise InputError(
            f"{name} has no {stating}, so its preprocessing is unknown. Let urma find it, with: "
            f"urma init {command_line(name)} --images DIR --out model.toml"
        )
    log.info(f"The encoder of {name} started from ImageNet, so it is fed with ImageNet's mean and std")
    return {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def _weights(folder: Path, name: str, find: Callable[[str], Path | None]) -> Path:
    at_hand = sorted(_WEIGHTS, key=lambda file: not (folder / file).is_file())  # so as to work offline
    weights = next(filter(None, map(find, at_hand)), None)
    if weights is None:
        raise InputError(f"{name} has neither {_WEIGHTS[0]} nor {_WEIGHTS[1]}. Copy the whole model.")
    for shard in _shards(weights):
        find(shard)
    return weights


def build_network(folder: Path) -> nn.Module:
    """The architecture alone, from the folder's config.json."""
    config = _config(folder)
    import transformers

    task = "Universal" if config.model_type in queries.KINDS else "Semantic"
    with _explained(f"The network that {folder / CONFIG} describes cannot be built."):
        maker = getattr(transformers, f"AutoModelFor{task}Segmentation")
        return maker.from_config(config, trust_remote_code=False).float()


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
    from transformers.models.auto.modeling_auto import MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING_NAMES as PLAIN

    kinds = {**PLAIN, **queries.KINDS}
    kind, saved_as = str(stored.get("model_type")), stored.get("architectures")
    if kind not in kinds or (saved_as and kinds[kind] not in saved_as):
        what = listing(saved_as) if isinstance(saved_as, list) and saved_as else f"a '{kind}' model"
        raise InputError(
            f"{path} describes {what}. urma loads the semantic segmentation classes of {listing(kinds, 20)}, "
            "and runs no code from a repository. For another network, write a model file."
        )
    with _explained(f"{path} cannot be read."):
        return transformers.CONFIG_MAPPING[kind].from_dict(stored)


def _preprocessing(config: Any, path: Path) -> dict[str, Any]:
    """The library's own class reads the file, because what the file leaves out differs by class."""
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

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
