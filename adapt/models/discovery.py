"""Finding which class in a file, built with which arguments, a checkpoint was saved from."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import torch
from torch import nn

from urma.adapt.models.model_file import ModelFile
from urma.adapt.models.user_code import construct, imported, maker_in
from urma.adapt.models.weight_names import Weights, renamed
from urma.errors import InputError, first_line, listing
from urma.system.progress import log

CLASS_COUNT = re.compile(
    r"class(es|_?n|_?c|$)|n_?cls|labels|categories|n_?out|out(put)?_?(ch|dim|planes)", re.I
)
_COLOURS = re.compile(r"(n_?|num_)?(in(put)?|img|image)_?(ch|dim|planes)|n_?channels$", re.I)
_CONFIGS = "args", "cfg", "config", "configs", "conf", "opt", "opts", "options", "params", "hparams"
_DOWNLOADS = "weights_backbone", "encoder_weights"  # in torchvision and segmentation_models.pytorch
_ANY_COUNT = 7  # to build with, until the weights' shapes correct it
_MOST_CLASSES_TRIED, _MOST_BUILDS = 6, 200

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Attempt:
    name: str
    arguments: dict[str, Any]
    form: str | None
    free: dict[str, int]  # the numbers and switches that the weights may settle, as they now stand
    built: Shapes
    stored: Shapes

    @property
    def misfits(self) -> list[str]:
        return [key for key in self.built | self.stored if self.built.get(key) != self.stored.get(key)]

    @property
    def distance(self) -> float:
        """The share of the tensors that differ. One that both have counts by its share of wrong sides."""

        def wrong(key: str) -> float:
            one, other = self.built.get(key), self.stored.get(key)
            if not one or not other or len(one) != len(other):
                return 1
            return sum(a != b for a, b in zip(one, other, strict=True)) / len(one) / 2

        return sum(map(wrong, self.misfits)) / max(len(self.stored), 1)


def discover(file: ModelFile, name: str | None, weights: Weights) -> tuple[ModelFile, list[str]]:
    """`file`, whose `build` names no class yet, with the class and its arguments, and any doubts."""
    with imported(file, file.build) as (module, _), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        makers = {name: maker_in(module, name, file)} if name else _networks(module, weights)
        if not makers:
            raise InputError(
                f"{file.build} defines no torch.nn.Module. Name what builds the network: {file.build}:NAME"
            )
        found: list[Attempt] = []
        faults: dict[str, str] = {}
        for each, maker in makers.items():
            search = _Search(each, maker, weights, file)
            try:
                attempt = search.settled() if all(other.misfits for other in found) else search.start()
            except InputError as error:
                faults[each] = str(error)
                continue
            if not (found or faults) or len(attempt.stored) == len(_shapes(weights)):
                found.append(attempt)  # or else it is only a part, as a backbone is
    fitting = [attempt for attempt in found if not attempt.misfits]
    if not fitting:
        raise InputError(faults.get(next(iter(makers))) or _misfit(found, file))
    best, *others = fitting
    log.info(f"The weights fit {best.name}({', '.join(f'{k}={v!r}' for k, v in best.arguments.items())})")
    rivals = listing(other.name for other in others) if others else ""
    doubts = [f"The weights fit {rivals} as well as {best.name}. Check 'build'."] if others else []
    build = f"{file.build}:{best.name}"
    return replace(file, build=build, arguments=best.arguments, arguments_as=best.form), doubts


def fitting_arguments(maker: Callable[..., object], weights: Weights, file: ModelFile) -> dict[str, Any]:
    """The file's arguments, with the numbers and switches that come nearest to the weights' shapes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return _Search(maker.__name__, maker, weights, file).settled().arguments


def _networks(module: ModuleType, weights: Weights) -> dict[str, Callable[..., object]]:
    """The file's classes, first those whose methods name the most of what the weights' keys name.

    Functions are left alone, since one may train or download.
    """
    paths = [key.split(".")[:-1] for key in weights]

    def likeness(kind: type) -> float:
        makers = (each for base in kind.__mro__ if base is not nn.Module for each in vars(base).values())
        names = {name for maker in makers if inspect.isfunction(maker) for name in maker.__code__.co_names}
        return sum(max((0.5**n for n, part in enumerate(path) if part in names), default=0) for path in paths)

    kinds = {
        name: kind
        for name, kind in reversed(vars(module).items())
        if isinstance(kind, type) and issubclass(kind, nn.Module) and not kind.__module__.startswith("torch.")
        if kind.__name__ == name or kind.__name__ not in vars(module)
    }
    return dict(sorted(kinds.items(), key=lambda item: -likeness(item[1]))[:_MOST_CLASSES_TRIED])


def _misfit(found: list[Attempt], file: ModelFile) -> str:
    best = min(found, key=lambda attempt: attempt.distance)

    def shape(shapes: Shapes, key: str) -> object:
        return list(shapes[key]) if key in shapes else "absent"

    keys = (
        f"{key} ({shape(best.stored, key)} in the file, {shape(best.built, key)} in the network)"
        for key in best.misfits
    )
    return (
        f"{file.weights} fits no network in {file.build}. The nearest is {best.name}, which differs in "
        f"{listing(keys, 3)}. Give what it was built with as --argument NAME=VALUE, or name another "
        f"class or a function, as in {file.build}:NAME."
    )


@dataclass
class _Search:
    """Changes one argument at a time, to values that the differences from the checkpoint suggest."""

    name: str
    maker: Callable[..., object]
    weights: Weights
    file: ModelFile
    builds: int = 0

    def settled(self) -> Attempt:
        best = self.start()
        while best.misfits:
            nearest = min(self._neighbours(best), key=lambda attempt: attempt.distance, default=best)
            if nearest.distance >= best.distance:
                break
            best = nearest
        return best

    def start(self) -> Attempt:
        """Built with the given arguments, its own defaults, and guesses for the class count and colours."""
        given, parameters = self.file.arguments, inspect.signature(self.maker).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        needed = [each.name for each in named if each.default is each.empty and each.name not in given]
        if len(needed) == 1 and needed[0] == named[0].name and needed[0].lower() in _CONFIGS:
            return self._start_with_namespace()
        guesses: dict[str, Any] = {name: _guess(name) for name in needed}
        if unknown := [name for name, value in guesses.items() if value is None]:
            raise self._needs(unknown)
        defaults = {each.name: each.default for each in named if each.name not in given} | guesses
        for name, value in defaults.items():
            if value is None and CLASS_COUNT.search(name):
                guesses[name] = _ANY_COUNT
            elif value and "pretrain" in name.lower():  # the checkpoint replaces what it would download
                guesses[name] = False
            elif value and name in _DOWNLOADS:
                guesses[name] = None
            elif value is None and name == "aux_loss":  # torchvision's switch for a second head
                guesses[name] = False
        free = {
            name: value
            for name, value in (defaults | guesses).items()
            if isinstance(value, int) and "pretrain" not in name.lower()
        }
        try:
            return self._build(given | guesses, None, free)
        except (Exception, SystemExit) as error:
            raise self._failed(error, [each.name for each in named]) from error

    def _start_with_namespace(self) -> Attempt:
        free: dict[str, int] = {}
        while True:
            try:
                return self._build(self.file.arguments | free, "namespace", free)
            except (AttributeError, KeyError) as error:
                name = str(error.name if isinstance(error, AttributeError) else error.args[0])
                if name in free or (value := _guess(name)) is None:
                    raise self._needs([name], " Write what is nested as in MODEL.DEPTH=50.") from error
                free[name] = value
            except (Exception, SystemExit) as error:
                raise self._failed(error, []) from error

    def _neighbours(self, attempt: Attempt) -> Iterator[Attempt]:
        for name in sorted(attempt.free, key=lambda name: not CLASS_COUNT.search(name)):
            for value in _values(attempt.free[name], attempt):
                if self.builds < _MOST_BUILDS:
                    with suppress(Exception, SystemExit):
                        change = {name: value}
                        yield (
                            built := self._build(
                                attempt.arguments | change, attempt.form, attempt.free | change
                            )
                        )
                        if not built.misfits:
                            return

    def _build(self, arguments: dict[str, Any], form: str | None, free: dict[str, int]) -> Attempt:
        self.builds += 1
        try:
            with torch.device("meta"):  # no memory, and no time spent on random weights
                network = construct(self.maker, arguments, form)
        except (RuntimeError, NotImplementedError):  # it reads a tensor's values
            network = construct(self.maker, arguments, form)
        if not isinstance(network, nn.Module):
            raise TypeError("it gave no torch.nn.Module")
        wanted = network.state_dict(keep_vars=True)
        stored = renamed(self.weights, wanted, self.file.locate(self.file.weights or ""), self.file.ema)
        tied = {id(value) for key, value in wanted.items() if key in stored}
        built = {key: value for key, value in wanted.items() if key in stored or id(value) not in tied}
        return Attempt(self.name, arguments, form, free, _shapes(built), _shapes(stored))

    def _needs(self, names: list[str], more: str = "") -> InputError:
        flags = " ".join(f"--argument {name}=VALUE" for name in names)
        return InputError(
            f"{self.name} in {self.file.build} needs {listing(names)}, which urma cannot tell from the "
            f"weights. Pass {flags}.{more}"
        )

    def _failed(self, error: BaseException, names: list[str]) -> InputError:
        if isinstance(error, InputError):
            return error
        takes = f" It takes {listing(names, 20)}." if names else ""
        return InputError(
            f"{self.name} in {self.file.build} failed to build. {first_line(error)}. "
            f"Give what it needs as --argument NAME=VALUE.{takes}"
        )


def _guess(name: str) -> int | None:
    return _ANY_COUNT if CLASS_COUNT.search(name) else 3 if _COLOURS.match(name) else None


def _shapes(weights: Weights) -> Shapes:
    return {key: tuple(value.shape) for key, value in weights.items() if "num_batches_tracked" not in key}


def _values(now: int, attempt: Attempt) -> list[int]:
    """A switch flipped, a width scaled or shifted as some side is, or a depth shifted as some list is."""
    if isinstance(now, bool):
        return [not now]
    sides = [
        pair
        for key in attempt.misfits
        for pair in zip(attempt.built.get(key, ()), attempt.stored.get(key, ()), strict=False)
        if pair[0] != pair[1] and pair[0]
    ]
    built, stored = _lengths(attempt.built), _lengths(attempt.stored)
    found = [theirs for ours, theirs in sides if ours == now]
    found += [now + stored.get(key, 0) - built.get(key, 0) for key in built | stored]
    found += [value for ours, theirs in sides for value in (now * theirs // ours, now + theirs - ours)]
    return [value for value in dict.fromkeys(found) if value > 0 and value != now][:6]


def _lengths(shapes: Shapes) -> dict[str, int]:
    """How many numbered members each list of layers has."""
    found: dict[str, int] = {}
    for key in shapes:
        for number in re.finditer(r"(?<![^.])\d+(?=\.)", key):
            found[key[: number.start()]] = max(found.get(key[: number.start()], 0), int(number[0]) + 1)
    return found
