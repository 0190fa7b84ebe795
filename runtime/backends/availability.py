"""Which back ends work on this machine, and what to do about the rest. No model is needed to ask."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from urma.errors import UnavailableError, install_command
from urma.runtime.backends.onnxruntime_runner import check_cuda, import_onnxruntime
from urma.runtime.backends.openvino_runner import import_openvino
from urma.runtime.backends.tensorrt.library import LIBRARIES, find_gpu, import_tensorrt
from urma.runtime.backends.tensorrt.support import extra_for, unsupported
from urma.runtime.cuda.driver import Gpu
from urma.runtime.cuda.drivers import open_driver


@dataclass(frozen=True)
class Availability:
    backend: str
    device: str
    module: str  # tensorrt and tensorrt_rtx are one back end
    extra: str
    version: str | None  # None where the module does not load
    problem: str | None  # why it is unusable, with the way out
    supported: bool = True  # False where no install of this module would work on this GPU

    @property
    def install(self) -> str:
        """The command, to be run in urma's folder."""
        return install_command(self.extra)


def availability() -> list[Availability]:
    """Every back end and device. Each package is imported, and the driver is asked for a GPU."""
    return [
        *(_tensorrt(builder, find_gpu()) for builder in LIBRARIES),
        _probe("onnxruntime", "cuda", "onnxruntime", "gpu", partial(import_onnxruntime, "gpu"), check_cuda),
        _probe("onnxruntime", "cpu", "onnxruntime", "cpu", import_onnxruntime),
        _probe("openvino", "cpu", "openvino", "openvino", import_openvino),
    ]


def _tensorrt(builder: str, gpu: Gpu | None) -> Availability:
    """A builder that does not support this GPU says so, installed or not, and names the extra that does."""
    load, check = partial(import_tensorrt, builder), partial(open_driver, 0)
    found = _probe("tensorrt", "cuda", builder, LIBRARIES[builder], load, check)
    if gpu and (reason := unsupported(builder, gpu, found.version)):
        return replace(found, extra=extra_for(gpu), problem=reason, supported=False)
    return found


def _probe(
    backend: str,
    device: str,
    module: str,
    extra: str,
    load: Callable[[], object],
    check: Callable[[], object] | None = None,
) -> Availability:
    version = problem = None
    try:
        version = str(getattr(load(), "__version__", "unknown")).partition("-")[0]
        if check:
            check()
    except UnavailableError as error:
        problem = str(error)
    return Availability(backend, device, module, extra, version, problem)
