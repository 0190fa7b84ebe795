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
from pathlib import Path
from typing import NamedTuple

from support.offline import drop_default_judge

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "urma.adapt.commands.adapt",
        "urma.adapt.commands.train",
        "torch._dynamo",
        "transformers.models.dinov2.modeling_dinov2",
    ]
)


class At(NamedTuple):
    """The moment before the `count`th file like `pattern` is opened, or else gets its name once written."""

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


def run_two(line, at=(None, None)):
    """Two processes, with the variables that torchrun would set."""
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), **LOOPBACK}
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
    from urma.adapt.training.optimiser import OptimiserWrapper
    from urma.cli import main

    drop_default_judge()
    os.chdir(folder)
    os.environ.update(environment)
    torch.set_num_threads(1)
    said, written, weights = (
        os.open(notes / name, os.O_WRONLY | os.O_CREAT) for name in ("said", "written", "weights")
    )
    for stream in 1, 2:
        os.dup2(said, stream)
    urma.export.check_exportable = urma.export.preflight.check_model = lambda *_, **__: (
        None
    )  # tested elsewhere
    devices._bf16_pays = lambda: False  # a timing, so two runs might not agree
    wrappers, start, seen = [], OptimiserWrapper.__init__, []
    OptimiserWrapper.__init__ = lambda self, *arguments: (wrappers.append(self), start(self, *arguments))[1]

    def watch(event, arguments):
        if event not in ("open", "os.rename"):
            return
        path = str(arguments[event == "os.rename"])
        if at and at.opening == (event == "open") and fnmatch.fnmatch(path, at.pattern):
            seen.append(path)
            if len(seen) == at.count:
                os.kill(os.getpid(), at.signal)
        if event == "os.rename":
            os.write(written, f"{path}\n".encode())

    sys.addaudithook(watch)
    for kind, most in limits.items():
        resource.setrlimit(kind, (most, most))
    status = main(words)
    values = (value for wrapper in wrappers[:1] for value in wrapper._network.state_dict().values())
    os.write(
        weights, hashlib.sha256(b"".join(value.numpy().tobytes() for value in values)).hexdigest().encode()
    )
    sys.exit(status)
