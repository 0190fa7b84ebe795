"""TensorRT on the stand-in GPU. An engine is an ONNX graph, run on the bytes at the bound addresses."""

import math
import sys
import weakref
from enum import Enum, IntEnum

import numpy as np

from support.fake_gpu import Misuse, install_module
from support.graphs import INFO
from urma.runtime.backends.onnxruntime_runner import import_onnxruntime
from urma.runtime.backends.tensorrt.engine_record import EngineRecord, write_record
from urma.runtime.backends.tensorrt.library import LIBRARIES

VERSION = "10.9.0"
KERNELS = b"what tensorrt_rtx compiled"

DataType = Enum("DataType", {"UINT8": np.uint8, "FLOAT": np.float32, "INT64": np.int64})
TensorIOMode = Enum("TensorIOMode", ["NONE", "INPUT", "OUTPUT"])
TensorFormat = Enum("TensorFormat", ["LINEAR", "HWC"])
CudaGraphStrategy = Enum("CudaGraphStrategy", ["DISABLED", "WHOLE_GRAPH_CAPTURE"])


class ILogger:
    Severity = IntEnum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING", "INFO", "VERBOSE"], start=0)


def _header(builder, version, facts):
    return f"{builder} {version} sm {facts.capability}\n".encode()


def write_engine(onnx_path, facts, info=INFO, *, builder="tensorrt", version=VERSION):
    """An engine that loads only with this builder and version, on a GPU of this compute capability."""
    path = onnx_path.with_suffix(".engine")
    path.write_bytes(_header(builder, version, facts) + onnx_path.read_bytes())
    if info:
        write_record(path, EngineRecord(builder=builder, version=version, gpu=facts, info=info))
    return path


class _Object:
    """Freed with its last reference. That needs a current context, and must not come after its maker."""

    def __init__(self, gpu, logger, maker=None):
        gpu.need_context()
        gpu.objects.append(type(self).__name__)
        self._gpu, self._logger, self._maker = gpu, logger, maker

    def __del__(self):
        if not self._gpu.contexts:
            self._gpu.faults.append(f"{type(self).__name__} was freed with no current context")
        if self._maker and self._maker not in self._gpu.objects:
            self._gpu.faults.append(f"{type(self).__name__} outlived its {self._maker}")
        self._gpu.objects.remove(type(self).__name__)

    def _allows(self, call, condition=True):
        if self._gpu.succeeds(call) and condition:
            return True
        self._logger.log(ILogger.Severity.ERROR, f"{call}: Error Code 1")
        return False


class Runtime(_Object):
    def __init__(self, gpu, logger, name):
        super().__init__(gpu, logger)
        self._name = name

    def deserialize_cuda_engine(self, plan):
        header = _header(self._name, VERSION, self._gpu.facts)
        if not self._allows("deserialize_cuda_engine", plan.startswith(header)):
            return None
        return ICudaEngine(self._gpu, self._logger, plan.removeprefix(header))


class IRuntimeCache(_Object):
    _kernels = b""

    def deserialize(self, blob):
        self._kernels = bytes(blob) if bytes(blob) == KERNELS else b""
        return bool(self._kernels)

    def serialize(self):
        return memoryview(self._kernels)


class IRuntimeConfig(_Object):
    cuda_graph_strategy = CudaGraphStrategy.DISABLED
    _cache = None

    def create_runtime_cache(self):
        return IRuntimeCache(self._gpu, self._logger, "ICudaEngine")

    def set_runtime_cache(self, cache):
        self._cache = weakref.ref(cache)
        return True

    def _compile(self):
        cache = self._cache and self._cache()
        if not (cache and cache._kernels):
            self._gpu.calls.append("compile")
        if cache:
            cache._kernels = KERNELS


class ICudaEngine(_Object):
    num_io_tensors = property(lambda self: len(self._tensors))

    def __init__(self, gpu, logger, graph):
        super().__init__(gpu, logger, "Runtime")
        ort = import_onnxruntime()
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        # Outputs come first, since TensorRT promises no order.
        self._tensors = {node.name: node for node in self._session.get_outputs() + self._session.get_inputs()}

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return _dtype(self._tensors[name])

    def get_tensor_format(self, name):
        return TensorFormat.LINEAR

    def get_tensor_shape(self, name):
        return tuple(side if isinstance(side, int) else -1 for side in self._tensors[name].shape)

    def create_runtime_config(self):
        return IRuntimeConfig(self._gpu, self._logger, "ICudaEngine")

    def create_execution_context(self, runtime_config=None):
        if not self._allows("create_execution_context"):
            return None
        if runtime_config:
            runtime_config._compile()
        maker = "IRuntimeConfig" if runtime_config else "ICudaEngine"
        return IExecutionContext(self._gpu, self._logger, self._session, self._tensors, maker)


class IExecutionContext(_Object):
    def __init__(self, gpu, logger, session, tensors, maker):
        super().__init__(gpu, logger, maker)
        self._session, self._tensors = session, tensors
        self._free_sides, self._addresses = {}, {}
        self._state = {"changes": 0, "ran": False}  # since the shape was last set

    def set_input_shape(self, name, shape):
        sides = list(zip(self._tensors[name].shape, shape, strict=True))
        self._state.update(changes=self._state["changes"] + 1, ran=False)
        self._free_sides = {own: side for own, side in sides if isinstance(own, str)}
        return self._allows(
            "set_input_shape", all(isinstance(own, str) or own == side for own, side in sides)
        )

    def get_tensor_shape(self, name):
        shape = self._tensors[name].shape
        return tuple(side if isinstance(side, int) else self._free_sides.get(side, -1) for side in shape)

    def set_tensor_address(self, name, memory):
        self._addresses[name] = int(memory)
        return self._allows("set_tensor_address", name in self._tensors)

    def execute_async_v3(self, stream_handle):
        if not self._allows("execute_async_v3", set(self._addresses) == set(self._tensors)):
            return False
        state, changes = self._state, self._state["changes"]
        if stream_handle in self._gpu.capturing:
            if not state["ran"]:
                raise Misuse("the first run at a shape does work that cannot be captured")
            if not self._allows("capturable"):
                self._gpu.capturing[stream_handle] = None
                return False
        state["ran"] = True
        gpu, session, arrays = self._gpu, self._session, {name: self._array(name) for name in self._tensors}

        def compute():
            if state["changes"] != changes:
                raise Misuse("the context's shape changed after this work was queued or captured")
            results = session.run(None, {node.name: arrays[node.name] for node in session.get_inputs()})
            for node, result in zip(session.get_outputs(), results, strict=True):
                arrays[node.name][...] = result
            if stream_handle != next(iter(gpu.streams)):  # the first is the plain path's
                gpu.after("network", arrays)

        self._gpu.queue(stream_handle, compute)
        return True

    def _array(self, name):
        shape, dtype = self.get_tensor_shape(name), np.dtype(_dtype(self._tensors[name]).value)
        memory = self._gpu.on_device(self._addresses[name], math.prod(shape) * dtype.itemsize)
        return memory.view(dtype).reshape(shape)


def _dtype(node):
    return DataType[node.type.removeprefix("tensor(").removesuffix(")").upper()]


def install_tensorrt(monkeypatch, gpu, names=("tensorrt",)):
    """Make these the only TensorRT modules that are installed."""
    for name in LIBRARIES:
        monkeypatch.setitem(sys.modules, name, None)
    for name in names:
        install_module(
            monkeypatch,
            name,
            __version__=VERSION,
            ILogger=ILogger,
            TensorIOMode=TensorIOMode,
            TensorFormat=TensorFormat,
            CudaGraphStrategy=CudaGraphStrategy,
            nptype=lambda dtype: dtype.value,
            Runtime=lambda logger, name=name: Runtime(gpu, logger, name),
        )
