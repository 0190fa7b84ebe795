"""OpenVINO, on the CPU."""

import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.errors import UnavailableError, UrmaError, UsageError, first_line, install_hint, require
from urma.runtime.backends.runner import Tensor, check_images, checked_info
from urma.runtime.cuda.network import Variant
from urma.runtime.info import INPUT, OUTPUTS, UNKNOWN
from urma.runtime.onnx_metadata import read_info

TELEMETRY = "openvino_telemetry"
DTYPES = {"u8": "uint8", "f32": "float", "f16": "float16", "i32": "int32", "i64": "int64"}
_importing, _starting = threading.Lock(), threading.Lock()


class OpenVinoRunner:
    def __init__(self, path: Path, device: str, threads: int | None = None, *, bf16: bool = False) -> None:
        self._path = path
        ov = import_openvino()
        described = read_info(path)
        core = shared_core()
        if bf16 and described and described.precision != "fp32":
            raise UsageError(f"{path} is {described.precision}. Give an fp32 file to run in bf16.")
        try:
            if bf16 and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
                raise UnavailableError("This processor has no bf16 instructions. Run the file in fp32.")
            model = core.read_model(str(path))
            outputs = [_tensor(port) for port in model.outputs]
            self.info = checked_info(path, [_tensor(port) for port in model.inputs], outputs, described)
            if not self.info.dynamic:  # a graph with free sides gets slower kernels
                model.reshape(ov.PartialShape(list(self.info.input_shape(frames=1))))
            compiled = core.compile_model(model, "CPU", _settings(threads, bf16))
        except RuntimeError as error:
            raise UnavailableError(
                f"OpenVINO {ov.__version__.partition('-')[0]} cannot load {path} ({_cause(error)}). "
                "Choose the back end onnxruntime."
            ) from None
        computed = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        if computed != ("bf16" if bf16 else "f32"):
            raise UnavailableError(
                f"OpenVINO would compute {path} in {computed} here. Choose the back end onnxruntime."
            )
        if bf16:
            self.info = replace(self.info, precision="bf16")
        self._places = {tensor.name: index for index, tensor in enumerate(outputs)}
        self._request = compiled.create_infer_request()

    def run(self, images: NDArray[Any], names: Sequence[str] | None = None) -> dict[str, NDArray[Any]]:
        if self._request is None:
            raise UrmaError(f"The runner of {self._path} is closed. Open it again.")
        check_images(images, self.info)
        if self.info.dynamic_batch and len(images) > 1:  # compiled for one frame: a CPU gains little by more
            each = [self.run(image[np.newaxis], names) for image in images]
            return {name: np.concatenate([outputs[name] for outputs in each]) for name in each[0]}
        try:
            results = self._request.infer([images], share_outputs=True)
        except RuntimeError as error:
            raise UrmaError(
                f"OpenVINO failed to run {self._path} ({_cause(error)}). "
                "Check the free memory, or choose the back end onnxruntime."
            ) from None
        return {name: results[self._places[name]].copy() for name in names or self._places}

    def variants(self) -> list[Variant]:
        return []

    def close(self) -> None:
        self._request = None


def shared_core() -> Any:
    """The process's one Core, which is never freed.

    Each Core gives the thread a new signal stack, and puts the one before it back when it is freed. Two that
    are freed out of order leave a stack that is gone, and the next Ctrl-C is then a segmentation fault.
    """
    with _starting:
        return _core()


@cache
def _core() -> Any:
    return import_openvino().Core()


def import_openvino() -> Any:
    """The module, with no telemetry.

    A plain import reports itself to Google Analytics through the openvino_telemetry package. With that
    package hidden, OpenVINO takes its own stub for good. Only new releases have a switch for this.
    """
    require("openvino", "Running an ONNX file with OpenVINO", "openvino")
    with _importing:
        hidden = {name: sys.modules.pop(name) for name in [TELEMETRY] if name in sys.modules}
        sys.modules[TELEMETRY] = None  # type: ignore[assignment]
        try:
            import openvino
        except (ImportError, OSError) as error:
            raise UnavailableError(
                f"openvino is installed but does not load ({first_line(error)}). {install_hint('openvino')}"
            ) from None
        finally:
            del sys.modules[TELEMETRY]
            sys.modules.update(hidden)
    return openvino


def _settings(threads: int | None, bf16: bool) -> dict[str, object]:
    settings: dict[str, object] = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",  # left alone, it takes bf16 or fp16 if it can
        "ENABLE_CPU_PINNING": False,  # two models, or two processes, would be pinned to the same cores
    }
    if threads:  # it would otherwise cut the number down to the physical cores
        settings |= {"INFERENCE_NUM_THREADS": threads, "ENABLE_HYPER_THREADING": True}
    return settings


def _tensor(port: Any) -> Tensor:
    """A port can have several names, since OpenVINO merges the nodes that only pass a tensor on."""
    names = port.get_names()
    name = next((name for name in (INPUT, *OUTPUTS) if name in names), min(names, default=UNKNOWN))
    dtype, shape = port.get_element_type().get_type_name(), port.get_partial_shape()
    sides = [side.get_length() if side.is_static else None for side in shape] if shape.rank.is_static else []
    return Tensor(name, DTYPES.get(dtype, dtype), tuple(sides))


def _cause(error: RuntimeError) -> str:
    """OpenVINO's messages start with the source lines that the error passed through."""
    summary = str(error).rpartition("Summary:")[2]
    lines = [line for line in summary.splitlines() if not line.startswith(("Exception from", "Check '"))]
    return " ".join(" ".join(lines).split())[:300].rstrip(".")
