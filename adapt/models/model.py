"""A network with its preprocessing and classes: what every stage means by a model."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from urma.adapt.models import dinov2, families, huggingface
from urma.adapt.models.channels import as_rgb, channels_taken, with_stem
from urma.adapt.models.checkpoints import Weights, flush_tiny_weights, load_weights, read_weights, under
from urma.adapt.models.class_names import write_class_file
from urma.adapt.models.copying import copied
from urma.adapt.models.deeplab import BUILT_IN, DILATIONS, DeepLabV2
from urma.adapt.models.model_file import Input, ModelFile, read_model_file, write_model_file
from urma.adapt.models.onnx_network import OnnxNetwork
from urma.adapt.models.outputs import as_logits, main_output, undone
from urma.adapt.models.programs import Program, Scripted, open_program
from urma.adapt.models.queries import with_class_scores
from urma.adapt.models.sigmoids import Sigmoids
from urma.adapt.models.small_resnet import SmallResNet, depths_of
from urma.adapt.models.sources import is_run, model_file_of
from urma.adapt.models.tracing import GRAPH, traced
from urma.adapt.models.user_code import build_network, kept_build
from urma.adapt.models.vendor_metadata import check_task
from urma.data.classes import load_classes
from urma.data.images import Frame, Labels, Size, resize_frame, resize_labels
from urma.data.tiles import Probabilities, Thresholds, Tiling, tiled_labels
from urma.errors import InputError, UrmaError, UsageError, first_line, suggestion
from urma.runs.folder import Run, open_run
from urma.runs.lineage import first_source
from urma.system.files import StrPath, check_keys, write_bytes
from urma.system.progress import log
from urma.system.shortages import lacking_memory

_LEAST_CROP = 96


class SizeError(InputError):
    """The network fails on a frame, and the frame's size may be why."""


class Model(nn.Module):
    """Float N×C×H×W pixels from 0 to 255 in, whatever the frames' depth, and a logit for each class out.

    What its file leaves open, such as the head, is known once `dry_run.fit` has run it.
    """

    mean: Tensor
    std: Tensor
    features_learn = True  # whether gradients reach the layers before the head
    unflushed_hash: str | None = None  # of the weights as stored, where loading changed them

    def __init__(self, file: ModelFile, network: nn.Module | None = None) -> None:
        """`network` stands in for what the file would build. The model takes it over."""
        super().__init__()
        self.file, self.size, self.resize = file, file.size, file.input.resize
        self.classes = file.load_classes()
        if file.ignore_index not in (None, *range(len(self.classes) + 1)):
            raise InputError(
                f"{file.path} has ignore_index = {file.ignore_index}. It is the place of an extra channel "
                f"among the network's scores, so write a number from 0 to {len(self.classes)}."
            )
        self.sigmoids = Sigmoids(file, self.classes.names) if file.thresholds else None
        self.in_memory = network is not None
        built = _build(file, self.widths) if network is None else (network, type(network).__name__, {})
        self.network, self.name, self.code = with_class_scores(built[0]), built[1], built[2]
        if isinstance(self.network, Program):
            self.size = file.size or self.network.size
        if isinstance(onnx := self.network, OnnxNetwork):
            self.size = file.size or onnx.graph.size
            stated = file.activation if onnx.output.channels else None
            self.file = replace(file, activation=stated or onnx.output.activation)
        names = [name for name, _ in self.network.named_modules() if name]
        if file.head and file.head not in names:
            raise InputError(
                f"{file.path} has head = '{file.head}', but the network has no such submodule. "
                + suggestion(file.head, sorted(names, key=lambda name: name.count(".")))
            )
        self.float().eval()
        given = self._input()
        self.file = replace(self.file, input=given)
        for name, values in (("mean", given.mean), ("std", given.std)):
            in_pixels = torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1) * given.divisor
            self.register_buffer(name, in_pixels, persistent=False)

    def _input(self) -> Input:
        """The file's, for as many channels as the network turns out to take."""
        given = self.file.input
        if self.file.is_kept or self.file.build == dinov2.BUILD:
            return given
        if (count := channels_taken(self.network, given.count, self.size)) == given.count:
            return given
        if given.count != 3 or len(set(given.mean)) > 1 or len(set(given.std)) > 1:
            raise InputError(
                f"The network of {self.file.path} takes {count} channel{'s' * (count > 1)}, but [input] is "
                f"for {given.count}. Give mean and std a number for each channel."
            )
        return given.with_count(count)

    @property
    def channels(self) -> int:
        return self.file.input.count

    @property
    def tiling(self) -> Tiling | None:
        return self.file.tile and Tiling(self.file.tile, self.file.frame_size)

    @property
    def head(self) -> nn.Module:
        assert self.file.head, "fit() finds the head"
        return self.network.get_submodule(self.file.head)

    @property
    def can_learn(self) -> bool:
        return self.in_memory or self.file.can_learn

    @property
    def can_export(self) -> bool:
        """Where it cannot, its network's `bare` is what is timed."""
        return not isinstance(self.network, OnnxNetwork | Scripted)

    @property
    def widths(self) -> tuple[int, ...]:
        """How many channels the network's scores may have. One is enough to tell two classes apart."""
        count, ignored = len(self.classes), self.file.ignore_index is not None
        if self.sigmoids:
            return tuple(width + ignored for width in self.sigmoids.widths)
        return (count + 1,) if ignored else (2, 1) if count == 2 else (count,)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def forward(self, pixels: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        """Logits with the input's height and width, unless `shape` gives others."""
        scores = main_output(self.outputs(pixels), self.file.output)
        return self.logits(scores, self.file.activation, shape or pixels.shape[-2:])

    def logits(self, scores: Tensor, activation: str | None, shape: Sequence[int] | None = None) -> Tensor:
        """From the channels that the network or its head gives to one ordinary logit for each class."""
        scores = self.of_classes(scores)
        scores = resized(scores, shape) if shape else scores
        return self.sigmoids(undone(scores, activation)) if self.sigmoids else as_logits(scores, activation)

    def with_probabilities(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and their softmax, or else each class's own sigmoid."""
        if not self.sigmoids:
            return (logits := self(pixels)), logits.softmax(1)
        scores = resized(
            self.of_classes(main_output(self.outputs(pixels), self.file.output)), pixels.shape[-2:]
        )
        own = undone(scores, self.file.activation)
        return self.sigmoids(own), self.sigmoids.probabilities(own)

    @torch.no_grad()
    def thresholds(self, size: Size) -> Thresholds | None:
        """What turns such probabilities into labels. The network must take `size`."""
        if not self.sigmoids:
            return None
        scores = main_output(self.outputs(self.trial(size)), self.file.output)
        return self.sigmoids.thresholds(self.of_classes(scores).shape[1])

    def trial(self, size: Size, frames: int = 1) -> Tensor:
        return trial_pixels(size, frames, self.channels).to(self.device)

    def use_thresholds(self, thresholds: float) -> None:
        """Read each of the network's channels as a sigmoid of its own."""
        self.file = replace(self.file, thresholds=thresholds)
        self.sigmoids = Sigmoids(self.file, self.classes.names).to(self.device)

    def of_classes(self, scores: Tensor) -> Tensor:
        """Without the channel to ignore, so that its pixels get their next best class in every stage."""
        if (ignored := self.file.ignore_index) is None:
            return scores
        kept = [part for part in (scores[:, :ignored], scores[:, ignored + 1 :]) if part.shape[1]]
        return torch.cat(kept, 1) if len(kept) > 1 else kept[0]

    def outputs(self, pixels: Tensor) -> object:
        """All that the network returns."""
        return self.network(self.fed(pixels))

    def fed(self, pixels: Tensor) -> Tensor:
        """What the network sees."""
        fed = ((pixels.flip(1) if self.file.input.channels == "bgr" else pixels) - self.mean) / self.std
        return as_rgb(fed) if self.file.build == dinov2.BUILD else fed

    def check_scores(self, scores: Tensor) -> None:
        if scores.ndim != 4 or not scores.is_floating_point():
            raise InputError(
                f"The network of {self.file.path} returns {scores.dtype} of shape {[*scores.shape]}. "
                "It must return N×C×H×W class scores, before any argmax. Among several things, set 'output'."
            )
        if self.sigmoids:
            self.sigmoids.check(self.of_classes(scores).shape[1])
        elif scores.shape[1] not in self.widths:
            source = self.file.classes if isinstance(self.file.classes, str) else "its list"
            count, way_out = len(self.classes), ""
            if self.file.ignore_index is not None:
                way_out = " The channel at ignore_index counts as none too."
            elif scores.shape[1] == count + 1:
                way_out = f" If the last output is one to ignore, add: ignore_index = {count}"
            elif scores.shape[1] == count - 1:
                way_out = " If each output has its own sigmoid (multi-label), add: thresholds = 0.5"
            raise InputError(
                f"The network of {self.file.path} scores {scores.shape[1]} classes, but {source} has "
                f"{count}. List one class for each output. A row named void counts as none.{way_out}"
            )

    @torch.no_grad()
    def segment(self, frame: Frame, size: Size) -> Labels:
        """The labels that an export at `size` should give for this frame."""

        def of_tile(tile: Frame) -> Probabilities:
            pixels = as_pixels([resize_frame(tile, size, self.resize)]).to(self.device).contiguous()
            found = self.with_probabilities(pixels)[1].float()
            return F.interpolate(found, tile.shape[:2], mode="nearest-exact")[0].cpu().numpy()

        if tiling := self.tiling:
            return tiled_labels(frame, tiling, self.resize, partial(map, of_tile), self.thresholds(size))
        return self.segment_whole(frame, size)

    @torch.no_grad()
    def segment_whole(self, frame: Frame, size: Size) -> Labels:
        logits = self(as_pixels([resize_frame(frame, size, self.resize)]).to(self.device).contiguous())
        return resize_labels(logits[0].max(0).indices.byte().cpu().numpy(), Size.of(frame))

    def load(self, weights: Weights, path: Path) -> None:
        load_weights(
            self.network, huggingface.current_names(self.network, weights, path), path, self.file.ema
        )
        self.unflushed_hash = flush_tiny_weights(self.network)

    def clone(self) -> "Model":
        return copied(self)


def _build(file: ModelFile, widths: tuple[int, ...]) -> tuple[nn.Module, str, dict[str, Path]]:
    """The network, its name, and the files that a run must keep to build it again."""
    classes = widths[0]
    if file.is_onnx:
        onnx = OnnxNetwork(file, widths)
        return onnx, "ONNX", onnx.files
    if file.is_program:
        path = file.locate(file.build)
        program = open_program(path, stretches=not file.traced_from)
        check_task(program.metadata, path)
        return program, re.split("[:.]", file.traced_from or path.stem)[-1], {path.name: path}
    if file.build in BUILT_IN:
        check_keys(file.arguments, ["branches"], file.path)
        if (branches := file.arguments.get("branches", 4)) not in range(1, len(DILATIONS) + 1):
            raise InputError(f"{file.path} has branches = {branches!r}. Write a number from 1 to 4.")
        return with_stem(DeepLabV2(file.build, classes, int(branches)), file.input.count), file.build, {}
    if file.build == dinov2.BUILD:
        return dinov2.build_segmenter(file, classes), dinov2.name_of(file.arguments), {}
    if depths := depths_of(file.build):
        check_keys(file.arguments, [], file.path)
        return with_stem(SmallResNet(depths, classes), file.input.count), file.build, {}
    if file.build.startswith(huggingface.PREFIX):
        if file.arguments:
            raise InputError(f"{file.path} has [arguments]. Change the model's {huggingface.CONFIG} instead.")
        folder = Path(file.build.removeprefix(huggingface.PREFIX))
        network = huggingface.build_network(folder)
        return network, type(network).__name__, {huggingface.CONFIG: folder / huggingface.CONFIG}
    network, code = build_network(file)
    return network, file.build.rpartition(":")[2], code


def bare_network(model: Model) -> nn.Module:
    """Built anew, as its own code makes it."""
    return _build(model.file, model.widths)[0]


def norms(module: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]


def as_pixels(frames: Sequence[Frame]) -> Tensor:
    pixels = torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)
    return 255 * pixels if pixels.is_floating_point() else pixels.float()


def trial_pixels(size: Size, frames: int = 1, channels: int = 3) -> Tensor:
    """Noise to try a network on. A blank frame would fail one that divides by a frame's contrast."""
    return 255 * torch.rand(
        frames, channels, size.height, size.width, generator=torch.Generator().manual_seed(0)
    )


def resized(maps: Tensor, shape: Sequence[int]) -> Tensor:
    return maps if maps.shape[-2:] == tuple(shape) else F.interpolate(maps, tuple(shape), mode="bilinear")


def load_model(
    path: StrPath, which: str | None = None, *, family: str | None = None, classes: StrPath | None = None
) -> Model:
    """A model file's model, a Hugging Face model, a checkpoint of a `family`, or a run's.

    `which` is a run's 'source', 'adapted' or 'teacher' model, by default its product.
    `classes` names the outputs of what has no model file.
    """
    path = Path(path)
    if is_run(path):
        run = open_run(path)
        if run.product == "student":
            return load_model(_of_distilled(run, which).model_file)
        model = Model(read_model_file(run.model_file))
        adapted = (which or run.product) == "adapted"
        stored = run.adapted_weights if adapted else run.source_weights
        weights = under("network." if adapted else "", read_weights(stored))
    else:
        model = Model(model_file_of(path, family, classes))
        if model.file.is_program and model.file.weights is None:
            return model
        if model.file.weights is None:
            raise InputError(
                f"{path} has no 'weights'. Add a line such as: weights = \"network.safetensors\""
            )
        if model.file.is_onnx:
            return model
        stored = model.file.locate(model.file.weights)
        weights = huggingface.read_shards(stored)
        if model.file.family:
            weights = families.used_weights(model.file.family, weights, stored)
    model.load(weights, stored)
    return model


def _of_distilled(run: Run, which: str | None) -> Run:
    """The folder with that model. The teacher is the source too, unless it came from one."""
    teacher = Run(run.teacher_folder, {})
    return {"teacher": teacher, "source": first_source(run) or teacher}.get(which or "", run)


def trainable(model: Model) -> Model:
    if not model.can_learn:
        what = "an ONNX file" if model.file.is_onnx else "a traced program"
        raise InputError(
            f"{model.file.path} names {what}, which cannot learn. "
            "Give it to urma adapt, where it teaches a new network."
        )
    return model


def load_source(path: StrPath, family: str | None = None, classes: StrPath | None = None) -> Model:
    """`load_model`, but it refuses what the user cannot have meant."""
    model = load_model(path, family=family, classes=classes)
    if family is not None and family.lower() != model.file.family:
        log.warning(f"{path} is no bare checkpoint, so --family does not apply.")
    if classes is not None and load_classes(classes).names != model.classes.names:
        raise UsageError(
            f"{path} brings its own classes, which differ from those of {classes}. "
            "Leave out --classes, or change 'classes' in the model file."
        )
    if not model.file.is_kept and (doubts := model.file.doubts()):
        raise InputError(*doubts)
    return model


@contextmanager
def trying(model: Model, size: Size) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, UrmaError) or lacking_memory(error):
            raise
        raise SizeError(
            f"The network of {model.file.path} fails on a {size} frame. {first_line(error)}."
        ) from error


@torch.no_grad()
def check_runs(model: Model, size: Size) -> None:
    """Refuse a model that fails at this size, scores other classes than it lists, or answers at random."""
    pixels, state = model.trial(size), torch.get_rng_state()
    with trying(model, size):
        scores = main_output(model.outputs(pixels), model.file.output)
    model.check_scores(scores)
    if not scores.isfinite().all():
        raise InputError(f"The network of {model.file.path} gives scores that are not finite. Check [input].")
    drew = not state.equal(torch.get_rng_state())
    if drew and not scores.allclose(main_output(model.outputs(pixels), model.file.output)):
        raise InputError(
            f"The network of {model.file.path} gives one frame other scores each time, even after eval(). "
            "If it calls F.dropout, pass training=self.training."
        )


def check_trains(model: Model, crop: Size, batch: int, only_norms: bool = False) -> None:
    """Refuse crops that the network fails on in training mode, as BatchNorm does on one pooled value."""
    trial = model.clone().train(not only_norms)
    for layer in trial.modules():
        layer.training |= isinstance(layer, _BatchNorm)
    try:
        with torch.no_grad():
            trial(model.trial(crop, min(batch, 2)))
    except Exception as error:
        raise InputError(
            f"The network of {model.file.path} cannot train on {crop} crops in batches of {batch}. "
            f"{first_line(error)}. Try a --batch of 2 or more, and sizes that are multiples of 32."
        ) from error


def pick_crop(model: Model, size: Size, area: float, batch: int, trains_norms: bool) -> Size:
    """A crop with about this share of the frame, as square as it can be, unless the network refuses it."""
    crop, short = size, min(size)
    if area < 1:
        pixels = max(area * size.width * size.height, _LEAST_CROP**2)
        across = min(short, 32 * round(math.sqrt(pixels) / 32))
        along = min(max(size), 32 * max(1, round(pixels / across / 32)))
        crop = Size(along, across) if size.width >= size.height else Size(across, along)
        try:
            check_runs(model, crop)
        except InputError:
            crop = size
    if trains_norms:
        check_trains(model, crop, batch, only_norms=True)
    return crop


def keep_model(model: Model, run: Run, weights: Path | None = None) -> None:
    """Copy the model file, its code and its classes into the run. `weights` are by default the source's."""
    file, folder = model.file, run.model_file.parent
    for name, path in model.code.items():
        write_bytes(folder / name, path.read_bytes())
    if isinstance(file.classes, list):
        write_class_file(folder / "classes.csv", file.load_classes())
    elif not file.has_built_in_classes:
        write_bytes(folder / "classes.csv", file.locate(file.classes).read_bytes())
    kept = replace(
        file,
        path=run.model_file,
        build=f"{huggingface.PREFIX}." if file.build.startswith(huggingface.PREFIX) else kept_build(file),
        weights=f"../{(weights or run.source_weights).name}",
        classes=file.classes if file.has_built_in_classes else "classes.csv",
        size=run.size,
        family=None,
        ema=None,
    )
    if model.in_memory:
        kept = _with_graph(kept, model, run.size)
    elif file.is_onnx:
        kept = replace(kept, build="", weights=next(iter(model.code)))
    elif file.is_program:
        kept = replace(kept, build=next(iter(model.code)))
    write_model_file(kept)


def _with_graph(kept: ModelFile, model: Model, size: Size) -> ModelFile:
    """A network in memory has no code to copy, so its graph is written."""
    plain = model.clone().cpu().eval()
    write_bytes(kept.locate(GRAPH), traced(plain.network, kept.output, plain.fed(plain.trial(size, 2))))
    kept = replace(kept, traced_from=model.file.build, traced_output=kept.output)
    return replace(kept, build=GRAPH, head=None, output=None, activation=kept.activation or "none")
