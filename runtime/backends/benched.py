"""What urma bench found best for a run on this machine, from its reports."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from urma.errors import InputError
from urma.runtime.backends.runner import gpu_index
from urma.runtime.backends.tensorrt.library import find_gpu
from urma.system import hardware
from urma.system.files import read_json
from urma.system.progress import log

FORMAT = 1  # of report.json
TOLERANCE = 1.0  # points of mIoU that speed may cost
NOT_ASKED = "was asked for."  # ends the reason for skipping what --backend or --device left out
_BEAR_ON_SPEED = "urma", "onnxruntime", "openvino", "tensorrt"


class Timed(NamedTuple):
    path: Path
    backend: str
    device: str
    precision: str


def ranking(run: Path, usual: tuple[Path, str, str]) -> list[Timed]:
    """The exports that one report vouches for, best first. `usual` is what would run with no report.

    Of the reports that still hold, those with mIoU come first, and then the newest.
    """
    found = []
    for path in sorted(run.glob("bench/*/report.json")):
        try:
            report = read_json(path, "report")
            if reason := _out_of_date(report, run, usual):
                log.debug(f"{path} is not used: {reason}.")
                continue
            scored = any(row["miou"] is not None for row in report["rows"])
            found.append((scored, _created(report), list(_ranked(report, run))))
        except (InputError, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
            log.debug(f"{path} is not used: {error!r}")
    return max(found, key=lambda one: one[:2])[2] if found else []


def _out_of_date(report: dict[str, Any], run: Path, usual: tuple[Path, str, str]) -> str | None:
    if report["format"] != FORMAT:
        return "another release wrote it"
    if not _is_this_machine(report):
        return "it is of another machine"
    for package, version in hardware.versions().items():
        if package.startswith(_BEAR_ON_SPEED) and report["versions"].get(package) != version:
            return f"{package} {version} was installed since"
    files = [path for suffix in ("onnx", "engine") for path in run.glob(f"export/[!.]*.{suffix}")]
    if any(path.stat().st_mtime > _created(report) for path in files) or any(
        (run / row["file"]).stat().st_size != row["file_bytes"] for row in _exports(report)
    ):
        return "the export has changed since"
    path, backend, device = usual
    for one in report["skipped"]:
        same = (Path(one["file"] or "").name, one["backend"]) == (path.name, backend)
        if same and device.startswith(one["device"]) and one["reason"].endswith(NOT_ASKED):
            return f"it left out {backend} on {device}"
    return None


def _is_this_machine(report: dict[str, Any]) -> bool:
    machine = report["hardware"]
    if any(machine[key] != value for key, value in hardware.describe().items()):
        return False
    gpus = [find_gpu(gpu_index(one)) for one in {row["device"] for row in _exports(report)} - {"cpu"}]
    return all(gpu and gpu.name == machine["gpu"] for gpu in gpus)


def _ranked(report: dict[str, Any], run: Path) -> Iterator[Timed]:
    """The recommended file, then the others that are as accurate, by latency.

    With no labels, nothing shows what INT8 or bf16 costs on this processor, so they are left out.
    """
    rows, recommended = _exports(report), report["advice"][0]["recommended"]
    if recommended is None:
        return
    best = max(row["miou"] or 0 for row in rows)
    for row in sorted(rows, key=lambda row: (row != recommended, row["latency_ms"]["p50"])):
        if row["miou"] is None:
            accurate = row["precision"] in ("fp32", "fp16")
        else:
            accurate = row == recommended or row["miou"] >= best - TOLERANCE
        if accurate and (row["device"], row["precision"]) != ("cpu", "fp16"):
            yield Timed(run / row["file"], row["backend"], row["device"], row["precision"])


def _exports(report: dict[str, Any]) -> list[dict[str, Any]]:
    return [row for row in report["rows"] if Path(row["file"]).parent == Path("export")]


def _created(report: dict[str, Any]) -> float:
    return datetime.fromisoformat(report["created"]).timestamp()
