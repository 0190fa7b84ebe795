"""Where torch computes, and in which precision and memory layout that hardware is fastest."""

import ctypes
import os
import platform
import timeit
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from urma.adapt.compute import distributed
from urma.data.images import Size
from urma.errors import UnavailableError, UsageError
from urma.system import hardware

M = TypeVar("M", bound=nn.Module)

_BF16_GAIN = 1.2
_HOST_STORE = 16 << 20  # bytes. On a CPU the page cache serves a mapped file as fast, and gives way to others
_DEVICE_STORE = 1 / 10  # of a GPU's memory
_CPU_PIXELS, _GPU_PIXELS = 1 << 17, 1 << 22  # in a batch. On a CPU, more only overflow its caches
_BYTES_A_PIXEL = 8192  # that a large network may need, with its scores
_LARGEST_BATCH = 32
_VECTOR = 16  # channels that oneDNN takes together with AVX-512
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _LARGEST_REUSED = -1, -3, 32 << 20  # mallopt's options, and its limit


@dataclass(frozen=True)
class Compute:
    device: torch.device
    precision: str = "fp32"
    channels_last: bool = False

    @property
    def _layout(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def preset(self) -> str:
        return "accurate" if self.is_gpu else "fast"

    @property
    def store_bytes(self) -> int:
        """How much of the device's memory the frames may take, and the targets too."""
        return int(_DEVICE_STORE * self._gpu_bytes()) if self.is_gpu else _HOST_STORE

    def _gpu_bytes(self) -> int:
        return torch.cuda.get_device_properties(self.device).total_memory

    def batch_size(self, size: Size) -> int:
        """How many frames go through a network together, outside training."""
        pixels = min(_GPU_PIXELS, self._gpu_bytes() // _BYTES_A_PIXEL) if self.is_gpu else _CPU_PIXELS
        return max(1, min(_LARGEST_BATCH, pixels // (size.width * size.height)))

    def place(self, module: M) -> M:
        return module.to(self.device).to(memory_format=self._layout)  # type: ignore[call-overload]

    def put(self, pixels: Tensor) -> Tensor:
        return self.send(pixels).contiguous(memory_format=self._layout)

    def send(self, tensor: Tensor) -> Tensor:
        """On the device. If it was `pinned`, the host does not wait for the copy."""
        return tensor.to(self.device, non_blocking=True)

    def pinned(self, tensor: Tensor) -> Tensor:
        return tensor.pin_memory() if self.is_gpu and tensor.is_cpu else tensor

    def seed(self, seed: int) -> None:
        """As torch.manual_seed does, which takes longer than a graph's replay to ask every kind of device."""
        torch.default_generator.manual_seed(seed)
        if self.is_gpu:
            torch.cuda.manual_seed_all(seed)

    def autocast(self) -> torch.autocast:
        dtype = torch.float16 if self.precision == "fp16" else torch.bfloat16
        return torch.autocast(self.device.type, dtype, self.precision != "fp32", cache_enabled=False)

    @contextmanager
    def strict(self) -> Iterator[None]:
        """Hold fp32 to fp32. Left alone, cuDNN rounds it to TF32, which has only fp16's digits."""
        cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
        with ExitStack() as stack:
            # allow_tf32 sets both of torch's switches, but raises if read after a network set only the newer.
            for switch, state in (cudnn, cudnn.conv), (matmul, matmul):  # type: ignore[attr-defined]
                if self.precision == "fp32" and state.fp32_precision == "tf32":
                    stack.callback(setattr, switch, "allow_tf32", True)
                    switch.allow_tf32 = False  # type: ignore[union-attr]
            yield

    def spoils_gradients(self, output: Tensor) -> bool:
        """Whether torch 2.13 could give a layer behind this output garbage for a gradient.

        On a CPU in channels-last bf16, it does that at some sizes to a dilated convolution whose
        input channels, in each group, do not fill whole vectors.
        """
        if self.is_gpu or self.precision != "bf16" or not self.channels_last:
            return False
        dilated = (node for node in _convolutions(output) if max(node._saved_dilation) > 1)
        return any(node._saved_weight.shape[1] % _VECTOR for node in dilated)

    def scaler(self) -> torch.GradScaler:
        return torch.GradScaler(self.device.type, enabled=self.precision == "fp16")

    def describe(self) -> dict[str, object]:
        name = torch.cuda.get_device_name(self.device) if self.is_gpu else hardware.processor()
        return {**vars(self), "device": str(self.device), "name": name, "threads": torch.get_num_threads()}


def pick_device(name: str | None) -> torch.device:
    """The named device, or else the best one present. Under torchrun, each process takes its own GPU."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.lower().partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise UsageError(f"Unknown device '{name}'. Write cpu, cuda or cuda:N.")
    if kind == "cuda" and distributed.size() > 1:
        if index:
            raise UsageError(
                f"Each process needs its own GPU, not {name}. Choose them with CUDA_VISIBLE_DEVICES."
            )
        name = f"cuda:{(index := os.environ.get('LOCAL_RANK', '0'))}"
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UnavailableError(
            f"torch sees {torch.cuda.device_count()} CUDA devices, so it cannot use '{name}'. "
            "Pass --device cpu, or install a driver and a CUDA build of torch."
        )
    return torch.device(name.lower() if kind == "cuda" else "cpu")


def using_device(device: torch.device) -> AbstractContextManager[object]:
    """Make it the GPU that a bare "cuda" means, in a user's network, in torch and in NCCL."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if changes := count != before:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if changes:
            torch.set_num_threads(before)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Have glibc keep freed memory. Faulting tensors in anew takes a tenth of a CPU's step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_REUSED)
    libc.mallopt(_TRIM_THRESHOLD, 1 << 30)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_REUSED)  # where glibc would have ended up by itself
        libc.malloc_trim(0)


def fastest_first(device: torch.device, precision: str) -> list[Compute]:
    """The ways in which this hardware could run a network. The network may refuse some."""
    if device.type == "cuda":
        channels_last = torch.cuda.get_device_capability(device) >= (7, 0)
        fastest = "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp16"
    else:
        channels_last = "avx512f" in hardware.features()  # with AVX2 alone it is the slower layout
        fastest = "bf16" if precision == "auto" and _bf16_pays() else "fp32"
    precisions = (fastest, "fp32") if precision == "auto" else (precision,)
    choices = (Compute(device, name, layout) for name in precisions for layout in (channels_last, False))
    return list(dict.fromkeys(choices))


def _convolutions(output: Tensor) -> Iterator[Any]:
    """The autograd node of each one behind the output, whether or not a module ran it."""
    seen, waiting = set(), [output.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [before for before, _ in node.next_functions]
    return (node for node in seen if node.name() == "ConvolutionBackward0")


@cache
def _bf16_pays() -> bool:
    """Timed, because the instructions are no proof: Intel's are slower than fp32 unless AMX comes too."""

    def seconds(dtype: torch.dtype) -> float:
        x = torch.ones(2, 128, 32, 32, dtype=dtype).contiguous(memory_format=torch.channels_last)
        weight = torch.ones(128, 128, 3, 3, dtype=dtype).contiguous(memory_format=torch.channels_last)
        return min(timeit.repeat(lambda: nn.functional.conv2d(x, weight, padding=1), number=1, repeat=12))

    return hardware.has_bf16() and seconds(torch.float32) > _BF16_GAIN * seconds(torch.bfloat16)
