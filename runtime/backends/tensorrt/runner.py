"""TensorRT, with pinned buffers and one stream that are allocated once, and a CUDA graph."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.errors import InputError, UnavailableError, UrmaError, listing
from urma.runtime.backends.runner import Tensor, check_images, checked_info, gpu_index
from urma.runtime.backends.tensorrt.cuda import Buffer, Gpu
from urma.runtime.backends.tensorrt.drivers import open_driver
from urma.runtime.backends.tensorrt.engine_record import PLATFORM, EngineRecord, read_record, record_path
from urma.runtime.backends.tensorrt.library import RTX, describe_tensor, import_tensorrt, load_plugins, logger
from urma.runtime.info import INPUT
from urma.system.progress import log
from urma.system.text import command_line


class TensorRtRunner:
    def __init__(self, path: Path, device: str, threads: int | None = None) -> None:
        self._path = path
        record = read_record(path) if record_path(path).exists() else None
        # The GPU comes first, because TensorRT can crash the process where there is no driver.
        self._driver = open_driver(gpu_index(device))
        self._trt = _library(path, record)
        self._logger = logger(self._trt)
        self._runtime: Any = None
        self._engine: Any = None
        self._config: Any = None
        self._context: Any = None
        self._stream: int | None = None
        self._inputs: dict[str, Buffer] = {}
        self._outputs: dict[str, Buffer] = {}
        self._shape: tuple[int, ...] | None = None  # the input's, as the context has it
        self._has_run = False  # at that shape
        self._has_graph = False
        # tensorrt_rtx swaps in faster kernels as it runs, so it captures its own graphs.
        self._may_capture = self._trt.__name__ != RTX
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

    def run(self, images: NDArray[np.uint8], names: Sequence[str] | None = None) -> dict[str, NDArray[Any]]:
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
                self._execute()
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
                self._driver.drop_graph()
            finally:
                # TensorRT frees each object with its last reference, and each must go before its maker.
                self._context = None
                self._config = None
                self._engine = None
                self._runtime = None
                self._driver.release()

    def _execute(self) -> None:
        """A shape's first frame runs plainly, since TensorRT then does work that cannot be captured."""
        if self._may_capture and self._has_run and not self._has_graph:
            self._may_capture = self._has_graph = self._driver.capture(self._enqueue)
            self._logger.take_errors()
        if self._has_graph:
            self._driver.replay()
        else:
            self._check(self._enqueue(), "run")
        self._has_run = True

    def _enqueue(self) -> bool:
        return self._context.execute_async_v3(self._stream)

    def _reshape(self, shape: tuple[int, ...]) -> None:
        """A graph holds the context's state as it was captured, so it goes when the shape changes."""
        self._shape, self._has_run, self._has_graph = None, False, False
        self._driver.drop_graph()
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
        if self._trt.__name__ == RTX:
            self._config = self._engine.create_runtime_config()
            self._check(self._config is not None, "create a runtime configuration for")
            self._config.cuda_graph_strategy = self._trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
            self._context = self._engine.create_execution_context(self._config)
        else:
            self._context = self._engine.create_execution_context()
        self._check(self._context is not None, "create an execution context for")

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


def _library(path: Path, record: EngineRecord | None) -> Any:
    try:
        return import_tensorrt(record.builder if record else None)
    except UnavailableError as error:
        if record is None:
            raise
        raise UnavailableError(
            f"Only {record.builder}, which built {path}, can run it. {error}. "
            f"Or keep the TensorRT that you have: {_rebuild(path)}"
        ) from None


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
