"""Running an exported file as a user would, and holding its outputs against torch's."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from urma.adapt.models.model import Model, as_pixels
from urma.data.images import Frame, Labels, Size, read_frame, resize_frame, resize_labels
from urma.data.pixels import RGB8, PixelFormat
from urma.errors import CheckError, UnavailableError, UrmaError, first_line
from urma.export.agreement import (
    LIMITS,
    NEAR_TIE,
    OTHER_SIZE_LIMITS,
    Agreement,
    Limits,
    forgiven,
    pixel_agreement,
    shortfalls,
    sum_of,
    without_near_ties,
)
from urma.export.graph import outputs_of
from urma.export.sessions import batches, check_device, open_session
from urma.metrics.scores import Confusion, class_iou, confusion
from urma.runtime.backends.selection import open_runner
from urma.runtime.info import CONFIDENCE, INPUT, LABELS, PROBABILITIES, ModelInfo
from urma.system.progress import track

Network = Callable[[NDArray[Any]], dict[str, NDArray[Any]]]

OTHER_SIZE_FRAMES = 2
_WAYS_OUT = {
    "fp32": "Look for a layer that is random, or that acts differently when traced.",
    "fp16": "The network needs more digits than fp16 has: export it without --fp16.",
    "int8": "The network needs more digits than INT8 has: export it without --int8.",
}


@dataclass(frozen=True)
class Sample:
    """Unlabelled frames at one size. They are read anew on each pass, one at a time."""

    paths: list[Path]
    size: Size
    resize: str
    pixels: PixelFormat = RGB8

    def frames(self, purpose: str) -> Iterator[Frame]:
        for path in track(self.paths, purpose):
            yield resize_frame(read_frame(path, self.pixels), self.size, self.resize)


@dataclass(frozen=True)
class Expected:
    """What torch makes of a sample. Confidences are kept only for an export that gives them.

    The maps have the network's size, which is not the sample's in an export for a camera.
    """

    sample: Sample
    labels: list[Labels]
    clear: list[dict[str, Labels]]  # without near ties, for each lower precision
    confidences: list[NDArray[np.float32] | None]

    def only(self, indices: Sequence[int]) -> "Expected":
        def pick(values: list[Any]) -> list[Any]:
            return [values[index] for index in indices]

        sample = replace(self.sample, paths=pick(self.sample.paths))
        return Expected(sample, pick(self.labels), pick(self.clear), pick(self.confidences))

    def few(self, count: int) -> "Expected":
        """So many of the frames, far apart."""
        return self.only([len(self.labels) * index // count for index in range(count)])


class Comparison(NamedTuple):
    """Confusion matrices with torch's labels as their rows."""

    matrix: Confusion  # of every pixel
    judged: list[Confusion]  # one for each frame, of the pixels that the limits are on
    confidence_error: float | None  # the mean, in points

    def shortfalls(self, names: Sequence[str], limits: Limits) -> list[str]:
        return shortfalls(sum_of(self.judged), names, limits, self.confidence_error)


def samples(paths: list[Path], info: ModelInfo) -> list[Sample]:
    """All the frames at the export's size. For a dynamic one, also a few at both ends and at odd sizes."""
    smallest, usual, largest = info.size_range
    sizes = [usual, smallest, largest]
    for end in smallest, largest:
        sides = zip(usual, end, largest, strict=True)
        sizes.append(Size(*(min((one + other) // 2 | 1, most) for one, other, most in sides)))
    few = paths[:: max(1, len(paths) // OTHER_SIZE_FRAMES)][:OTHER_SIZE_FRAMES]
    return [
        Sample(paths if size == usual else few, size, info.resize, info.pixels)
        for size in dict.fromkeys(sizes)
    ]


@torch.no_grad()
def expect(model: Model, sample: Sample, info: ModelInfo) -> Expected:
    """On the device that the model is on."""
    expected, device = Expected(sample, [], [], []), getattr(model, "device", "cpu")
    for index, frame in enumerate(sample.frames("Labelling with torch")):
        pixels = as_pixels([resize_frame(frame, info.network_size or sample.size, info.resize)])
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # TF32 has only fp16's digits
            logits, _, confidence = (each[0] for each in outputs_of(model, pixels.to(device)))
        best = logits.max(0)
        if not best.values.isfinite().all():  # both sides would give class 0, and so agree
            raise CheckError(
                f"The network gives NaN or infinite scores on {sample.paths[index]}, even in fp32. "
                "Check its weights, or adapt again with a lower --lr."
            )
        expected.labels.append(best.indices.byte().cpu().numpy())
        second = logits.scatter(0, best.indices[None], -torch.inf).amax(0)
        labels, leads = expected.labels[-1], (best.values - second).cpu().numpy()
        expected.clear.append({name: without_near_ties(labels, leads, tie) for name, tie in NEAR_TIE.items()})
        expected.confidences.append(confidence.cpu().numpy() if info.outputs[1:] else None)
    return expected


def in_memory(model: onnx.ModelProto, *, integers: bool) -> Network:
    """With `integers` it runs on the CPU, whose arithmetic is then part of the result."""
    session = open_session(model, "cpu" if integers else check_device(), integers=integers)
    names = [value.name for value in model.graph.output]
    return lambda images: dict(zip(names, session.run(names, {INPUT: images}), strict=True))


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Network]:
    """The file on urma's own runner. UnavailableError says why it cannot run on this machine."""
    if path.stem.endswith(".int8-trt") and path.suffix == ".onnx":  # only TensorRT has its integer layers
        yield in_memory(onnx.load(path), integers=False)
        return
    _, runner = open_runner(path, *place_of(path), None)
    with contextlib.closing(runner):
        yield runner.run


def compare(
    network: Network, expected: Expected, info: ModelInfo, purpose: str, batch: int = 1
) -> Comparison:
    """`batch` counts where the file leaves it free."""
    matrices, judged, errors, batch = [], [], [], info.batch_for(batch)
    runs = map(network, batches(expected.sample.frames(purpose), batch))
    given = ({name: maps[i] for name, maps in outputs.items()} for outputs in runs for i in range(batch))
    frames = zip(given, expected.labels, expected.clear, expected.confidences, strict=False)
    for outputs, labels, without_ties, confidence in frames:
        at_size: Callable[[NDArray[Any]], NDArray[Any]] = partial(resize_labels, size=expected.sample.size)
        labels, clear = at_size(labels), at_size(without_ties.get(info.precision, labels))
        confidence = None if confidence is None else at_size(confidence)
        if outputs[LABELS].shape != labels.shape:
            raise CheckError(f"it gives labels of {Size.of(outputs[LABELS])}")
        matrices.append(confusion(labels, outputs[LABELS], len(info.names)))
        judged.append(confusion(clear, outputs[LABELS], len(info.names)))
        if CONFIDENCE in outputs:
            errors.append(np.abs(outputs[CONFIDENCE] - confidence).mean())
        if PROBABILITIES in outputs:
            of_label = np.take_along_axis(outputs[PROBABILITIES], labels[None], 0)[0]
            errors.append(np.abs(of_label - confidence).mean())
    return Comparison(sum_of(matrices), judged, 100 * float(np.mean(errors)) if errors else None)


def verify(
    path: Path,
    network: Network,
    info: ModelInfo,
    expected: Sequence[Expected],
    found: Comparison | None = None,
) -> Agreement:
    """Raises CheckError past a limit. `found` is the comparison at the export's size, if it is at hand."""
    usual, *others = expected
    limits, purpose = LIMITS[info.precision], f"Checking {path.name}"
    if info.network_size:  # each of the network's labels is counted this often
        copies = math.ceil(math.prod(info.size) / math.prod(info.network_size))
        limits = replace(limits, spare_pixels=copies * limits.spare_pixels)
    found = found or compare(network, usual, info, purpose)
    if missed := found.shortfalls(info.names, limits):
        raise CheckError(
            f"{path.name} differs from torch on {len(usual.labels)} frames: {'; '.join(missed)}. "
            f"Nothing was written. {_WAYS_OUT[info.precision]}"
        )
    sizes = {str(other.sample.size): _verify_shape(path, network, info, other) for other in others}
    counts = sorted({min(3, info.batch), info.batch}) if info.dynamic_batch else []
    in_batches = {str(count): _verify_shape(path, network, info, usual.few(count), count) for count in counts}
    pixels, iou = _scores(found.matrix, info)
    clear = _scores(sum_of(found.judged), info) if info.precision in NEAR_TIE else (None, None)
    agreement = Agreement(
        *place_of(path), len(usual.labels), pixels, iou, limits, found.confidence_error, sizes, *clear
    )
    reasons = forgiven(found.matrix, sum_of(found.judged), info.names, limits)
    return replace(agreement, forgiven=reasons, other_batches=in_batches)


def _scores(matrix: Confusion, info: ModelInfo) -> tuple[float, dict[str, float | None]]:
    return pixel_agreement(matrix), dict(zip(info.names, class_iou(matrix), strict=True))


def _verify_shape(path: Path, network: Network, info: ModelInfo, expected: Expected, batch: int = 1) -> float:
    """At another size, or in another batch."""
    shape = f"in batches of {batch}" if batch > 1 else f"at {expected.sample.size}"
    try:
        found = compare(network, expected, info, f"Checking {path.name} {shape}", batch)
        missed = found.shortfalls(info.names, OTHER_SIZE_LIMITS[info.precision])
    except UnavailableError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        cause = error.__context__ if isinstance(error, UrmaError) else None
        missed = [first_line(cause or error)]
    if missed and batch > 1:
        raise CheckError(
            f"{path.name} is right on one frame but not {shape}: {'; '.join(missed)}. Nothing was written. "
            "Look for a layer that mixes the frames of a batch, or export with --batch 1."
        )
    if missed:
        raise CheckError(
            f"{path.name} is right at {info.size} but not {shape}: {'; '.join(missed)}. Nothing was "
            "written. Look for a layer that depends on the size, narrow the range, or export at a fixed size."
        )
    return pixel_agreement(found.matrix)


def place_of(path: Path) -> tuple[str, str]:
    """The back end and the device that check a file: the GPU if there is one, unless it is made for CPUs."""
    if path.suffix == ".engine":
        return "tensorrt", "cuda"
    return "onnxruntime", "cpu" if path.stem.endswith(".int8") else check_device()
