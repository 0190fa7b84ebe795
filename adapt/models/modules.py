"""From a user's nn.Module to a model, and from a run back to their module."""

import importlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
import torch
from torch import nn

from urma.adapt.compute.random_state import own_random_state
from urma.adapt.models.checkpoints import Weights, load_weights
from urma.adapt.models.copying import copied
from urma.adapt.models.discovery import fitting_arguments
from urma.adapt.models.model import Model, bare_network, load_model
from urma.adapt.models.model_file import ModelFile, from_table
from urma.adapt.models.outputs import Key
from urma.adapt.models.sources import named_classes
from urma.adapt.models.tracing import known_arguments
from urma.data.images import SizeLike, parse_size
from urma.errors import InputError, UsageError
from urma.runs.folder import open_run
from urma.system.files import StrPath

Network = TypeVar("Network", bound=nn.Module)
Numbers = float | Sequence[float]


def model_of(
    network: nn.Module,
    classes: StrPath | Sequence[str],
    mean: Numbers,
    std: Numbers,
    *,
    scale: float | None = None,
    bits: int | None = None,
    channels: str | int = "rgb",
    resize: str = "bilinear",
    size: SizeLike | None = None,
    head: str | None = None,
    output: Key | None = None,
    activation: str | None = None,
    thresholds: Numbers | dict[str, float] | None = None,
    background: str | None = None,
    ignore_index: int | None = None,
) -> Model:
    """A model around a copy of `network`, in fp32 on the CPU. The other arguments are a model file's keys.

    `scale` is 255 by default, or 1 where `mean` or `std` is evidently in pixels from 0 to 255.
    """
    network = _unwrapped(network)
    if isinstance(network, torch.jit.ScriptModule) or not isinstance(network, nn.Module):
        raise UsageError(
            f"A {type(network).__name__} is no ordinary torch.nn.Module, so it cannot be adapted. "
            "Pass the network itself, or save this and give its file to urma init."
        )
    feed: dict[str, Any] = {"mean": _plain(mean), "std": _plain(std), "channels": channels, "resize": resize}
    feed |= {} if bits is None else {"bits": bits}
    in_pixels = any(np.any(np.asarray(feed[key]) > 2) for key in ("mean", "std"))
    kind = type(network)
    table = {
        "build": f"{kind.__module__}:{kind.__qualname__}",
        "weights": "in memory",
        "classes": named_classes(classes) if isinstance(classes, str | Path) else _names(classes),
        "input": feed | {"scale": (1 if in_pixels else 255) if scale is None else scale},
        "size": size and str(parse_size(size)),
        "head": head,
        "output": output,
        "activation": activation,
        "thresholds": thresholds if isinstance(thresholds, dict | None) else _plain(thresholds),
        "background": background,
        "ignore_index": ignore_index,
    }
    file = from_table({key: value for key, value in table.items() if value is not None}, Path(kind.__name__))
    if doubts := file.doubts():
        raise UsageError(*doubts)
    return Model(replace(file, arguments=known_arguments(network)), copied(network).cpu())


def _unwrapped(network: Any) -> Any:
    """Without DataParallel and torch.compile."""
    if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(network.module)
    return _unwrapped(network._orig_mod) if hasattr(network, "_orig_mod") else network


def _plain(numbers: Any) -> Any:
    values = np.ravel(numbers.tolist() if hasattr(numbers, "tolist") else numbers).tolist()
    return values[0] if len(values) == 1 else values


def _names(classes: Any) -> list[str]:
    if isinstance(classes, dict | set) or not hasattr(classes, "__iter__"):
        raise UsageError(f"classes is {classes!r}. Give a list with a name for each output, in their order.")
    return [str(name) if isinstance(name, str) else name for name in classes]


@overload
def load_network(run: StrPath | None = None, module: None = None) -> nn.Module: ...
@overload
def load_network(run: StrPath | None, module: Network) -> Network: ...
@own_random_state()
def load_network(run: StrPath | None = None, module: nn.Module | None = None) -> nn.Module:
    """The network that a run hands back, of the user's own class, with no auxiliary decoders.

    It is built anew, on the CPU and in eval mode. A `module` that is given is filled and returned instead.
    """
    folder = open_run(run).folder
    model = load_model(folder)
    if module is None and model.file.traced_from and (module := rebuilt(model)) is None:
        raise InputError(
            f"{folder} was made from a {model.name} in memory, which urma cannot build again as it was. "
            "Build one, and pass it to be filled: urma.adapt.load(run, network)"
        )
    network = bare_network(model).float().eval() if module is None else module
    load_weights(network, dict(model.network.state_dict()), folder)
    return network


@torch.no_grad()
def rebuilt(model: Model) -> nn.Module | None:
    """An instance that takes the weights and gives the scores of a run's graph, if one can be built."""
    assert model.size
    pixels, weights = model.trial(model.size), dict(model.network.state_dict())
    expected, plain = model(pixels), replace(model.file, output=model.file.traced_output)
    for make in _makers(model.file, weights):
        with suppress(Exception, SystemExit), torch.random.fork_rng(devices=[]):
            load_weights(network := make().float().eval(), weights, model.file.path)
            if Model(plain, copied(network))(pixels).allclose(expected, 1e-4, 1e-4):
                return network
    return None


def _makers(file: ModelFile, weights: Weights) -> Iterator[Callable[[], nn.Module]]:
    where, _, name = (file.traced_from or "").partition(":")
    try:
        home = importlib.import_module(where)
        kind: Any = reduce(getattr, name.split("."), home)
    except (ImportError, AttributeError):
        return
    if hasattr(kind, "config_class"):  # transformers
        yield lambda: kind(kind.config_class.from_dict(file.arguments))
        return
    makers = [kind]
    if where.startswith("torchvision."):  # whose networks are made by functions
        makers = [each for key in home.__all__ if inspect.isfunction(each := getattr(home, key))]
    for maker in makers:
        yield lambda maker=maker: maker(**fitting_arguments(maker, weights, file))  # type: ignore[misc]
