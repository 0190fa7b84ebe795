"""The back ends, the files and devices that each takes, and the choice between them."""

import importlib.util
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from urma.errors import InputError, UnavailableError, UrmaError, UsageError, listing, suggestion
from urma.runs.folder import export_folder_of
from urma.runtime.backends.benched import ranking
from urma.runtime.backends.onnxruntime_runner import OnnxRuntimeRunner, has_cuda
from urma.runtime.backends.openvino_runner import OpenVinoRunner
from urma.runtime.backends.runner import Runner
from urma.runtime.backends.tensorrt.library import find_gpu
from urma.runtime.backends.tensorrt.runner import TensorRtRunner
from urma.runtime.onnx_metadata import read_info
from urma.system.files import StrPath, existing_file
from urma.system.progress import log
from urma.system.signatures import LFS_POINTER, WEB_PAGE, sniff


@dataclass(frozen=True)
class Backend:
    runner: Callable[[Path, str, int | None], Runner]
    suffixes: tuple[str, ...]
    devices: tuple[str, ...]
    bf16_runner: Callable[[Path, str, int | None], Runner] | None = None  # runs an fp32 file in bf16


class Choice(NamedTuple):
    path: Path
    backend: str
    device: str

    def __str__(self) -> str:
        return f"{self.path.name} with {self.backend} on {self.device}"


# Back ends and devices are listed fastest first.
BACKENDS = {
    "tensorrt": Backend(TensorRtRunner, (".engine", ".plan"), ("cuda",)),
    "onnxruntime": Backend(OnnxRuntimeRunner, (".onnx",), ("cuda", "cpu")),
    "openvino": Backend(OpenVinoRunner, (".onnx",), ("cpu",), partial(OpenVinoRunner, bf16=True)),
}
# An INT8 ONNX file has an order of its own: ONNX Runtime's CUDA provider computes it in float.
INT8_ORDER = ("openvino", "cpu"), ("onnxruntime", "cpu"), ("onnxruntime", "cuda")
PRECISIONS = "fp32", "fp16", "bf16", "int8"
# A run's files by precision, best first. A CPU computes most of an fp16 graph in fp32, and pays for the casts
# too. INT8 costs accuracy, so its ONNX files are taken only when asked for.
EXPORTS = {
    "cuda": {"fp16": "model.fp16", "fp32": "model", "int8": "model.int8-trt"},
    "cpu": {"fp32": "model", "fp16": "model.fp16", "int8": "model.int8"},
}


def candidates(path: StrPath) -> list[tuple[str, str]]:
    """Every (backend, device) that could run this file or run folder, on a machine that had them all."""
    return list(dict.fromkeys((choice.backend, choice.device) for choice in _choices(Path(path))))


def open_runner(
    path: Path, backend: str | None, device: str | None, threads: int | None, precision: str | None = None
) -> tuple[Choice, Runner]:
    """The best runner that the options allow and that works here. A damaged file is never passed over."""
    check_options(backend, device, threads, precision)
    reasons: dict[Choice, UnavailableError] = {}
    usual = _narrowed(path, backend, device, precision)
    benched = _benched(path, usual, device, precision) if backend is None else []
    for choice, in_bf16 in dict.fromkeys([*benched, *((one, precision == "bf16") for one in usual)]):
        entry = BACKENDS[choice.backend]
        start = entry.bf16_runner if in_bf16 and entry.bf16_runner else entry.runner
        try:
            runner = start(choice.path, choice.device, threads)
        except UrmaError as error:
            for cause in _chain(error):  # its frames would hold the failed model's memory
                traceback.clear_frames(cause.__traceback__)
            if not isinstance(error, UnavailableError):
                raise
            reasons[choice] = error
            continue
        if precision not in (None, runner.info.precision):
            runner.close()
            raise UsageError(
                f"The precision of {choice.path} is {runner.info.precision}, not {precision}. "
                "Give the file of that precision, or its run folder."
            )
        for passed, reason in reasons.items():
            report = log.warning if _expected_to_work(passed) else log.debug
            report(f"Running {choice}, and not {passed}. {reason}")
        if (choice, in_bf16) in benched:
            log.info(f"Taking {choice} in {runner.info.precision}, by urma bench's report for this machine.")
        return choice, runner
    # The choice that asks least of the machine has the shortest way out.
    raise reasons[max(reasons, key=lambda one: (one.device == "cpu", one.backend == "onnxruntime"))]


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__


def _benched(
    path: Path, usual: list[Choice], device: str | None, precision: str | None
) -> list[tuple[Choice, bool]]:
    """What bench ranked of all that the options allow, and whether in bf16. A file keeps its precision."""
    export = usual[0].path.absolute().parent
    if export.name != "export":
        return []
    first = next(filter(_expected_to_work, usual), usual[0])
    found = []
    for timed in ranking(export.parent, first):
        in_bf16 = timed.precision == "bf16"
        allowed = path.is_dir() or (timed.path.name == path.name and (precision or not in_bf16))
        on_device = device is None or _numbered(device) == _numbered(timed.device)
        if allowed and on_device and precision in (None, timed.precision) and timed.backend in BACKENDS:
            file = usual[0].path.with_name(timed.path.name)
            found.append((Choice(file, timed.backend, device or timed.device), in_bf16))
    return found


def _numbered(device: str) -> str:
    return "cuda:0" if device == "cuda" else device


def _expected_to_work(choice: Choice) -> bool:
    """Whether the machine looks meant for this choice, so that its failure would surprise the user."""
    if choice.device == "cpu":
        return importlib.util.find_spec(choice.backend) is not None
    with suppress(UnavailableError):
        return find_gpu() is not None or (choice.backend == "onnxruntime" and has_cuda())
    return False


def check_options(
    backend: str | None, device: str | None, threads: int | None, precision: str | None
) -> None:
    if precision is not None and precision not in PRECISIONS:
        raise UsageError(f"{precision!r} is not a precision. {suggestion(str(precision), PRECISIONS)}")
    if backend is not None and backend not in BACKENDS:
        raise UsageError(f"{backend!r} is not a back end. {suggestion(str(backend), BACKENDS)}")
    if device is not None and not (isinstance(device, str) and re.fullmatch(r"cpu|cuda(:\d{1,3})?", device)):
        raise UsageError(f"{device!r} is not a device. Write cpu, cuda, or a GPU's number as in cuda:1.")
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= 1024):
        raise UsageError(f"threads is {threads!r}. Give a whole number from 1 to 1024.")


def _narrowed(path: Path, backend: str | None, device: str | None, precision: str | None) -> list[Choice]:
    choices = [
        choice._replace(device=device or choice.device)
        for choice in _choices(path, precision)
        if backend in (None, choice.backend)
        and (device or choice.device).startswith(choice.device)
        and (precision != "bf16" or BACKENDS[choice.backend].bf16_runner)
    ]
    if not choices:
        asked = [backend and f"with {backend}", device and f"on {device}", precision and f"in {precision}"]
        possible = listing(f"with {name} on {place}" for name, place in candidates(path))
        only = " Only openvino has bf16." if precision == "bf16" else ""
        raise UsageError(f"{path} cannot run {' '.join(filter(None, asked))}. It runs {possible}.{only}")
    return choices


def _choices(path: Path, precision: str | None = None) -> list[Choice]:
    pairs = [(name, device) for name, backend in BACKENDS.items() for device in backend.devices]
    if path.is_dir():
        return _run_choices(path, pairs, "fp32" if precision == "bf16" else precision)
    suffix = existing_file(path, "model").suffix.lower()
    pairs = [(name, device) for name, device in pairs if suffix in BACKENDS[name].suffixes]
    if not pairs:
        raise InputError(f"{path} is not an exported model. Give an .onnx file, an .engine file or a run.")
    check_content(path)
    info = read_info(path) if suffix == ".onnx" else None
    return [Choice(path, *pair) for pair in (INT8_ORDER if info and info.precision == "int8" else pairs)]


def _run_choices(path: Path, pairs: list[tuple[str, str]], precision: str | None) -> list[Choice]:
    folder = export_folder_of(path)
    if precision == "int8":
        pairs = [("tensorrt", "cuda"), *INT8_ORDER]
    choices = [
        Choice(file, name, device)
        for name, device in pairs
        for kind, stem in EXPORTS[device].items()
        if precision in (None, kind)
        and (precision or kind != "int8" or name == "tensorrt")
        and (file := folder / f"{stem}{BACKENDS[name].suffixes[0]}").is_file()
    ]
    if not choices:
        flag = f" with --{precision}" if precision in ("fp16", "int8") else ""
        which = f"{precision} " if precision else ""
        raise InputError(f"The run {path} has no exported {which}model. Run urma export on it{flag} first.")
    return choices


def check_content(path: Path) -> None:
    """Name what a failed download leaves behind, which a back end would only call unparsable."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from None
    if not start:
        raise InputError(f"{path} is empty. Copy or export it again.")
    ways_out = {LFS_POINTER: "Run git lfs pull.", WEB_PAGE: "Download it again."}
    if (kind := sniff(start)) in ways_out:
        raise InputError(f"{path} is {kind}, not the model. {ways_out[kind]}")
