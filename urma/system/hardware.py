"""What this machine is, for choosing fast paths and for the record beside every figure."""

import os
import platform
from functools import cache
from importlib import metadata
from pathlib import Path

PACKAGES = (
    "urma", "numpy", "pillow", "torch", "onnx", "onnxscript", "onnxruntime", "onnxruntime-gpu",
    "tensorrt", "tensorrt-rtx", "cuda-bindings", "pycuda", "openvino", "av",
    "tensorrt-cu12", "tensorrt-cu13", "tensorrt-rtx-cu12", "tensorrt-rtx-cu13",
    "nvidia-cudnn-cu12", "nvidia-cudnn-cu13",
)  # fmt: skip


@cache
def _cpuinfo() -> dict[str, str]:
    """Linux's facts about the first core. Other systems give none."""
    path = Path("/proc/cpuinfo")
    first_core = path.read_text().split("\n\n")[0] if path.exists() else ""
    pairs = (line.partition(":") for line in first_core.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def processor() -> str:
    return _cpuinfo().get("model name") or platform.processor() or platform.machine()


def features() -> list[str]:
    """The instruction sets of this processor that decide which precision is fast."""
    flags = _cpuinfo().get("flags", "").split()
    decisive = "avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_bf16", "amx_int8"
    return [flag for flag in decisive if flag in flags]


def has_bf16() -> bool:
    return any(flag.endswith("bf16") for flag in features())


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe() -> dict[str, object]:
    return {"processor": processor(), "features": features(), "cores": cores(), "system": platform.system()}


def versions() -> dict[str, str]:
    """The installed versions of the packages that bear on a result."""
    found = {"python": platform.python_version()}
    for package in PACKAGES:
        for distribution in metadata.distributions(name=package):
            found[package] = distribution.version
    return found
