"""The checks of one back end on one device, in a process of their own. Each is printed as a line of JSON."""

import faulthandler
import json
import logging
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict

from urma.benchmarks.self_test import exports
from urma.benchmarks.self_test.reference import FAILED, PASSED, SKIPPED, Check
from urma.errors import UnavailableError, UrmaError, first_line
from urma.system.progress import log

MARK = "check: "  # native libraries write to standard output too


def work(module: str, device: str) -> None:
    faulthandler.enable()
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.DEBUG)
    results = sys.stdout

    def tell(*fields: str) -> None:
        print(f"\n{MARK}{json.dumps(asdict(Check(module, device, *fields)))}", file=results, flush=True)

    with redirect_stdout(sys.stderr):
        try:
            checks = _checks(module, device)
        except UnavailableError as error:
            tell("start", SKIPPED, str(error))
            return
        for name, check in checks.items():
            log.info(f"Checking {name}")
            tell(name, *_outcome(check))


def _checks(module: str, device: str) -> dict[str, Callable[[], tuple[bool, str]]]:
    if module != "torch":
        return exports.checks(module, device)
    from urma.benchmarks.self_test import in_torch

    return in_torch.checks(device)


def _outcome(check: Callable[[], tuple[bool, str]]) -> tuple[str, str]:
    try:
        passed, detail = check()
    except Exception as error:
        traceback.print_exc()
        return FAILED, str(error) if isinstance(error, UrmaError) else first_line(error)
    return PASSED if passed else FAILED, detail
