"""Which back ends the self-test takes, and the file that it leaves for a bug report."""

import importlib.util
import json
import subprocess
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from urma.benchmarks.footprint import python_command
from urma.benchmarks.self_test.reference import FAILED, SKIPPED, Check
from urma.benchmarks.self_test.worker import MARK
from urma.errors import InputError, install_hint
from urma.runtime.backends.availability import Availability
from urma.runtime.backends.tensorrt.library import find_gpu
from urma.runtime.diagnosis import Diagnosis
from urma.system.files import read_json, write_json
from urma.system.progress import log

REPORT = Path("urma-self-test.json")
_CHILD = "from urma.benchmarks.self_test.worker import work; work(*sys.argv[1:])"
_MOST_SECONDS = 900
_MOST_LOG = 20_000  # characters, from the end of what each process printed


@dataclass(frozen=True)
class SelfTest:
    checks: list[Check]
    content: dict[str, Any]  # of the file


def self_test(found: Diagnosis, path: Path = REPORT) -> SelfTest:
    """Each back end gets a process, so that one that crashes or hangs is a finding like any other."""
    _check_ours(path)
    checks, logs = [], {}
    for place in _places(found):
        if isinstance(place, Check):
            checks.append(place)
            continue
        log.info(f"Testing {(name := ' on '.join(place))}")
        done, logs[name] = _in_process(*place)
        checks += done
    content = found.to_dict() | {"self_test": [asdict(check) for check in checks], "logs": logs}
    write_json(path, content := _without_home(content))
    return SelfTest(checks, content)


def _places(found: Diagnosis) -> Iterator[tuple[str, str] | Check]:
    """A module and a device to test, or else why not."""
    gpus = ["cuda"]
    while find_gpu(len(gpus)):
        gpus.append(f"cuda:{len(gpus)}")
    for one in found.backends:
        if one.problem:
            yield Check(one.module, one.device, "start", _unusable(one, found), one.problem)
        else:  # an engine is built for the first GPU alone
            devices = gpus if (one.backend, one.device) == ("onnxruntime", "cuda") else [one.device]
            yield from ((one.module, device) for device in devices)
    if all(map(importlib.util.find_spec, ("torch", "safetensors", "tomli_w"))):
        yield from (("torch", device) for device in (*gpus, "cpu"))
    else:
        yield Check("torch", "cpu", "start", SKIPPED, f"torch is not installed. {install_hint('adapt')}")


def _unusable(one: Availability, found: Diagnosis) -> str:
    """A back end that is installed for a device that is here, and that it supports, has failed."""
    if not one.supported:
        return SKIPPED
    if one.device == "cuda" and not (found.hardware["gpu"] or found.hardware["driver"]):
        return SKIPPED
    if (one.module, one.device) == ("onnxruntime", "cuda"):
        return FAILED if "onnxruntime-gpu" in found.versions else SKIPPED
    return FAILED if importlib.util.find_spec(one.module) else SKIPPED


def _in_process(module: str, device: str) -> tuple[list[Check], str]:
    done: subprocess.CompletedProcess[bytes] | subprocess.TimeoutExpired
    try:
        done = subprocess.run(
            python_command(_CHILD, module, device), capture_output=True, timeout=_MOST_SECONDS
        )
        fault = f"Its process ended with status {done.returncode}." if done.returncode else None
    except subprocess.TimeoutExpired as error:
        done, fault = error, f"Its process was stopped after {_MOST_SECONDS} seconds."
    out, said = ((stream or b"").decode(errors="replace") for stream in (done.stdout, done.stderr))
    checks = [Check(**json.loads(line[len(MARK) :])) for line in out.splitlines() if line.startswith(MARK)]
    if fault:
        checks.append(Check(module, device, "process", FAILED, fault))
    return checks, said[-_MOST_LOG:]


def _check_ours(path: Path) -> None:
    try:
        ours = not path.exists() or "self_test" in read_json(path, "report")
    except InputError:
        ours = False
    if not ours:
        raise InputError(
            f"{path} is there, and is no self-test's report. Move it, or work in another folder."
        )


def _without_home(content: dict[str, Any]) -> dict[str, Any]:
    """The report is for strangers, and the home folder's name is often the user's."""
    home = Path("~").expanduser()
    if not home.name or home.name == "~":
        return content
    return json.loads(json.dumps(content).replace(json.dumps(str(home / "_"))[1:-2], "~/"))
