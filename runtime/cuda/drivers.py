"""The choice of a CUDA driver, by which package is installed."""

import importlib.util

from urma.errors import UnavailableError, install_hint
from urma.runtime.cuda.cuda_bindings_driver import CudaBindingsDriver
from urma.runtime.cuda.driver import Driver
from urma.runtime.cuda.pycuda_driver import PycudaDriver


def open_driver(index: int) -> Driver:
    """A driver for this GPU. It holds nothing on the GPU until `current()` is entered."""
    if importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings"):
        return CudaBindingsDriver(index)
    if importlib.util.find_spec("pycuda"):
        return PycudaDriver(index)
    raise UnavailableError(f"Running an engine needs cuda-bindings or pycuda. {install_hint('gpu')}")
