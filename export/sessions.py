"""Running a graph that is still in memory, on ONNX Runtime."""

import itertools
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from urma.data.images import Frame
from urma.errors import UnavailableError
from urma.runtime.backends.onnxruntime_runner import CPU, CUDA, check_cuda
from urma.system import hardware


@cache
def check_device() -> str:
    """Where graphs are measured and checked: cuda if ONNX Runtime works there, or else cpu."""
    try:
        check_cuda()
    except UnavailableError:
        return "cpu"
    return "cuda"


def open_session(
    model: onnx.ModelProto, device: str = "cpu", *, integers: bool = True, optimise: bool = True
) -> Any:
    """Without `integers`, INT8 layers round as usual and then multiply in fp32, which cannot saturate."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = hardware.cores()
    if not integers:
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # The default order may put off small readers of large tensors, and so hold every activation at once.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    # A session here runs a few frames, too few to repay a search for the fastest convolutions.
    on_gpu = CUDA, {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    providers = [CPU] if device == "cpu" else [on_gpu, CPU]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=providers)


def batches(frames: Iterable[Frame], size: int) -> Iterator[NDArray[np.uint8]]:
    """The frames in full batches. The last is filled up with its own frames again."""
    stream = iter(frames)
    while batch := list(itertools.islice(stream, size)):
        yield np.stack((batch * size)[:size])
