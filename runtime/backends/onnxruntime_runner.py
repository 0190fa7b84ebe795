"""ONNX Runtime's plain path, on the CPU or on CUDA. Both go through IOBinding, so the CPU tests both."""

import io
from collections.abc import Collection, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urma.errors import InputError, UnavailableError, UrmaError, first_line, install_hint, require
from urma.runtime.backends.onnxruntime_network import OnnxRuntimeNetwork
from urma.runtime.backends.runner import Tensor, check_images, checked_info, gpu_index
from urma.runtime.cuda.network import Variant
from urma.runtime.info import FORMAT_KEY, INPUT, ModelInfo
from urma.system.progress import log

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
PROBE = bytes.fromhex(  # an ONNX file that holds one Relu
    "08093a330a0c0a0178120179220452656c751201675a0f0a0178120a0a08080112040a"
    "020801620f0a0179120a0a08080112040a02080142040a001011"
)
GRAPHS, NHWC = "CUDA graphs", "NHWC"
OPTIONS = {GRAPHS: "enable_cuda_graph", NHWC: "prefer_nhwc"}  # the CUDA provider's
FATAL = 4  # ONNX Runtime's log level at which it does not also print the errors that it raises


class OnnxRuntimeRunner:
    def __init__(self, path: Path, device: str, threads: int | None = None) -> None:
        self._path = path
        self._place = device.partition(":")[0], gpu_index(device)
        ort = import_onnxruntime("cpu" if device == "cpu" else "gpu")
        if device == "cpu":
            session = _cpu_session(ort, path, threads)
        else:
            session = _cuda_session(ort, path, threads, gpu_index(device))
        metadata = session.get_modelmeta().custom_metadata_map
        self.info = checked_info(
            path,
            [_tensor(node) for node in session.get_inputs()],
            [_tensor(node) for node in session.get_outputs()],
            ModelInfo.from_metadata(metadata, path) if FORMAT_KEY in metadata else None,
        )
        self._outputs = [node.name for node in session.get_outputs()]
        self._ort, self._session, self._binding = ort, session, session.io_binding()
        self._image: Any = None

    def run(self, images: NDArray[Any], names: Sequence[str] | None = None) -> dict[str, NDArray[Any]]:
        if self._session is None:
            raise UrmaError(f"The runner of {self._path} is closed. Open it again.")
        check_images(images, self.info)
        names = names or self._outputs
        try:
            if self._image is None or tuple(self._image.shape()) != images.shape:
                image = self._ort.OrtValue.ortvalue_from_shape_and_type(
                    images.shape, images.dtype.type, *self._place
                )
                self._binding.bind_ortvalue_input(INPUT, image)
                self._image = image
            self._image.update_inplace(np.ascontiguousarray(images))
            self._binding.synchronize_inputs()
            # Bound anew each time, because on the CPU the last frame's arrays may share the old memory.
            self._binding.clear_binding_outputs()
            for name in names:
                self._binding.bind_output(name, *self._place)
            self._session.run_with_iobinding(self._binding)
            self._binding.synchronize_outputs()
            return dict(zip(names, self._binding.copy_outputs_to_cpu(), strict=True))
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise UrmaError(
                f"ONNX Runtime failed to run {self._path} ({first_line(error)}). "
                "Check the device's free memory, or export the model again."
            ) from None

    def variants(self) -> list[Variant]:
        ways = [(GRAPHS, NHWC), (GRAPHS,), (NHWC,), ()] if self._place[0] == "cuda" else []
        return [Variant(features, partial(self._network, features)) for features in ways]

    def _network(
        self, features: Sequence[str], driver: object, stream: int, shapes: Collection[tuple[int, ...]]
    ) -> OnnxRuntimeNetwork:
        index = self._place[1]
        provider = _provider(index, user_compute_stream=stream, **{OPTIONS[name]: 1 for name in features})

        def start() -> Any:
            session = _session(self._ort, self._path, 1, provider)
            if session.get_providers()[0] != CUDA:
                raise UnavailableError("ONNX Runtime's CUDA provider did not load.")
            return session

        return OnnxRuntimeNetwork(self._ort, start, index, shapes if GRAPHS in features else ())

    def close(self) -> None:
        self._binding = self._image = self._session = None


def import_onnxruntime(extra: str = "cpu") -> Any:
    """The module, with its telemetry off. Importing urma has set ORT_DISABLE_TELEMETRY already."""
    require(extra, "Running an ONNX file", "onnxruntime")
    try:
        import onnxruntime
    except ImportError as error:
        raise UnavailableError(
            f"onnxruntime is installed but does not load ({first_line(error)}). {install_hint(extra)}"
        ) from None
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def has_cuda() -> bool:
    """Whether the installed ONNX Runtime is a GPU build. It may still find no GPU."""
    return CUDA in import_onnxruntime().get_available_providers()


def check_cuda() -> None:
    """Raise UnavailableError unless a session really starts on the first GPU."""
    _cuda_session(import_onnxruntime("gpu"), PROBE, 1, 0)


def _session(
    ort: Any,
    path: Path | bytes,
    threads: int | None,
    provider: object,
    strict: bool = False,
    sides: Mapping[str, int] | None = None,
) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = FATAL
    options.intra_op_num_threads = threads or 0
    if strict:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    for symbol, length in (sides or {}).items():
        options.add_free_dimension_override_by_name(symbol, length)
    model = path if isinstance(path, bytes) else str(path)
    session = ort.InferenceSession(model, options, providers=[provider], enable_fallback=False)
    session.disable_fallback()  # older releases pass over the argument
    return session


def _cpu_session(ort: Any, path: Path | bytes, threads: int | None) -> Any:
    try:
        return _session(ort, path, threads, CPU)
    except Exception as error:
        raise InputError(
            f"ONNX Runtime {ort.__version__} cannot load {path!s} ({first_line(error)}). If the file is "
            "damaged, copy or export it again. If it comes from a newer tool, upgrade ONNX Runtime."
        ) from None


def _provider(index: int, **options: int) -> tuple[str, dict[str, int]]:
    """TF32 would round what is called fp32.

    A device_id makes ONNX Runtime look for a plugin of that device and warn that there is none, so the
    first GPU, which is the default, is not named.
    """
    return CUDA, {**({"device_id": index} if index else {}), "use_tf32": 0, **options}


def _cuda_session(ort: Any, path: Path | bytes, threads: int | None, index: int) -> Any:
    """A session on CUDA. Left alone, ONNX Runtime would move a layer, or all of them, to the CPU."""
    if not has_cuda():
        raise UnavailableError(
            f"This build of ONNX Runtime has no CUDA. To use a GPU, uninstall it first. {install_hint('gpu')}"
        )
    with redirect_stdout(io.StringIO()) as said:  # it prints, and standard output may be the user's JSON
        ort.preload_dlls()  # finds the CUDA and cuDNN that pip installed
    log.debug(f"ONNX Runtime: {said.getvalue()}")
    provider = _provider(index)
    cause = "its CUDA provider did not load"
    for strict in (True, False):
        try:
            session = _session(ort, path, threads, provider, strict)
        except Exception as error:
            if not strict:
                _cpu_session(ort, path, threads)  # raises if the fault is the file's
                cause = first_line(error)
            continue
        if session.get_providers()[0] == CUDA:
            if not (strict or _only_shapes_on_cpu(ort, path, provider, session)):
                log.warning(f"ONNX Runtime runs some layers of {path!s} on the CPU, and the rest on CUDA.")
            return session
    raise UnavailableError(
        f"ONNX Runtime cannot use cuda:{index} ({cause}). Check that nvidia-smi lists the GPU, and that the "
        f"CUDA and cuDNN that ONNX Runtime {ort.__version__} needs are installed, or choose the device cpu."
    )


def _only_shapes_on_cpu(ort: Any, path: Path | bytes, provider: object, session: Any) -> bool:
    """ONNX Runtime works out a dynamic graph's shapes on the CPU by design. At one size they fold away."""
    metadata = session.get_modelmeta().custom_metadata_map
    info = ModelInfo.from_metadata(metadata, Path(str(path))) if FORMAT_KEY in metadata else None
    if not (info and (info.dynamic or info.dynamic_batch)):
        return False
    sides = zip(session.get_inputs()[0].shape, info.input_shape(), strict=False)
    try:
        _session(ort, path, 1, provider, True, {side: n for side, n in sides if isinstance(side, str)})
    except Exception:
        return False
    return True


def _tensor(node: Any) -> Tensor:
    dtype = node.type.removeprefix("tensor(").removesuffix(")")
    return Tensor(node.name, dtype, tuple(side if isinstance(side, int) else None for side in node.shape))
