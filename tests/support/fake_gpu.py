"""A stand-in for a GPU and its driver. The other fake_gpu_*.py files give it the real APIs.

Memory is real and starts as garbage. Queued work does nothing until its stream is synchronised, and captured
work nothing until its graph is launched. So code that copies too little, queues in the wrong order or does
not wait gets wrong labels. What would be undefined behaviour on a GPU raises Misuse.
"""

import itertools
import sys
import threading
from importlib.machinery import ModuleSpec
from types import ModuleType

import numpy as np

from urma.runtime.cuda.driver import Gpu

GARBAGE = 0xCD


class Misuse(BaseException):
    """Not an Exception, so that no handler under test can turn it into a tidy error."""


class FakeGpu:
    def __init__(self):
        self.facts = Gpu("Stand-in GPU", "8.6")
        self.count = 1
        self.device_memory, self.pinned_memory, self.streams = {}, {}, {}
        self.foreign_memory, self.modules = {}, {}
        self.spoilers = {}  # an event, and what is done to the memory that it wrote
        self.global_capture = None  # the thread that captures in the mode that allows no other
        self.graphs = {}  # recordings and their executable forms, each a list of work
        self.capturing = {}  # a stream, and the work recorded on it or None once that has gone wrong
        self.objects = []  # the kinds of TensorRT object that are alive
        self.calls = []
        self.failing = {}  # a call's name, and how many more times it succeeds before it fails once
        self.faults = []  # misuse in a destructor, which cannot raise
        self.used_devices = set()
        self._freed = []
        self._queuers = {}  # a stream, and the contexts of the thread that last queued on it
        self._handles = itertools.count(0x7000_0000_0000, 2**32)
        self._thread = threading.local()

    def succeeds(self, name):
        self.calls.append(name)
        if name in self.failing:
            self.failing[name] -= 1
            if self.failing[name] < 0:
                del self.failing[name]
                return False
        return True

    @property
    def contexts(self):
        """This thread's stack of current contexts."""
        return self._thread.__dict__.setdefault("contexts", [])

    def need_context(self):
        if not self.contexts:
            raise Misuse("no context is current in this thread")
        if self.global_capture not in (None, threading.get_ident()):
            raise Misuse("another thread is capturing in the global mode")
        self.used_devices.add(self.contexts[-1])

    def after(self, event, memory):
        if spoil := self.spoilers.get(event):
            spoil(memory)

    def held(self):
        pools = self.device_memory, self.pinned_memory, self.streams, self.graphs, self.objects, self.contexts
        return [item for pool in (*pools, self.modules) for item in pool]

    def create_stream(self):
        self.need_context()
        self.streams[handle := next(self._handles)] = []
        return handle

    def destroy_stream(self, handle):
        self.synchronize(handle)
        del self.streams[handle]

    def allocate(self, size):
        self.need_context()
        memory = np.full(size, GARBAGE, np.uint8)
        self.device_memory[memory.ctypes.data] = memory
        return memory.ctypes.data

    def load_module(self, ptx):
        self.need_context()
        self.modules[handle := next(self._handles)] = ptx
        return handle

    def pin(self, size):
        self.need_context()
        memory = np.full(size, GARBAGE, np.uint8)
        self.pinned_memory[memory.ctypes.data] = memory
        return memory.ctypes.data

    def free(self, pool, address):
        self.need_context()
        queuers = [self._queuers[stream] for stream, queued in list(self.streams.items()) if queued]
        if any(one is self.contexts or not one for one in queuers):  # another thread may be amid its own
            raise Misuse("memory was freed while work was queued")
        pool[address][:] = GARBAGE
        self._freed.append(pool.pop(address))  # a stale view then reads garbage, and does not crash the tests

    def on_device(self, address, size):
        return self._span(self.device_memory | self.foreign_memory, address, size)

    def copy(self, to, address, size, stream):
        target, source = self.on_device(to, size), self.on_device(address, size)
        self.queue(stream, lambda: np.copyto(target, source))

    def upload(self, address, host, size, stream):
        target, source = self.on_device(address, size), self._span(self.pinned_memory, host, size)
        self.queue(stream, lambda: np.copyto(target, source))

    def download(self, host, address, size, stream):
        target, source = self._span(self.pinned_memory, host, size), self.on_device(address, size)
        self.queue(stream, lambda: np.copyto(target, source))

    def queue(self, stream, work):
        queued = self._stream(stream)
        self._queuers[stream] = self.contexts
        if stream not in self.capturing:
            queued.append(work)
        elif self.capturing[stream] is not None:
            self.capturing[stream].append(work)

    def begin_capture(self, stream):
        self._stream(stream)
        if stream in self.capturing:
            raise Misuse("the stream is capturing already")
        self.capturing[stream] = []

    def end_capture(self, stream):
        """The recording's handle, or None where the capture was spoilt."""
        if stream not in self.capturing:
            raise Misuse("the stream is not capturing")
        work = self.capturing.pop(stream)
        return None if work is None else self._add_graph("recording", work)

    def instantiate(self, recording):
        return self._add_graph("executable", self._graph(recording, "recording"))

    def launch(self, graph, stream):
        for work in self._graph(graph, "executable") * self.succeeds("replay"):
            self.queue(stream, work)

    def destroy_graph(self, handle, kind):
        self._graph(handle, kind)
        del self.graphs[handle]

    def _add_graph(self, kind, work):
        self.graphs[handle := next(self._handles)] = kind, work
        return handle

    def _graph(self, handle, kind):
        self.need_context()
        if self.graphs.get(handle, [None])[0] != kind:
            raise Misuse(f"{handle} is not a live {kind} graph")
        return self.graphs[handle][1]

    def synchronize(self, stream):
        queued = self._stream(stream)
        if stream in self.capturing:
            raise Misuse("a stream was synchronised while it was capturing")
        while queued:
            queued.pop(0)()

    def _stream(self, handle):
        self.need_context()
        if handle not in self.streams:
            raise Misuse(f"{handle} is not a stream that was created")
        return self.streams[handle]

    def _span(self, pool, address, size):
        kind = "pinned" if pool is self.pinned_memory else "device"
        for start, memory in list(pool.items()):
            if start <= address < start + memory.size:
                if address + size > start + memory.size:
                    raise Misuse(f"{size} bytes overrun {memory.size} of {kind} memory")
                return memory[address - start :][:size]
        raise Misuse(f"{address:#x} is not {kind} memory")


class Tensor:
    """Another library's tensor on the stand-in GPU, with NumPy's own DLPack capsule.

    `fill` is queued on that library's stream, so only a consumer that hands over its own and waits sees it.
    """

    def __init__(self, gpu, shape, dtype=np.uint8, view=lambda array: array, device=0):
        memory = np.full(shape, GARBAGE, dtype)
        self.array, self._gpu, self._device, self._work = view(memory), gpu, device, []
        gpu.foreign_memory[memory.ctypes.data] = memory.reshape(-1).view(np.uint8)

    def fill(self, values):
        self._work.append(lambda: np.copyto(self.array, values))
        return self

    def __dlpack_device__(self):
        return 2, self._device

    def __dlpack__(self, *, stream=None):
        while self._work:
            self._gpu.queue(stream, self._work.pop(0))
        return self.array.__dlpack__()


def install_module(monkeypatch, name, **members):
    module = ModuleType(name)
    module.__spec__ = ModuleSpec(name, None)
    vars(module).update(members)
    monkeypatch.setitem(sys.modules, name, module)
    return module
