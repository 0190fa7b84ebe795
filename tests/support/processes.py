"""urma's commands in real processes, which a signal reaches at a chosen moment.

They are forked from a server that has imported torch already, since that import is most of a tiny run.
"""

import fnmatch
import hashlib
import multiprocessing
import os
import resource
import shlex
import signal
import socket
import sys
import uuid
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from support.offline import check_exports_in_process, drop_default_judge
from urma.errors import InputError

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "urma.adapt.commands.adapt",
        "urma.adapt.commands.train",
        "urma.cli.adapt",
        "urma.export.preflight",
    ]
)


STEP = "a step"


class At(NamedTuple):
    """The moment before the `count`th file like `pattern` gets its name, or is opened, or before a STEP."""

    pattern: str
    count: int = 1
    signal: int = signal.SIGKILL
    opening: bool = False


class Ended(NamedTuple):
    status: int
    said: str
    written: list[str]  # the files that it gave their names
    weights: str  # a hash of the network that it trained, with its statistics


class Process:
    def __init__(self, line, at=None, limits=None, environment=None):
        self.notes = Path("notes", uuid.uuid4().hex).absolute()
        self.notes.mkdir(parents=True)
        arguments = shlex.split(line), Path.cwd(), self.notes, at, limits or {}, environment or {}
        self.process = _CONTEXT.Process(target=_command, args=arguments, daemon=True)
        self.process.start()

    def wait(self):
        self.process.join(300)
        said, written, weights = ((self.notes / name).read_text() for name in ("said", "written", "weights"))
        assert "Traceback" not in said, said
        return Ended(self.process.exitcode, said, written.splitlines(), weights)


def run(line, at=None, limits=None):
    return Process(line, at, limits).wait()


def run_two(line, at=(None, None), **environment):
    """Two processes, with the variables that torchrun would set."""
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), **LOOPBACK}
    shared |= environment
    processes = [Process(line, at[rank], None, shared | {"RANK": str(rank)}) for rank in (0, 1)]
    return [process.wait() for process in processes]


LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _command(words, folder, notes, at, limits, environment):
    import torch

    import urma.export
    from urma.adapt.compute import devices
    from urma.adapt.state import checkpointing
    from urma.adapt.training.student import Student
    from urma.cli import main

    drop_default_judge()
    check_exports_in_process()
    checkpointing.LEAST_SECONDS = 0  # a tiny run would never be saved
    os.chdir(folder)
    os.environ.update(environment)
    torch.set_num_threads(1)
    said, written, weights = (
        os.open(notes / name, os.O_WRONLY | os.O_CREAT) for name in ("said", "written", "weights")
    )
    for stream in 1, 2:
        os.dup2(said, stream)
    # The export check is tested elsewhere.
    urma.export.check_exportable = urma.export.preflight.check_model = lambda *_, **__: None
    if refusal := environment.get("LATE_REFUSAL"):  # as from a check that runs beside the work
        (answer := Future()).set_exception(InputError(refusal))
        urma.cli.preflight._check = lambda *_, **__: answer
    devices._LARGEST_BATCH = 4  # so that a few frames make several batches
    devices._bf16_pays = lambda: False  # a timing, so two runs might not agree
    trained, step, seen = [], Student.step, []

    def passing(moment, opening=False):
        if at and at.opening == opening and fnmatch.fnmatch(moment, at.pattern):
            seen.append(moment)
            if len(seen) == at.count:
                os.kill(os.getpid(), at.signal)

    def watched_step(student, *arguments):
        trained[:] = [student.noisy]
        passing(STEP)
        return step(student, *arguments)

    def watch(event, arguments):
        if event == "open":
            passing(str(arguments[0]), opening=True)
        elif event == "os.rename":
            passing(str(arguments[1]))
            os.write(written, f"{arguments[1]}\n".encode())

    Student.step = watched_step
    sys.addaudithook(watch)
    for kind, most in limits.items():
        resource.setrlimit(kind, (most, most))
    status = main(words)
    values = (value for network in trained for value in network.state_dict().values())
    os.write(
        weights, hashlib.sha256(b"".join(value.numpy().tobytes() for value in values)).hexdigest().encode()
    )
    sys.exit(status)
