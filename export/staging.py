"""An export in the making: which files are due, and making and checking each in a folder of its own."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import torch

from urma.adapt.models.model import Model, check_runs, load_model
from urma.data.images import MAX_PIXELS, Size, read_frame
from urma.errors import InputError, UnavailableError, UsageError, first_line
from urma.export.camera import with_camera
from urma.export.camera_check import camera_labels, verify_camera
from urma.export.engine import TIMING_CACHE, build_engine
from urma.export.fp16 import nodes_at_risk, to_fp16, with_harsh_light
from urma.export.graph import build_graph
from urma.export.int8.mixed_precision import to_mixed_int8
from urma.export.int8.quantisation import CPU, TENSORRT
from urma.export.origin import kind_of, origin_of
from urma.export.preflight import check_loads
from urma.export.ranges import Calibration, calibrate, measure_ranges
from urma.export.record import Exported, ExportedFile
from urma.export.tail import with_cheap_tail
from urma.export.verification import Comparison, Expected, Sample, expect, in_memory, opened, samples, verify
from urma.runs.folder import Run
from urma.runtime.backends.tensorrt.library import find_gpu
from urma.runtime.drift_measures import BASELINE, Baseline
from urma.runtime.info import LABELS, PROBABILITIES, ModelInfo
from urma.system.files import sha256, write_bytes
from urma.system.progress import log

FP32, FP16, INT8, INT8_TRT = "model.onnx", "model.fp16.onnx", "model.int8.onnx", "model.int8-trt.onnx"
PRECISIONS = {FP32: "fp32", FP16: "fp16", INT8: "int8", INT8_TRT: "int8"}
ENGINES = {FP32: "model.engine", FP16: "model.fp16.engine", INT8_TRT: "model.int8-trt.engine"}
_SOURCES = {engine: source for source, engine in ENGINES.items()}
MAX_SCORES = 2**31 - 1
_FEW_FRAMES = 8


class StagedExport:
    """Holds what the files share: the model, the frames, and what torch makes of them.

    `info` is the network's, and `published` the files'. They differ for a camera, whose resizes come last.
    """

    def __init__(
        self, run: Run, shape: ModelInfo, folder: Path, destination: Path, earlier: dict[str, ExportedFile]
    ) -> None:
        self.run, self.folder, self.destination, self.earlier = run, folder, destination, earlier
        self.model = load_model(run)
        self.published = replace(
            shape,
            names=self.model.classes.names,
            colours=self.model.classes.colours,
            resize=self.model.resize,
            pixels=run.pixels,
            precision="fp32",
            model=kind_of(run),
            origin=origin_of(run, self.model.name),
        )
        self.info = info = replace(self.published, size=shape.network_size or shape.size, network_size=None)
        _check_size_of_scores(info)
        _check_camera(self.published)
        self.sample, *others = samples(run.sample(), info)
        check_runs(self.model, info.size)
        _check_other_sizes(self.model, others)
        self.files: dict[str, ExportedFile] = {}
        log.info(f"Exporting the {info.model} model at {info.size}")
        # The last size is an odd one. Code that pads or resizes only where it must does so there.
        traced = others[-1].size if others else info.size
        batch = None if info.dynamic_batch else info.batch
        self.graph = build_graph(
            self.model,
            traced,
            batch=batch,
            dynamic=info.dynamic,
            outputs=info.outputs,
            dtype=info.pixels.dtype,
        )
        check_loads(self.graph)
        if info.dynamic:
            _check_takes_usual_size(self.graph, info, traced)
        _move_to_gpu(self.model, info.size)
        self.expected = [expect(self.model, sample, info) for sample in (self.sample, *others)]
        # An earlier record is kept: near ties fall otherwise on another machine, and would change every file.
        origin = {**info.origin, BASELINE: shape.origin.get(BASELINE) or self._baseline().to_json()}
        thresholds = self.model.thresholds(info.size) if info.outputs[1:] else None
        self.info, self.published = (
            replace(one, origin=origin, thresholds=thresholds) for one in (info, self.published)
        )

    def build(self, *, fp16: bool, int8: bool) -> Exported:
        """Make the files that were asked for, and those earlier ones that they would make stale."""
        asked = {FP16: fp16, INT8: int8, INT8_TRT: int8, FP32: not (fp16 or int8)}
        for_cpus = with_cheap_tail(self.graph, self.info)
        self._add_graph(FP32, for_cpus, kept={})
        if asked[FP16] or self._due(FP16):
            self._add_graph(FP16, to_fp16(self.graph, self._at_risk), self._at_risk)
        for name, graph in (INT8, for_cpus), (INT8_TRT, self.graph):
            if asked[name] or self._due(name):
                self._add_int8(name, graph)
        reasons, stale = self._add_engines(asked)
        return Exported(
            run=self.run,
            folder=self.destination,
            size=self.info.size,
            weights=sum(weight.numel() for weight in self.model.parameters()),
            files=tuple(self.files.values()),
            no_engine=" ".join(dict.fromkeys(reasons)) or None,
            set_aside=tuple(stale),
            info=self.published,
            asked=tuple(name for name in self.files if asked[_SOURCES.get(name, name)]),
        )

    def _add_engines(self, asked: dict[str, bool]) -> tuple[list[str], list[str]]:
        """Gives the reasons for those that were not built, and which of those are there and stale."""
        reasons, left = [], []
        for source, name in ENGINES.items():
            stale = self._stale(name, source)
            if stale or asked[source]:
                try:
                    cache = self.folder / TIMING_CACHE
                    build_engine(self._path(source), self.folder / name, self._published(source), cache)
                    self._add_engine(name, source)
                except UnavailableError as error:
                    reasons.append(self._without_folders(error))
                    left += [name] if stale else []
        return reasons, left

    def _baseline(self) -> Baseline:
        frames = (read_frame(path, self.info.pixels) for path in self.sample.paths)
        return Baseline.of(zip(frames, self.expected[0].labels, strict=True), len(self.info.names))

    @cached_property
    def _at_risk(self) -> dict[str, str]:
        """The nodes whose numbers do not fit fp16."""
        frames = with_harsh_light(self.sample.frames("Measuring ranges"))
        return nodes_at_risk(self.graph, measure_ranges(self.graph, frames))

    @cached_property
    def _calibration(self) -> Calibration:
        """From every other frame, so that half of the check is on frames that calibration never saw."""
        paths = self.sample.paths
        sample = replace(self.sample, paths=paths if len(paths) < _FEW_FRAMES else paths[::2])
        return calibrate(self.graph, sample.frames("Calibrating"))

    @cached_property
    def _expected_of_camera(self) -> Expected:
        """For engines, which have no form without the resizes."""
        return expect(self.model, replace(self.sample, size=self.published.size), self.published)

    def _add_int8(self, name: str, graph: onnx.ModelProto) -> None:
        form, at_risk = (CPU, {}) if name == INT8 else (TENSORRT, self._at_risk)
        graph, kept, found = to_mixed_int8(
            graph, self._calibration, form, self.expected[0], self._info(name), name, at_risk
        )
        self._add_graph(name, graph, at_risk if form.for_tensorrt else kept, found)
        if form.for_tensorrt:
            in_fp16 = {layer: reason for layer, reason in kept.items() if layer not in at_risk}
            self.files[name] = replace(self.files[name], kept_in_fp16=in_fp16)

    def _add_graph(
        self, name: str, graph: onnx.ModelProto, kept: dict[str, str], found: Comparison | None = None
    ) -> None:
        path, info = self.folder / name, self._info(name)
        _write(path, graph, info)
        with opened(path) as network:
            agreement = verify(path, network, info, self.expected, found)
        if self.published.network_size:
            camera = self.published.size
            wanted = camera_labels(path, self.sample, camera)
            _write(path, with_camera(graph, info.size, camera, info.resize), self._published(name))
            agreement = replace(agreement, camera_pixels=verify_camera(path, self.sample, camera, wanted))
        file = self._describe(path, info.precision, None if name == FP32 else FP32)
        self.files[name] = replace(file, agreement=agreement, kept_in_fp32=kept)

    def _add_engine(self, name: str, source: str) -> None:
        path, info = self.folder / name, self._published(source)
        file = self._describe(path, info.precision, source)
        try:
            with opened(path) as network:
                expected = [self._expected_of_camera] if info.network_size else self.expected
                self.files[name] = replace(file, agreement=verify(path, network, info, expected))
        except UnavailableError as error:
            if find_gpu():  # it would be the runtime's first choice, and never load
                raise
            self.files[name] = replace(file, unchecked=self._without_folders(error))

    def _without_folders(self, error: Exception) -> str:
        """export.json is handed on with the files, so it names no folder of this machine."""
        return str(error).replace(f"{self.folder}{os.sep}", "").replace(f"{self.destination}{os.sep}", "")

    def _describe(self, path: Path, precision: str, source: str | None) -> ExportedFile:
        made_from = self._hash(source) if source else None
        return ExportedFile(path.name, precision, path.stat().st_size, sha256(path), made_from)

    def _info(self, graph: str) -> ModelInfo:
        return replace(self.info, precision=PRECISIONS[graph])

    def _published(self, graph: str) -> ModelInfo:
        return replace(self.published, precision=PRECISIONS[graph])

    def _exists(self, name: str) -> bool:
        return (self.destination / name).exists()

    def _path(self, name: str) -> Path:
        return (self.folder if name in self.files else self.destination) / name

    def _hash(self, name: str) -> str:
        return (self.earlier | self.files)[name].sha256

    def _stale(self, name: str, source: str) -> bool:
        """Whether an earlier file is there that is not known to come from `source` as it now is."""
        known = self.earlier.get(name)
        return self._exists(name) and (known is None or known.source_sha256 != self._hash(source))

    def _due(self, graph: str) -> bool:
        """Whether a graph that was not asked for must be made: it is stale, or only its engine is left."""
        orphan = graph in ENGINES and self._exists(ENGINES[graph]) and not self._exists(graph)
        return orphan or self._stale(graph, FP32)


def _write(path: Path, graph: onnx.ModelProto, info: ModelInfo) -> None:
    onnx.helper.set_model_props(graph, info.to_metadata())
    write_bytes(path, graph.SerializeToString())


def _check_size_of_scores(info: ModelInfo) -> None:
    largest = info.size_range[2]
    if info.batch * len(info.names) * largest.width * largest.height > MAX_SCORES:
        raise UsageError(
            f"A batch of {info.batch} at {largest} has over {MAX_SCORES:,} class scores. "
            "Use a smaller --batch, --size or --max-size."
        )


def _check_camera(info: ModelInfo) -> None:
    if (size := info.network_size) is None:
        return
    if not info.pixels.is_rgb8:
        raise UsageError(f"--camera is for 8-bit RGB, and this model takes {info.pixels}. Leave it out.")
    pixels = max(info.size.width, size.width) * max(info.size.height, size.height)
    planes = max(3, len(info.names) * (PROBABILITIES in info.outputs))
    if pixels > MAX_PIXELS or info.batch * planes * pixels > MAX_SCORES:
        raise UsageError(
            f"A batch of {info.batch} at {info.size} has over {MAX_PIXELS // 10**6} million pixels in a "
            f"frame, or over {MAX_SCORES:,} numbers in a tensor. Use a smaller --camera or --batch."
        )
    if (info.size.width - info.size.height) * (size.width - size.height) < 0:
        raise UsageError(
            f"--camera {info.size} would be stretched to the network's {size}. Write the width first, or for "
            f"a camera that is turned add --size {size.height}x{size.width}."
        )


def _move_to_gpu(model: Model, size: Size) -> None:
    """Unless its code holds tensors on the CPU, or the GPU is full."""
    if torch.cuda.is_available():
        try:
            check_runs(model.to("cuda"), size)
        except (InputError, RuntimeError):
            model.cpu()


def _check_other_sizes(model: Model, others: list[Sample]) -> None:
    for sample in others:
        try:
            check_runs(model, sample.size)
        except InputError as error:
            raise InputError(
                f"The network fails on a {sample.size} frame ({first_line(error.__cause__ or error)}), and a "
                "dynamic export takes every size in its range. Narrow the range, or export at a fixed size."
            ) from error


def _check_takes_usual_size(graph: onnx.ModelProto, info: ModelInfo, traced: Size) -> None:
    try:
        labels = in_memory(graph, integers=True)(np.zeros(info.input_shape(frames=1), info.pixels.dtype))[
            LABELS
        ]
        cause = None if Size.of(labels[0]) == info.size else f"it gives labels of {Size.of(labels[0])}"
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        cause = first_line(error)
    if cause:
        raise InputError(
            f"The network's graph, traced at {traced}, fails at {info.size} ({cause}). Its code takes "
            "another path at that size. Export it at a fixed size."
        )
