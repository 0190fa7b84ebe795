"""ONNX Runtime's CUDA provider on the stand-in GPU: the real library, run on the CPU at the bound addresses.

Its graphs behave as in cuda_execution_provider.cc and cuda_graph.cc. There is one for each thread and
gpu_graph_id, it replays on the addresses that it was captured with, and it is captured in the global mode.
"""

import math
import threading
import time

import numpy as np

from support.fake_gpu import Misuse
from urma.runtime.backends.onnxruntime_runner import CPU, CUDA, import_onnxruntime

KNOWN = {"device_id", "use_tf32", "user_compute_stream", "enable_cuda_graph", "prefer_nhwc"}


class Binding:
    def __init__(self, gpu, real):
        self.real, self.memory, self._gpu = real, {}, gpu

    def bind_input(self, name, device_type, device_id, *array):
        self.real.bind_input(name, "cpu", 0, *self._checked(name, device_type, *array))

    def bind_output(self, name, device_type, device_id, *array):
        self.real.bind_output(name, "cpu", 0, *(self._checked(name, device_type, *array) if array else ()))

    def _checked(self, name, device_type, element_type, shape, address):
        assert device_type == "cuda"
        nbytes = math.prod(shape) * np.dtype(element_type).itemsize
        self.memory[name] = self._gpu.on_device(address, nbytes).view(element_type).reshape(shape)
        return element_type, shape, address

    def __getattr__(self, name):
        return getattr(self.real, name)


class Session:
    def __init__(self, gpu, real, settings):
        if settings.keys() - KNOWN:
            raise Misuse(f"the CUDA provider has no {settings.keys() - KNOWN}")
        self._gpu, self._real, self._graphs = gpu, real, {}
        self._stream = settings.get("user_compute_stream")
        self._features = [name for name in ("enable_cuda_graph", "prefer_nhwc") if settings.get(name)]
        gpu.objects.append("InferenceSession")
        self._device = settings.get("device_id", 0)
        gpu.used_devices.add(self._device)

    def __del__(self):
        if self._stream and self._stream not in self._gpu.streams:
            self._gpu.faults.append("a session outlived its stream")
        self._gpu.objects.remove("InferenceSession")

    def get_providers(self):
        return [CUDA, CPU] if not self._stream or self._gpu.succeeds("provider") else [CPU]

    def io_binding(self):
        return Binding(self._gpu, self._real.io_binding())

    def run_with_iobinding(self, binding, options=None):
        gpu, real, features = self._gpu, self._real, self._features
        if not self._stream:
            return real.run_with_iobinding(binding.real)
        _need(gpu, "run_with_iobinding")
        graph_id = options.get_run_config_entry("gpu_graph_id")
        replayed = "enable_cuda_graph" in features and graph_id != "-1"
        if replayed:
            key = threading.get_ident(), graph_id
            binding = self._graphs[key] = self._graphs.get(key) or self._capture(binding)
        if replayed and not gpu.succeeds("replay"):
            return None

        def compute():
            real.run_with_iobinding(binding.real)
            for event in ("network", *features):
                gpu.after(event, binding.memory)

        gpu.contexts.append(self._device)  # the provider sets its device in the thread that runs it
        gpu.queue(self._stream, compute)
        gpu.contexts.pop()
        return None

    def _capture(self, binding):
        _need(self._gpu, "capture")
        self._gpu.global_capture = threading.get_ident()
        time.sleep(0.001)  # for other threads to walk into
        self._gpu.global_capture = None
        return binding

    def __getattr__(self, name):
        return getattr(self._real, name)


def _need(gpu, call):
    if not gpu.succeeds(call):
        raise RuntimeError(f"{call} failed")


def install_onnxruntime_cuda(monkeypatch, gpu):
    ort = import_onnxruntime()
    real_session, real_value = ort.InferenceSession, ort.OrtValue.ortvalue_from_shape_and_type

    def session(model, options, providers, **keywords):
        if providers[0] == CPU:
            return real_session(model, options, providers=providers, **keywords)
        settings = providers[0][1]
        for name in settings:
            _need(gpu, name)
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "0")
        options.intra_op_num_threads = 1
        return Session(gpu, real_session(model, options, providers=[CPU], **keywords), settings)

    monkeypatch.setattr(ort, "InferenceSession", session)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    on_cpu = staticmethod(lambda shape, dtype, *place: real_value(shape, dtype))
    monkeypatch.setattr(ort.OrtValue, "ortvalue_from_shape_and_type", on_cpu)
