"""Filling in a model file from the model itself, for `urma init`: its classes, output and head."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import Tensor

from urma.adapt.models import heads, vendor_metadata
from urma.adapt.models.checkpoints import Weights
from urma.adapt.models.class_names import BACKGROUND, background_among, numbered, usable_names
from urma.adapt.models.detectors import semantic_maps
from urma.adapt.models.discovery import CLASS_COUNT, discover
from urma.adapt.models.dry_run import at_some_size
from urma.adapt.models.huggingface import read_shards
from urma.adapt.models.model import Model, trying
from urma.adapt.models.model_file import Input, ModelFile
from urma.adapt.models.onnx_classes import count_before_argmax, own_export
from urma.adapt.models.onnx_graph import Graph
from urma.adapt.models.onnx_outputs import choose, equals, segmentations
from urma.adapt.models.outputs import activation_in, activation_of, main_output, tensors_in
from urma.adapt.models.programs import Program
from urma.adapt.models.sigmoids import THRESHOLD
from urma.adapt.models.sources import named_classes
from urma.data import cityscapes
from urma.data.classes import MAX_CLASSES, load_classes
from urma.data.images import Size
from urma.errors import InputError, UsageError, listing
from urma.system.files import StrPath

Sizer = Callable[[Size | None], Size]  # from the size that a network was trained at to one for the frames


@dataclass
class Draft:
    file: ModelFile
    classes: StrPath | None = None  # as the user gave them
    is_code: bool = False  # then `build` names a file or a module, whose class is yet to be found
    maker: str | None = None  # that class or function, where the user named it
    names: list[str] | None = None  # as the model states them
    input_is_stated: bool = False
    has_colours: bool = False
    doubts: list[str] = field(default_factory=list)

    def settled(self, sizer: Sizer) -> tuple[Model, Size]:
        """The model, and a size that it takes."""
        if self.file.is_onnx:
            model = self._from_onnx()
            return model, sizer(model.size)
        stored = None if self.file.is_program else read_shards(Path(self.file.weights or ""))
        if stored and self.is_code:
            self.file, guesses = discover(self.file, self.maker, stored)
            self.doubts += guesses
        model = _loaded(self.file, stored)
        if isinstance(model.network, Program):
            self._take(model.network.metadata)
        size, scores = _scores(model, sizer(self.file.size or model.size))
        self._name_classes(scores.shape[1], activation_of(scores) if stored else activation_in(scores))
        model = _loaded(self.file, stored)
        _choose_layers(model, size, self.doubts)
        return model, size

    def _from_onnx(self) -> Model:
        graph = Graph(Path(self.file.weights or ""))
        if own := own_export(graph):
            self.names, self.input_is_stated = list(own.classes.names), True
            self.file = replace(
                self.file, size=self.file.size or own.size, input=Input(scale=1, resize=own.resize)
            )
        else:
            self.file = replace(self.file, input=Input(scale=1))
            self._take(graph.metadata, graph.dtype != "uint8")
        found = segmentations(graph, self.file.size)
        known = len(self.names or ()) if self.classes is None else len(load_classes(self.classes))
        widths = (known, known + 1, known - 1) if known else [each.channels or 0 for each in found]
        output = equals(graph, choose(graph, found, None, widths), found)[0]
        if len(rivals := [each.name for each in found if each.channels == output.channels]) > 1:
            self.doubts.append(
                f"The file segments as {listing(rivals)}. urma took {output.name!r}. Check 'output'."
            )
        count = (
            len(own.classes) if own else output.channels or count_before_argmax(graph, output.size) or known
        )
        if not count:
            raise UsageError(
                f"{graph.path} gives labels, and does not say of how many classes. Pass --classes."
            )
        self.file = replace(self.file, output=output.name)
        self._name_classes(count, output.activation)
        model = Model(self.file)
        if own and self.classes is None:
            model.classes, self.has_colours = own.classes, True
        return model

    def _take(self, metadata: dict[str, str], takes_floats: bool = True) -> None:
        self.names = vendor_metadata.stated_names(metadata)
        self.file = replace(self.file, size=self.file.size or vendor_metadata.stated_size(metadata))
        if takes_floats and (given := vendor_metadata.stated_input(metadata)):
            self.file, self.input_is_stated = replace(self.file, input=given), True

    def _name_classes(self, channels: int, activation: str) -> None:
        multi_label = activation == "sigmoid" and channels > 1
        named = (
            self._own_names(channels, multi_label) if self.classes is None else named_classes(self.classes)
        )
        self.file = replace(self.file, classes=named, thresholds=THRESHOLD if multi_label else None)
        known, count = self.file.load_classes(), max(channels, 2)
        if multi_label or count == len(known):
            return  # the dry run checks a multi-label network's count
        places = [place for place in known.ignored_ids if place < count]
        places += [count - 1] * self.file.has_built_in_classes  # by Cityscapes' convention
        if count != len(known) + 1 or not places:
            raise InputError(
                f"The network scores {count} classes, but {self.classes} has {len(known)}. List one class "
                "for each output, or leave out --classes. An output that is no class needs a row named void."
            )
        self.doubts.append(
            f"One output is no class. urma took that to be number {places[0]}: check 'ignore_index'."
        )
        self.file = replace(self.file, ignore_index=places[0])

    def _own_names(self, channels: int, multi_label: bool) -> str | list[str]:
        count, names = max(channels, 2), self.names or []
        if len(names) in (channels, count, channels + multi_label):
            adds = multi_label and len(names) == channels and not background_among(names)
            return usable_names([BACKGROUND] * adds + names)
        sets = {len(members): name for name, members in cityscapes.CLASS_SETS.items()} | {20: "cityscapes-19"}
        hint = f" If they are those of {sets[count]}, pass that as --classes." if count in sets else ""
        self.doubts.append(f"The weights do not name the {count} outputs, so urma numbered them.{hint}")
        return ([BACKGROUND] * multi_label + numbered(count))[:MAX_CLASSES]


def _loaded(file: ModelFile, weights: Weights | None) -> Model:
    model = Model(file)
    if weights:
        model.load(weights, Path(file.weights or ""))
    return model


def _scores(model: Model, wanted: Size) -> tuple[Size, Tensor]:
    """A size that the network takes, and a map of its scores. It may return features too."""
    outputs: dict[str, Tensor] = {}

    def run(size: Size) -> None:
        with trying(model, size):
            outputs.update(tensors_in(heads.trace(model, size).output))

    size = at_some_size(run, wanted, None, exact=model.size is not None)
    maps = {name: each for name, each in outputs.items() if each.ndim == 4 and each.is_floating_point()}
    maps = semantic_maps(maps, outputs, size, model.file.build)
    possible = [each for each in maps.values() if each.shape[1] <= MAX_CLASSES + 1]
    if not possible:
        raise InputError(
            f"{model.file.build} returns no N×C×H×W scores of up to {MAX_CLASSES} classes. "
            "Name a segmentation network, whose forward() stops before any argmax."
        )
    named = [value for name, value in model.file.arguments.items() if CLASS_COUNT.search(name)]
    widths = Counter(each.shape[1] for each in possible)
    width = min(widths, key=lambda width: (width not in named, width == 1, -widths[width], width))
    return size, next(each for each in possible if each.shape[1] == width)


def _choose_layers(model: Model, size: Size, doubts: list[str]) -> None:
    """Where `adapt` would stop and ask for the output or the head, take the likeliest and say so."""
    with trying(model, size):
        seen = heads.trace(model, size)
    outputs = heads.possible_outputs(model, seen)
    model.file = replace(model.file, output=outputs[0] if outputs else None)
    if len(outputs) > 1:
        doubts.append(
            f"The network returns scores as {listing(outputs)}. urma took {outputs[0]!r} for the final "
            "ones, since no others have more weights behind them. Check 'output'."
        )
    if not model.can_learn:
        return
    try:
        heads.find_head(model, seen)
    except InputError:
        if not (names := heads.possible_heads(main_output(seen.output, model.file.output), seen)):
            raise
        model.file = replace(model.file, head=names[0])
        doubts.append(f"The head may be any of {listing(names)}. urma took the first. Check 'head'.")
