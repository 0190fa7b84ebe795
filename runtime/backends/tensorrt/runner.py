"""TensorRT's plain path, with pinned buffers and one stream that are allocated once."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.errors import InputError, UnavailableError, UrmaError, listing
from urma.runtime.backends.runner import Tensor, check_images, checked_info, gpu_index
from urma.runtime.backends.tensorrt.engine_record import PLATFORM, EngineRecord, read_record, record_path
from urma.runtime.backends.tensorrt.library import RTX, describe_tensor, import_tensorrt, load_plugins, logger
from urma.runtime.backends.tensorrt.network import TensorRtNetwork
from urma.runtime.backends.tensorrt.runtime_cache import RuntimeCache
from urma.runtime.backends.tensorrt.support import supports, unsupported
from urma.runtime.cuda.driver import Buffer, Driver, Gpu
from urma.runtime.cuda.drivers import open_driver
from urma.runtime.cuda.network import Variant
from urma.runtime.info import INPUT
from urma.system.progress import log
from urma.system.text import command_line


class TensorRtRunner:
    def __init__(self, path: Path, device: str, threads: int | None = None) -> None:
        self._path = path
        record = read_record(path) if record_path(path).exists() else None
        # The GPU comes first, because TensorRT can crash the process where there is no driver.
        self._driver = open_driver(gpu_index(device))
        self._trt = _library(path, record, self._driver.gpu)
        self._logger = logger(self._trt)
        self._runtime: Any = None
        self._engine: Any = None
        self._configs: list[Any] = []  # tensorrt_rtx has one for each context
        self._cache: RuntimeCache | None = None
        self._context: Any = None
        self._stream: int | None = None
        self._inputs: dict[str, Buffer] = {}
        self._outputs: dict[str, Buffer] = {}
        self._shape: tuple[int, ...] | None = None  # the input's, as the context has it
        self._is_rtx = self._trt.__name__ == RTX
        self._closed = False
        try:
            with self._driver.current():
                self._load(record)
                self._allocate()
        except BaseException:
            self.close()
            raise
        if record is None:
            log.warning(f"{path} has no {record_path(path).name} beside it, so its classes have no names.")

    def run(self, images: NDArray[Any], names: Sequence[str] | None = None) -> dict[str, NDArray[Any]]:
        if self._closed:  # the pinned memory is gone, and touching it would crash the process
            raise UrmaError(f"The runner of {self._path} is closed. Open it again.")
        check_images(images, self.info)
        with self._driver.current():
            if images.shape != self._shape:
                self._reshape(images.shape)
            image = self._inputs[INPUT].shaped(images.shape)
            outputs = {name: self._output(name) for name in names or self._outputs}
            np.copyto(image.host, images)
            try:
                self._driver.upload(image)
                self._check(self._enqueue(), "run")
                for buffer in outputs.values():
                    self._driver.download(buffer)
            finally:  # after a failure too, so that no queued copy meets the next frame
                self._driver.synchronize()
        return {name: buffer.host.copy() for name, buffer in outputs.items()}

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._inputs, self._outputs = {}, {}
        with self._driver.current():
            try:
                if self._cache:
                    self._cache.save()
            finally:
                # TensorRT frees each object with its last reference, and each must go before its maker.
                self._context = None
                self._configs.clear()
                self._cache = None
                self._engine = None
                self._runtime = None
                self._driver.release()

    def variants(self) -> list[Variant]:
        plain = Variant((), partial(self._network, graph=False))
        can_capture = self._is_rtx or self._driver.has_graphs
        return [Variant(("CUDA graphs",), partial(self._network, graph=True)), plain][not can_capture :]

    def _network(self, driver: Driver, stream: int, shapes: object, *, graph: bool) -> TensorRtNetwork:
        """tensorrt_rtx swaps in faster kernels as it runs, so it captures its own graphs."""
        capture = graph and not self._is_rtx
        return TensorRtNetwork(self._new_context(graph), self._check, driver, stream, capture=capture)

    def _new_context(self, graph: bool) -> Any:
        if self._is_rtx:
            self._configs.append(self._engine.create_runtime_config())
            self._check(self._configs[-1] is not None, "create a runtime configuration for")
            if graph:
                self._configs[-1].cuda_graph_strategy = self._trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
            self._cache = self._cache or RuntimeCache(self._configs[-1], self._path, self._driver.gpu)
            self._cache.attach(self._configs[-1])
        context = self._engine.create_execution_context(*self._configs[-1:])
        self._check(context is not None, "create an execution context for")
        if self._cache:  # now too, since a process that is killed never closes its model
            self._cache.save()
        return context

    def _enqueue(self) -> bool:
        return self._context.execute_async_v3(self._stream)

    def _reshape(self, shape: tuple[int, ...]) -> None:
        self._shape = None
        self._check(self._context.set_input_shape(INPUT, shape), "set the input's shape in")
        shapes = {name: tuple(self._context.get_tensor_shape(name)) for name in self._outputs}
        for name, buffer in self._outputs.items():
            if math.prod(shapes[name]) > buffer.host.size:
                raise _not_plain(self._path, name)
        self._shape, self._output_shapes = shape, shapes

    def _output(self, name: str) -> Buffer:
        return self._outputs[name].shaped(self._output_shapes[name])

    def _load(self, record: EngineRecord | None) -> None:
        load_plugins(self._trt)
        self._logger.take_errors()
        try:
            self._runtime = self._trt.Runtime(self._logger)
        except TypeError:  # how the bindings report that TensorRT gave them a null pointer
            self._check(None, "start a runtime for")
        self._engine = self._runtime.deserialize_cuda_engine(self._path.read_bytes())
        if self._engine is None:
            raise _misfit(self._path, record, self._trt, self._driver.gpu, self._logger.take_errors())
        modes = self._trt.TensorIOMode
        inputs, outputs = self._tensors(modes.INPUT), self._tensors(modes.OUTPUT)
        self.info = checked_info(self._path, inputs, outputs, record.info if record else None)
        self._context = self._new_context(graph=False)

    def _tensors(self, mode: object) -> list[Tensor]:
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        return [
            describe_tensor(name, self._engine.get_tensor_dtype(name), self._engine.get_tensor_shape(name))
            for name in names
            if self._engine.get_tensor_mode(name) == mode
        ]

    def _allocate(self) -> None:
        """Buffers for the largest size, whose starts serve every smaller one."""
        self._reshape(self.info.input_shape(self.info.max_size))
        self._stream = self._driver.create_stream()
        self._inputs[INPUT] = self._bind(INPUT)
        for tensor in self._tensors(self._trt.TensorIOMode.OUTPUT):
            self._outputs[tensor.name] = self._bind(tensor.name)
        self._reshape(self.info.input_shape())

    def _bind(self, name: str) -> Buffer:
        shape = tuple(self._context.get_tensor_shape(name))
        linear = self._engine.get_tensor_format(name) == self._trt.TensorFormat.LINEAR
        try:
            dtype = np.dtype(self._trt.nptype(self._engine.get_tensor_dtype(name)))
        except TypeError:  # bf16 and fp8
            dtype = None
        if dtype is None or not linear or any(side < 1 for side in shape):
            raise _not_plain(self._path, name)
        buffer = self._driver.allocate(shape, dtype)
        self._check(self._context.set_tensor_address(name, buffer.address), f"bind {name!r} in")
        return buffer

    def _check(self, succeeded: bool | None, action: str) -> None:
        if not succeeded:
            raise UnavailableError(
                f"TensorRT could not {action} {self._path} ({self._logger.take_errors()}). "
                "Check the GPU's driver and free memory with nvidia-smi."
            )


def _not_plain(path: Path, name: str) -> InputError:
    return InputError(
        f"The tensor {name!r} of {path} is not a plain array of a known size. "
        "Write the engine with urma export."
    )


def _rebuild(path: Path) -> str:
    source = command_line(path.with_suffix(".onnx"))
    return f"Run urma export {source} on this machine to build the engine again, or use that .onnx file."


def _library(path: Path, record: EngineRecord | None, gpu: Gpu) -> Any:
    if record and record.builder == RTX:  # before the advice to install it
        _check_supported(path, RTX, gpu)
    try:
        trt = import_tensorrt(record.builder if record else None)
    except UnavailableError as error:
        if record is None:
            raise
        raise UnavailableError(
            f"Only {record.builder}, which built {path}, can run it. {error}. "
            f"Or keep the TensorRT that you have: {_rebuild(path)}"
        ) from None
    _check_supported(path, trt.__name__, gpu, trt.__version__)
    return trt


def _check_supported(path: Path, builder: str, gpu: Gpu, version: str | None = None) -> None:
    if reason := unsupported(builder, gpu, version):
        then = f" Then: {_rebuild(path)}" if supports("tensorrt", gpu) else ""
        raise UnavailableError(f"{path} cannot run here. {reason}.{then}")


def _misfit(path: Path, record: EngineRecord | None, trt: Any, gpu: Gpu, reason: str) -> UrmaError:
    """Why an engine did not load. TensorRT is asked first, since some engines suit many versions and GPUs."""
    refusal = f"{trt.__name__} {trt.__version__} cannot load {path} on {gpu} ({reason})."
    if record is None:
        return InputError(
            f"{refusal} It is damaged or was built for another machine, and there is no "
            f"{record_path(path).name} beside it to say which. {_rebuild(path)}"
        )
    differences = []
    if record.version != trt.__version__:
        differences.append(f"with {record.builder} {record.version}")
    if record.gpu and record.gpu != gpu:
        differences.append(f"for {record.gpu}")
    if record.builder != RTX and record.platform not in (None, PLATFORM):  # RTX engines are portable
        differences.append(f"on {record.platform}, where this machine is {PLATFORM}")
    built = f" It was built {listing(differences)}." if differences else ""
    return UnavailableError(f"{refusal}{built} {_rebuild(path)}")
