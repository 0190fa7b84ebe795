"""What this machine and this install can do, and the way to the rest. It needs no extra."""

import importlib.util
from dataclasses import asdict, dataclass
from typing import Any

from urma.data import resample
from urma.errors import install_command
from urma.runtime.backends.availability import Availability, availability
from urma.runtime.backends.tensorrt.library import find_gpu
from urma.runtime.cuda_versions import cuda_majors, driver_version, mismatches
from urma.system import hardware

FORMAT = 1
# What is not a back end: its extra, and the modules that it needs.
_ABILITIES = {
    "train, adapt and export": (
        "adapt",
        ("torch", "safetensors", "tomli_w", "onnx", "onnxscript", "huggingface_hub", "transformers"),
    ),
    "video": ("video", ("av",)),
}


@dataclass(frozen=True)
class Ability:
    name: str
    missing: tuple[str, ...]
    install: str


@dataclass(frozen=True)
class Diagnosis:
    hardware: dict[str, Any]
    versions: dict[str, str]
    backends: tuple[Availability, ...]
    abilities: tuple[Ability, ...]
    notes: tuple[str, ...]
    cuda: dict[str, int]  # the major version that each package was built for
    c_resizer: bool

    def to_dict(self) -> dict[str, Any]:
        backends = [
            {**asdict(one), "usable": not one.problem, "install": one.install} for one in self.backends
        ]
        return {"format": FORMAT, **asdict(self), "backends": backends}


def doctor() -> Diagnosis:
    """Every back end is imported and asked for its device. The other packages are only looked for."""
    backends, versions, gpu = availability(), hardware.versions(), find_gpu()
    abilities = [
        Ability(
            name, tuple(one for one in modules if not importlib.util.find_spec(one)), install_command(extra)
        )
        for name, (extra, modules) in _ABILITIES.items()
    ]
    notes = _about_precisions(hardware.features())
    if not resample.is_built():
        notes.append(
            "The C resizer was not built, so Pillow resizes: the same labels, about 10 ms later for a large "
            "frame. Install a C compiler and Python's headers, and then urma again."
        )
    notes += mismatches(versions, gpu, driver := driver_version())
    if {"onnxruntime", "onnxruntime-gpu"} <= versions.keys():
        notes.append(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files. Run "
            "pip uninstall onnxruntime onnxruntime-gpu, and then install one of them."
        )
    if all(one.problem for one in backends):
        notes.append(f"No back end works, so no exported model can run. Start with: {install_command('cpu')}")
    machine = hardware.describe() | {"gpu": gpu and str(gpu), "driver": driver}
    found = tuple(backends), tuple(abilities), tuple(notes)
    return Diagnosis(machine, versions, *found, cuda_majors(versions), resample.is_built())


def _about_precisions(features: list[str]) -> list[str]:
    if not features:  # they are known only for x86 on Linux
        return []
    if any(flag.endswith(("vnni", "int8")) for flag in features):
        notes = ["This processor has integer dot products, so INT8 is likely to pay: urma export --int8."]
    else:
        notes = ["This processor has no integer dot products (VNNI or AMX), so INT8 will gain less."]
    if any(flag.endswith("bf16") for flag in features):
        notes.append(
            "It has bf16 instructions, which openvino can use. urma bench measures whether they pay."
        )
    return notes
