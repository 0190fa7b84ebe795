"""Which CUDA each installed package was built for, and where they disagree. Nothing is imported to ask."""

import platform
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from urma.errors import install_command, listing
from urma.runtime.cuda.driver import Gpu

DRIVER = Path("/proc/driver/nvidia/version")
_LEAST_DRIVER, _LEAST_CAPABILITY = 580, 7.5  # for CUDA 13


def driver_version() -> str | None:
    found = re.search(r"\b\d{3,}\.[\d.]+", DRIVER.read_text()) if DRIVER.is_file() else None
    return found[0] if found else None


def cuda_majors(versions: Mapping[str, str]) -> dict[str, int]:
    """Those of the packages that have one."""
    return {name: major for name, version in versions.items() if (major := _major(name, version))}


def mismatches(versions: Mapping[str, str], gpu: Gpu | None, driver: str | None) -> list[str]:
    majors, notes = cuda_majors(versions), []
    packages = {
        major: listing(f"{name} {versions[name]}" for name in majors if majors[name] == major)
        for major in sorted(set(majors.values()))
    }
    if len(packages) > 1:
        sides = "; ".join(f"CUDA {major} for {names}" for major, names in packages.items())
        notes.append(
            f"The CUDA versions do not match: {sides}. Their libraries can overwrite each other. In a new "
            f"environment, run {install_command('gpu')} for CUDA 13 or {install_command('gpu-cu12')} for "
            "CUDA 12, with any other extras in the same command."
        )
    limits = []
    if driver and int(driver.partition(".")[0]) < _LEAST_DRIVER:
        limits.append(f"driver {_LEAST_DRIVER} or later, and this one is {driver}")
    if gpu and float(gpu.capability) < _LEAST_CAPABILITY:
        limits.append(f"compute capability {_LEAST_CAPABILITY} or more, and this GPU is {gpu}")
    if 13 in packages:
        way_out = f"For CUDA 12, run {install_command('gpu-cu12')} in a new environment."
        notes += [f"CUDA 13, for {packages[13]}, needs {limit}. {way_out}" for limit in limits]
    return notes


def _major(name: str, version: str) -> int | None:
    if tagged := re.search(r"[-+]cu(1\d)", f"{name} {version}"):  # tensorrt-cu12, or torch 2.11.0+cu128
        return int(tagged[1])
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if name == "cuda-bindings":
        return release[0]
    if name == "onnxruntime-gpu":
        return _stated_by_onnxruntime() or (13 if release >= (1, 27) else 12)
    if name == "torch" and "+" not in version and platform.system() == "Linux":  # PyPI's build
        return 13 if release >= (2, 11) else 12 if platform.machine() == "x86_64" else None
    return None


def _stated_by_onnxruntime() -> int | None:
    """A build from elsewhere than PyPI, as a Jetson's is, may have either."""
    for found in metadata.distributions(name="onnxruntime-gpu"):
        facts = Path(str(found.locate_file("onnxruntime/capi/build_and_package_info.py")))
        if facts.is_file() and (stated := re.search(r"cuda_version = '(\d+)", facts.read_text())):
            return int(stated[1])
    return None
