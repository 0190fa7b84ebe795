"""Exports that are good for timing alone: calibrated on one frame, and never checked."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import onnx

from urma.adapt.models.model import Model
from urma.data.images import Frame, Size, resize_frame
from urma.data.pixels import PixelFormat
from urma.export.fp16 import nodes_at_risk, to_fp16
from urma.export.graph import build_graph
from urma.export.int8.quantisation import CPU, TENSORRT, Form, quantisable, to_int8, with_rest_in_fp16
from urma.export.ranges import Calibration, calibrate, measure_ranges
from urma.export.staging import FP16, FP32, INT8, INT8_TRT, PRECISIONS
from urma.export.tail import with_cheap_tail
from urma.runtime.info import ModelInfo
from urma.system.files import write_bytes


class Draft:
    """A model's graphs as `export` makes them, except that INT8 leaves no layer in fp32."""

    def __init__(self, model: Model, size: Size, frame: Frame) -> None:
        classes = model.classes
        pixels = PixelFormat(model.channels, frame.dtype.name)
        self._info = ModelInfo(
            names=classes.names, colours=classes.colours, size=size, resize=model.resize, pixels=pixels
        )
        self._model, self._frames = model, [resize_frame(frame, size, model.resize)]

    def write(self, path: Path) -> Path:
        """The name says which graph, as it does in a run's export folder."""
        graph = {
            FP32: lambda: self._for_cpus,
            FP16: lambda: to_fp16(self._graph, self._at_risk),
            INT8: lambda: self._int8(self._for_cpus, CPU),
            INT8_TRT: lambda: with_rest_in_fp16(self._int8(self._graph, TENSORRT), self._at_risk),
        }[path.name]()
        onnx.helper.set_model_props(graph, replace(self._info, precision=PRECISIONS[path.name]).to_metadata())
        write_bytes(path, graph.SerializeToString())
        return path

    @cached_property
    def _graph(self) -> onnx.ModelProto:
        return build_graph(self._model, self._info.size, dtype=self._info.pixels.dtype)

    @cached_property
    def _for_cpus(self) -> onnx.ModelProto:
        return with_cheap_tail(self._graph, self._info)

    @cached_property
    def _calibration(self) -> Calibration:
        return calibrate(self._graph, self._frames)

    @cached_property
    def _at_risk(self) -> dict[str, str]:
        return nodes_at_risk(self._graph, measure_ranges(self._graph, self._frames))

    def _int8(self, graph: onnx.ModelProto, form: Form) -> onnx.ModelProto:
        layers = {node.name for node in quantisable(graph, self._calibration.ranges)}
        return to_int8(graph, self._calibration, form, layers)
