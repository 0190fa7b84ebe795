"""The two TensorRT packages, which have one API but cannot load each other's engines."""

import importlib
import importlib.util
from collections import deque
from collections.abc import Iterable
from functools import cache
from types import ModuleType
from typing import Any

from urma.errors import UnavailableError, first_line, install_hint
from urma.runtime.backends.runner import Tensor
from urma.runtime.backends.tensorrt.support import RTX as RTX
from urma.runtime.cuda.driver import Gpu
from urma.runtime.cuda.drivers import open_driver
from urma.system.progress import log

LIBRARIES = {"tensorrt": "gpu", RTX: "rtx"}  # each module and its extra, in order of preference


def installed() -> list[str]:
    """The TensorRT modules on this machine, the preferred one first. Nothing is imported."""
    return [name for name in LIBRARIES if importlib.util.find_spec(name)]


def import_tensorrt(name: str | None = None) -> ModuleType:
    """The module of this name, or else the preferred one that is installed."""
    name = name or next(iter(installed()), "tensorrt")
    hint = install_hint(LIBRARIES[name])
    if name not in installed():
        raise UnavailableError(f"{name} is not installed. {hint}")
    try:
        trt = importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise UnavailableError(
            f"{name} is installed but does not load ({first_line(error)}). {hint}"
        ) from None
    if name != RTX and int(trt.__version__.partition(".")[0]) < 10:
        raise UnavailableError(
            f"tensorrt is {trt.__version__}, and urma needs 10 or later. On a Jetson, upgrade JetPack. "
            f"Elsewhere: {hint}"
        )
    return trt


def find_gpu(index: int = 0) -> Gpu | None:
    """This GPU's name and compute capability, or None with no GPU, no driver or no CUDA package."""
    try:
        return open_driver(index).gpu
    except UnavailableError:
        return None


def describe_tensor(name: str, dtype: Any, shape: Iterable[int]) -> Tensor:
    return Tensor(name, dtype.name.lower(), tuple(side if side >= 0 else None for side in shape))


@cache
def load_plugins(trt: ModuleType) -> None:
    """The parser makes plugins of some operators. An engine with one loads only if they are registered."""
    if register := getattr(trt, "init_libnvinfer_plugins", None):
        register(logger(trt), "")


@cache
def logger(trt: ModuleType) -> Any:
    """The process's one logger, since TensorRT keeps the first that it is given.

    Most TensorRT calls fail by returning None or False, and give the cause only here. `.errors` holds the
    latest causes, and `.take_errors()` hands them over as one line.
    """

    class Logger(trt.ILogger):  # type: ignore[misc, name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: deque[str] = deque(maxlen=3)

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors.append(" ".join(message.split())[:300].rstrip("."))
            log.debug(f"TensorRT: {message}")

        def take_errors(self) -> str:
            errors = "; ".join(list(self.errors))
            self.errors.clear()
            return errors or "it gave no reason"

    return Logger()
