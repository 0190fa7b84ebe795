"""Arrays in a GPU's memory: urma's own, and other libraries' by DLPack."""

import ctypes
import math
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from urma.errors import InputError, first_line

ON_A_GPU = 2, 13  # DLPack's kDLCUDA and kDLCUDAManaged
_KINDS = {0: "int", 1: "uint", 2: "float"}  # DLDataTypeCode


class SupportsDLPack(Protocol):
    """A tensor of torch, CuPy, JAX or a video decoder."""

    def __dlpack__(self, *, stream: Any = ...) -> Any: ...

    def __dlpack_device__(self) -> tuple[Any, int]: ...


@dataclass(frozen=True, eq=False)
class GpuArray:
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]  # in bytes
    device: int = 0
    owner: object = field(default=None, repr=False)  # keeps the memory alive

    @classmethod
    def packed(cls, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "GpuArray":
        strides = tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
        return cls(address, shape, dtype, strides)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def span(self) -> tuple[int, int]:
        """The lowest address that it touches, and the number of bytes from there to its last."""
        reaches = [(side - 1) * stride for side, stride in zip(self.shape, self.strides, strict=True)]
        start = self.address + sum(reach for reach in reaches if reach < 0)
        return start, sum(map(abs, reaches)) + self.dtype.itemsize

    def __getitem__(self, index: int) -> "GpuArray":
        address = self.address + index * self.strides[0]
        return GpuArray(address, self.shape[1:], self.dtype, self.strides[1:], self.device, self.owner)

    def planes(self) -> list["GpuArray"]:
        """Of H×W or of C×H×W."""
        return [self] if self.ndim == 2 else [self[index] for index in range(self.shape[0])]

    def as_bytes(self) -> "GpuArray":
        """With a last axis over each element's bytes."""
        shape = *self.shape, self.dtype.itemsize
        return replace(self, shape=shape, dtype=np.dtype(np.uint8), strides=(*self.strides, 1))


class _Tensor(ctypes.Structure):
    """DLTensor in dlpack.h, which a DLManagedTensor starts with."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def gpu_of(tensor: object) -> int | None:
    """The number of the GPU that holds it, or None for anything else."""
    if isinstance(tensor, np.ndarray) or not hasattr(tensor, "__dlpack_device__"):
        return None
    kind, index = tensor.__dlpack_device__()
    return int(index) if int(kind) in ON_A_GPU else None


def from_dlpack(tensor: SupportsDLPack, stream: int) -> GpuArray:
    """A view of the tensor, whose library makes `stream` wait for the work that fills it.

    The capsule is held and not consumed, so it hands the tensor back when the view is dropped.
    """
    try:
        capsule = tensor.__dlpack__(stream=stream)
        found = _Tensor.from_address(_pointer_of(capsule, b"dltensor"))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"The {type(tensor).__name__} cannot be shared by DLPack ({first_line(error)}). "
            "Give a uint8 tensor on the current GPU, or a NumPy array."
        ) from None
    if found.code not in _KINDS or found.lanes != 1 or found.bits < 8:
        raise InputError(f"The {type(tensor).__name__} holds no plain numbers. Give uint8.")
    dtype = np.dtype(f"{_KINDS[found.code]}{found.bits}")
    view = GpuArray.packed((found.data or 0) + found.byte_offset, tuple(found.shape[: found.ndim]), dtype)
    if found.strides:
        view = replace(view, strides=tuple(step * dtype.itemsize for step in found.strides[: found.ndim]))
    return replace(view, device=int(tensor.__dlpack_device__()[1]), owner=capsule)
