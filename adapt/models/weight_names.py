"""Matching a checkpoint's keys to a network's: prefixes, and a moving average (EMA) beside the weights."""

import re
from collections.abc import Iterable
from pathlib import Path

from torch import Tensor

from urma.errors import InputError, listing

Weights = dict[str, Tensor]

AVERAGE = re.compile(r"(?<![a-zA-Z])(?i:ema|swa|averaged?|avg|shadow)(?![a-z])|(?<=[a-z])(Ema|EMA)(?![a-z])")
_DECORATIONS = "module", "_orig_mod"
_CHOOSE = "In the model file, write ema = {}. urma init takes {}."


def renamed(weights: Weights, wanted: Weights, path: Path, ema: bool | None = None) -> Weights:
    """Under the network's own names. Where a moving average is stored too it wins, unless `ema` is False.

    A key that the network lacks is kept, so that loading reports it.
    """
    if weights.keys() == wanted.keys() and not ema:
        return dict(weights)
    names = {_bare(key): key for key in wanted}
    found = {_bare(key): value for key, value in weights.items()}
    prefix = _plain_prefix(found, names, path)
    own = {prefix + name for name in names}
    others = {key: value for key, value in found.items() if key not in own and AVERAGE.search(key)}
    average = {} if ema is False else _average(others, names, path, ema)
    if ema and not average:
        raise InputError(f"{path} holds no moving average that fits the network. Leave out ema = true.")
    dropped = others if average or ema is False else ()
    plain = {
        key.removeprefix(prefix): value
        for key, value in found.items()
        if key.startswith(prefix) and key not in dropped
    }
    return {names.get(key, key): value for key, value in (plain | average).items()}


def _bare(key: str) -> str:
    """Without what DataParallel and torch.compile add."""
    return ".".join(part for part in key.split(".") if part not in _DECORATIONS)


def _squashed(name: str) -> str:
    """An average that is kept in buffers cannot have dots in its names."""
    return re.sub(r"[._]", "", name)


def _prefixes(keys: Iterable[str], ends: str) -> list[str]:
    return sorted({key[: at + 1] for key in keys for at, sign in enumerate(key) if sign in ends})


def _plain_prefix(found: Weights, names: dict[str, str], path: Path) -> str:
    prefixes = ["", *(prefix for prefix in _prefixes(found, ".") if not AVERAGE.search(prefix))]
    fits = {prefix: sum(prefix + name in found for name in names) for prefix in prefixes}
    prefix = max(prefixes, key=fits.__getitem__)
    if prefix:
        _refuse_several([other for other in prefixes if fits[other] == fits[prefix] > len(names) / 2], path)
    return prefix


def _average(others: Weights, names: dict[str, str], path: Path, ema: bool | None) -> Weights:
    """It may leave out buffers and frozen layers, which the plain weights then supply."""
    known = {_squashed(name): name for name in names}

    def under(prefix: str) -> Weights:
        rests = {key.removeprefix(prefix): value for key, value in others.items() if key.startswith(prefix)}
        return {rest if rest in names else known.get(_squashed(rest), rest): v for rest, v in rests.items()}

    found = {prefix: under(prefix) for prefix in _prefixes(others, "._") if AVERAGE.search(prefix)}
    fits = {
        prefix: (len(weights.keys() & names), len(AVERAGE.findall(prefix)))
        for prefix, weights in found.items()
    }
    prefix = max(fits, key=fits.__getitem__, default="")
    if not prefix or fits[prefix][0] < len(names) / 4:
        unnamed = [key for key, value in others.items() if value.ndim > 1 and key[-1].isdigit()]
        if unnamed and not ema:
            raise InputError(
                f"{path} holds a moving average (EMA) as a list with no names: {listing(unnamed, 2)}. Save "
                "the averaged network's state_dict(), or take the other weights. "
                + _CHOOSE.format("false", "--no-ema")
            )
        return {}
    _refuse_several([other for other in fits if fits[other] == fits[prefix]], path)
    if ema is None and any("." in name and prefix + name.replace(".", "_") in others for name in names):
        raise InputError(
            f"{path} holds each weight twice, once under a name that starts with {prefix}. MMCV swaps the "
            "two before it saves an epoch, so urma cannot tell which is the moving average (EMA). "
            + _CHOOSE.format(f"true for the {prefix} names, or ema = false", "--ema or --no-ema")
        )
    return {name: value for name, value in found[prefix].items() if name in names or value.numel() > 1}


def _refuse_several(prefixes: list[str], path: Path) -> None:
    if len(prefixes) > 1:
        raise InputError(
            f"{path} holds several networks that fit: {listing(prefix.rstrip('._') for prefix in prefixes)}. "
            "Save the state_dict() of one alone."
        )
