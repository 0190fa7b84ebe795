"""The stand-in GPU behind the APIs of cuda-bindings and of pycuda."""

import ctypes
import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from support import fake_gpu_kernel
from support.fake_gpu import Misuse, install_module
from urma.runtime.backends.onnxruntime_runner import CPU, import_onnxruntime

ENUMS = "CUresult", "CUdevice_attribute", "CUstream_flags", "CUstreamCaptureMode"


def _hide_the_real_gpu(monkeypatch):
    """A real CUDA provider would crash on the stand-in's streams and addresses."""
    monkeypatch.setattr(import_onnxruntime(), "get_available_providers", lambda: [CPU])


def install_cuda_bindings(monkeypatch, gpu):
    """The enums and handle types are the real package's. `.log` keeps each call with its arguments."""
    real = pytest.importorskip("cuda.bindings.driver", reason="cuda-bindings is not installed")
    attributes = real.CUdevice_attribute
    places = {
        attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: 0,
        attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: 1,
    }

    def get_function(module, name):
        fake_gpu_kernel.check_entry(gpu.modules[int(module)], name.decode())
        return real.CUfunction(int(module))

    def launch(kernel, blocks, rows, planes, threads, height, depth, shared, stream, parameters, extra):
        assert int(kernel) in gpu.modules and (rows, planes, height, depth, shared, extra) == (
            1,
            1,
            1,
            1,
            0,
            0,
        )
        job = (ctypes.c_int64 * fake_gpu_kernel.FIELDS).from_address(
            ctypes.c_void_p.from_address(parameters).value
        )
        fake_gpu_kernel.launch(gpu, blocks, threads, list(job), int(stream))

    queries = {
        "cuModuleLoadData": lambda ptx: real.CUmodule(gpu.load_module(ptx)),
        "cuModuleGetFunction": get_function,
        "cuDeviceGetCount": lambda: gpu.count,
        "cuDeviceGet": lambda index: real.CUdevice(index),
        "cuDeviceGetName": lambda length, device: (gpu.facts.name.encode() + b"\0").ljust(length, b"\xff"),
        "cuDeviceGetAttribute": lambda which, device: int(gpu.facts.capability.split(".")[places[which]]),
        "cuDevicePrimaryCtxRetain": lambda device: real.CUcontext(int(device) + 1),
        "cuCtxPopCurrent": lambda: real.CUcontext(gpu.contexts.pop() + 1),
        "cuStreamCreate": lambda flags: real.CUstream(gpu.create_stream()),
        "cuMemAlloc": lambda size: real.CUdeviceptr(gpu.allocate(size)),
        "cuMemHostAlloc": lambda size, flags: gpu.pin(size),
        "cuStreamEndCapture": lambda stream: (graph := gpu.end_capture(int(stream))) and real.CUgraph(graph),
        "cuGraphInstantiate": lambda graph, flags: real.CUgraphExec(gpu.instantiate(int(graph))),
    }
    actions = {
        "cuLaunchKernel": launch,
        "cuModuleUnload": lambda module: gpu.modules.pop(int(module)),
        "cuMemcpyDtoDAsync": lambda to, at, size, stream: gpu.copy(to, at, size, int(stream)),
        "cuInit": lambda flags: None,
        "cuCtxPushCurrent": lambda context: gpu.contexts.append(int(context) - 1),
        "cuStreamDestroy": lambda stream: gpu.destroy_stream(int(stream)),
        "cuStreamSynchronize": lambda stream: gpu.synchronize(int(stream)),
        "cuStreamBeginCapture": lambda stream, mode: gpu.begin_capture(int(stream)),
        "cuGraphLaunch": lambda graph, stream: gpu.launch(int(graph), int(stream)),
        "cuGraphDestroy": lambda graph: gpu.destroy_graph(int(graph), "recording"),
        "cuGraphExecDestroy": lambda graph: gpu.destroy_graph(int(graph), "executable"),
        "cuMemFree": lambda address: gpu.free(gpu.device_memory, int(address)),
        "cuMemFreeHost": lambda address: gpu.free(gpu.pinned_memory, address),
        "cuMemcpyHtoDAsync": lambda to, host, size, stream: gpu.upload(int(to), host, size, int(stream)),
        "cuMemcpyDtoHAsync": lambda host, at, size, stream: gpu.download(host, int(at), size, int(stream)),
    }
    log = []
    _hide_the_real_gpu(monkeypatch)

    def with_status(name, function):
        def call(*arguments):
            log.append((name, arguments))
            succeeds = gpu.succeeds(name)
            result = function(*arguments) if succeeds else None
            succeeds &= name not in queries or result is not None
            status = real.CUresult.CUDA_SUCCESS if succeeds else real.CUresult.CUDA_ERROR_UNKNOWN
            return (status, result) if name in queries else (status,)

        return call

    return install_module(
        monkeypatch,
        "cuda.bindings.driver",
        **{name: with_status(name, function) for name, function in (queries | actions).items()},
        **{name: getattr(real, name) for name in ENUMS},
        real=real,
        log=log,
    )


def install_pycuda(monkeypatch, gpu):
    """Follows pycuda's src/wrapper/wrap_cudadrv.cpp. A failure is named by the driver call beneath it."""

    class Error(Exception):
        pass

    def guard(name):
        if not gpu.succeeds(name):
            raise Error(f"{name} failed: unknown error")

    class Context:
        def __init__(self, index):
            self._index = index

        def push(self):
            guard("cuCtxPushCurrent")
            gpu.contexts.append(self._index)

        @staticmethod
        def pop():
            gpu.contexts.pop()

    class Device:
        def __init__(self, index):
            guard("cuDeviceGet")
            self._index = index

        @staticmethod
        def count():
            guard("cuDeviceGetCount")
            return gpu.count

        def name(self):
            guard("cuDeviceGetName")
            return gpu.facts.name

        def compute_capability(self):
            guard("cuDeviceGetAttribute")
            return tuple(map(int, gpu.facts.capability.split(".")))

        def retain_primary_context(self):
            guard("cuDevicePrimaryCtxRetain")
            return Context(self._index)

    class Stream:
        handle = None

        def __init__(self, flags=0):
            guard("cuStreamCreate")
            self.handle = gpu.create_stream()

        def synchronize(self):
            guard("cuStreamSynchronize")
            gpu.synchronize(self.handle)

        def __del__(self):
            if self.handle is not None:
                gpu.contexts.append(0)  # pycuda makes the stream's context current to destroy it
                gpu.destroy_stream(self.handle)
                gpu.contexts.pop()

    class DeviceAllocation:
        def __init__(self, size):
            guard("cuMemAlloc")
            self._address = gpu.allocate(size)

        def __int__(self):
            return self._address

        def free(self):
            gpu.free(gpu.device_memory, self._address)

    class Module:
        _handle = None

        def __init__(self, ptx):
            guard("cuModuleLoadData")
            self._handle = gpu.load_module(ptx)

        def get_function(self, name):
            guard("cuModuleGetFunction")
            fake_gpu_kernel.check_entry(gpu.modules[self._handle], name)
            return self._launch

        def _launch(self, *arguments, block, grid, stream):
            guard("cuLaunchKernel")
            assert all(isinstance(one, np.int64) for one in arguments) and (block[1:], grid[1]) == ((1, 1), 1)
            fake_gpu_kernel.launch(gpu, grid[0], block[0], arguments, stream.handle)

        def __del__(self):
            gpu.modules.pop(self._handle, None)

    def memcpy_dtod_async(dest, src, size, stream=None):
        guard("cuMemcpyDtoDAsync")
        gpu.copy(dest, src, size, stream.handle if stream else 0)

    def pagelocked_empty(shape, dtype):
        guard("cuMemHostAlloc")
        address = gpu.pin(math.prod(shape) * np.dtype(dtype).itemsize)
        interface = {"shape": shape, "typestr": np.dtype(dtype).str, "data": (address, False), "version": 3}
        base = SimpleNamespace(
            __array_interface__=interface, free=lambda: gpu.free(gpu.pinned_memory, address)
        )
        return np.asarray(base)

    def span(array):
        if not array.flags.c_contiguous:
            raise Misuse("the array is not contiguous")
        return array.ctypes.data, array.nbytes

    def memcpy_htod_async(dest, src, stream=None):
        guard("cuMemcpyHtoDAsync")
        gpu.upload(int(dest), *span(src), stream.handle if stream else 0)

    def memcpy_dtoh_async(dest, src, stream=None):
        guard("cuMemcpyDtoHAsync")
        host, size = span(dest)
        gpu.download(host, int(src), size, stream.handle if stream else 0)

    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    install_module(monkeypatch, "pycuda")
    _hide_the_real_gpu(monkeypatch)
    return install_module(
        monkeypatch,
        "pycuda.driver",
        Error=Error,
        Context=Context,
        Device=Device,
        Stream=Stream,
        init=lambda flags=0: guard("cuInit"),
        module_from_buffer=Module,
        memcpy_dtod_async=memcpy_dtod_async,
        mem_alloc=DeviceAllocation,
        pagelocked_empty=pagelocked_empty,
        memcpy_htod_async=memcpy_htod_async,
        memcpy_dtoh_async=memcpy_dtoh_async,
    )


DRIVERS = {"cuda-bindings": install_cuda_bindings, "pycuda": install_pycuda}
