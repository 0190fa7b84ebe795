"""What the deployment benchmark times: two hand-written baselines, urma's runtime, and matrix products."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from torch.nn import functional as F

from urma.adapt.models.model import Model
from urma.adapt.models.outputs import main_output
from urma.adapt.models.tracing import quiet
from urma.data.images import RESIZES, Frame, Labels, Size
from urma.errors import UnavailableError
from urma.export.graph import IR_VERSION, OPSET
from urma.export.int8.quantisation import CPU, to_int8
from urma.export.ranges import Calibration
from urma.runtime import Segmenter
from urma.runtime.backends.openvino_runner import shared_core

MATRIX_SIDE = 1152  # near enough to the caches to reach the peak, and no power of two, which would alias


class _Logits(torch.nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.output = model.network, model.file.output

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return main_output(self.network(image), self.output)


class Baseline:
    """What people write by hand: a plain torch.onnx.export, ONNX Runtime, and NumPy before and after."""

    backend, precision = "onnxruntime", "fp32"
    network_seconds = 0.0  # of the last call

    def __init__(self, model: Model, size: Size, threads: int, device: str = "cpu") -> None:
        self.device = device
        with quiet():
            example = torch.zeros(1, 3, size.height, size.width)
            program = torch.onnx.export(_Logits(model).eval(), (example,), input_names=["image"], dynamo=True)
        assert program is not None
        self._session = _session(program.model_proto.SerializeToString(), threads, device)
        self._size, self._input = size, model.file.input
        self._mean, self._std = np.array([self._input.mean, self._input.std], np.float32)

    def __call__(self, frame: Frame) -> Labels:
        image = np.asarray(Image.fromarray(frame).resize(self._size, RESIZES[self._input.resize]))
        if self._input.channels == "bgr":
            image = image[..., ::-1]
        scaled = (image.astype(np.float32) / self._input.scale - self._mean) / self._std
        batch = np.ascontiguousarray(scaled.transpose(2, 0, 1)[None])
        start = perf_counter()
        (logits,) = self._session.run(None, {"image": batch})
        self.network_seconds = perf_counter() - start
        labels = logits[0].argmax(0).astype(np.uint8)
        return np.asarray(Image.fromarray(labels).resize(Size.of(frame), Image.Resampling.NEAREST))


class PlainTorch:
    """What an expert writes by hand: both resizes and the network in torch, and in fp16 on a GPU."""

    backend = "torch"
    network_seconds = 0.0  # not timed apart, which would add waits on a GPU

    def __init__(self, model: Model, size: Size, threads: int, device: str) -> None:
        self.device, self._size, self._resize = device, size, model.resize
        self.precision, self._dtype = ("fp32", torch.float32) if device == "cpu" else ("fp16", torch.float16)
        self._model = model.clone().to(device, self._dtype).eval()
        self._model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        torch.set_num_threads(threads)

    @torch.no_grad()
    def __call__(self, frame: Frame) -> Labels:
        pixels = torch.tensor(frame, device=self.device)[None].permute(0, 3, 1, 2).to(self._dtype)
        image = F.interpolate(pixels, self._size[::-1], mode=self._resize, antialias=True)
        labels = self._model(image).argmax(1, keepdim=True).byte()
        return F.interpolate(labels, frame.shape[:2], mode="nearest-exact")[0, 0].cpu().numpy()


class TimedSegmenter(Segmenter):
    """The product's own call, which also notes how much of it the back end took on the plain path."""

    network_seconds = 0.0

    def run(self, images: NDArray[np.uint8], names: Sequence[str] | None = None) -> dict[str, NDArray[Any]]:
        start = perf_counter()
        outputs = super().run(images, names)
        self.network_seconds = perf_counter() - start
        return outputs


def matrix_products(threads: int, backends: Collection[str]) -> Iterator[tuple[str, Callable[[], object]]]:
    """One large product in each precision on each back end, since neither is always the faster."""
    left, right = np.random.default_rng(0).random((2, MATRIX_SIDE, MATRIX_SIDE), np.float32)
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, left.shape) for name in ("in", "out")]
    nodes = [
        helper.make_node("Identity", ["in"], ["left"]),
        helper.make_node("MatMul", ["left", "right"], ["out"], "product"),
    ]
    graph = helper.make_graph(nodes, "product", ends[:1], ends[1:], [numpy_helper.from_array(right, "right")])
    fp32 = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])
    int8 = to_int8(fp32, Calibration({"left": (0, 1)}, {}), CPU, {"product"})
    for precision, model in ("fp32", fp32), ("int8", int8):
        yield precision, partial(_session(model.SerializeToString(), threads).run, None, {"in": left})
        if "openvino" in backends:
            core = shared_core()
            settings = {
                "INFERENCE_PRECISION_HINT": "f32",
                "INFERENCE_NUM_THREADS": threads,
                "ENABLE_HYPER_THREADING": True,
            }
            compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
            yield precision, partial(compiled, [left], share_inputs=True, share_outputs=True)


def _session(model: bytes, threads: int, device: str = "cpu") -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
    session = onnxruntime.InferenceSession(model, options, providers=[provider])
    if session.get_providers()[0] != provider:
        raise UnavailableError(f"ONNX Runtime cannot use {device}. See urma doctor, or pass --device cpu.")
    return session
