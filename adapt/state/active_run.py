"""The run that this process works on: finding it, holding it, and saying how to go on after a stop."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from urma.adapt.compute import distributed
from urma.adapt.compute.devices import Compute, reusing_memory, using_device, using_threads
from urma.adapt.state.cache import Cache
from urma.adapt.state.checkpointing import Checkpointer
from urma.adapt.state.metrics_log import MetricsLogger
from urma.adapt.state.resume import device_for, note_resuming, threads_for
from urma.adapt.state.signals import DivergedError, StopSignal, catching_signals
from urma.errors import InputError, UnavailableError
from urma.runs.folder import (
    Run,
    check_free,
    claim_folder,
    create_run,
    find_resumable,
    read_run,
    resume_command,
)
from urma.runs.locks import holding
from urma.runs.migrations import RESUME_FORMAT, upgrade_resume_folder
from urma.system.files import StrPath, check_format
from urma.system.shortages import lacking_memory, lacking_space


class ActiveRun:
    """`run` is the run to resume, or None until `create`. `begin` adds the other attributes."""

    def __init__(self, command: str, out: StrPath | None, stack: ExitStack, stop: StopSignal) -> None:
        self.command, self.out, self.started = command, out, time.monotonic()
        self._stack, self._stop, self._created = stack, stop, False
        self.run: Run | None = None
        self.checkpointer: Checkpointer

    def use(self, device: str | None, threads: int | None) -> torch.device:
        """From here on, so that what the plan times is what the run gets."""
        self._stack.enter_context(using_threads(threads_for(self.run, threads)))
        self._stack.enter_context(using_device(chosen := device_for(self.run, device)))
        return chosen

    def create(self, name: str, **fields: object) -> Run:
        def create() -> Run:
            self._made_folder = self.out is None or not Path(self.out).exists()
            folder = claim_folder(self.out, name)
            self._stack.enter_context(holding(folder, wait=False))
            known = {"command": self.command, "resume_format": RESUME_FORMAT, "processes": distributed.size()}
            return create_run(folder, name, **known, **fields)

        self.run, self._created = distributed.from_leader(create), True
        return self.run

    def begin(self, run: Run, compute: Compute, accumulate: int, tensorboard: bool) -> None:
        """Take the run back to its last save."""
        if distributed.any_process(not (run.folder / "run.json").is_file()):
            raise InputError(
                f"Not every process can see {run.folder}. Give an --out that all machines share."
            )
        self.cache = Cache(run.resume_folder)
        self.checkpointer = checkpointer = Checkpointer(run, self._stop, self.started)
        distributed.from_leader(lambda: upgrade_resume_folder(run.resume_folder, run.record))
        distributed.from_leader(lambda: run.rewind(checkpointer.logged_bytes))
        self._stack.enter_context(compute.strict())
        if not self._created:
            note_resuming(run, checkpointer.step, compute, accumulate)
        run.record["compute"]["threads"] = compute.describe()["threads"]
        now = {"accumulate": accumulate, "processes": distributed.size(), "tensorboard": tensorboard}
        self.record(**now, resume_format=RESUME_FORMAT)
        self.metrics = MetricsLogger(run, tensorboard, checkpointer.step and checkpointer.step + 1)
        self._stack.callback(self.metrics.close)

    def checkpointer_for(self, name: str) -> Checkpointer:
        """For another network that the run trains on its way."""
        return Checkpointer(self.checkpointer.run, self._stop, self.started, name)

    def abandon(self) -> None:
        """Remove a run that this process has just made, and that a check has since refused."""
        if self._created and self.run and distributed.is_leader():
            self.metrics.close()
            self.run.remove(with_folder=self._made_folder)
        self.run = None

    def record(self, **fields: object) -> None:
        """Add to run.json."""
        self.checkpointer.run.record.update(fields)
        distributed.from_leader(self.checkpointer.run.update)

    def finish(self, **fields: object) -> None:
        self.record(**fields, finished=True, seconds=round(time.monotonic() - self.checkpointer.started, 1))
        self.cache.discard()

    def _find(self, resume: bool) -> Run | None:
        run = find_resumable(self.out, self.command) if resume else None
        if run is None:
            check_free(self.out)
        elif run.record["finished"]:
            shutil.rmtree(run.resume_folder, ignore_errors=True)  # there if a kill came just as the run ended
        else:
            self._stack.enter_context(holding(run.folder, wait=False))
            run = read_run(run.folder)
            check_format(run.record.get("resume_format"), RESUME_FORMAT, run.folder / "run.json")
        return run

    def _way_on(self, *options: object) -> str:
        if self.run is None:
            return "No run was started."
        step = self.checkpointer.saved_step if hasattr(self, "checkpointer") else None
        again = " under the same torchrun command" * (distributed.size() > 1)
        return (
            f"{f'Step {step}' if step else 'The work so far'} is saved. "
            f"Continue{again} with: {resume_command(self.run, *options)}"
        )

    def _explained(self, error: BaseException) -> BaseException:
        if isinstance(error, KeyboardInterrupt):
            return KeyboardInterrupt(f"Interrupted. {self._way_on()}")
        if memory := lacking_memory(error):
            return UnavailableError(f"Out of {memory}. {self._with_less_memory()}")
        if self.run is None:
            return error
        if cause := lacking_space(error):
            return InputError(
                f"Could not write to {self.run.folder}: {cause}. Free some space, or move the run to a "
                f"larger disk. {self._way_on()}"
            )
        if isinstance(error, DivergedError):
            step = self.checkpointer.saved_step
            saved = f" The last good state, of step {step}, stays in {self.run.resume_folder}." * bool(step)
            return DivergedError(f"{error} That takes a new run.{saved}")
        if distributed.lost(error):
            return UnavailableError(f"Another process of this run has stopped. {self._way_on()}")
        return error

    def _with_less_memory(self) -> str:
        record: dict[str, Any] = self.run.record if self.run else {}
        most, parts = (
            record.get("settings", {}).get("batch", 0) // distributed.size(),
            record.get("accumulate", 1),
        )
        if self._stop.unsaved and parts < most:
            more = self._way_on("--accumulate", min(2 * parts, most))
            return f"Close other programs, or take each batch in more parts. {more}"
        return f"Close other programs, or start a run with a smaller --size or --batch. {self._way_on()}"


@contextmanager
def opening(command: str, out: StrPath | None, resume: bool) -> Iterator[ActiveRun]:
    with catching_signals() as stop, distributed.joined(), reusing_memory(), ExitStack() as stack:
        active = ActiveRun(command, out, stack, stop)
        active.run = distributed.from_leader(lambda: active._find(resume))
        try:
            yield active
        except (Exception, KeyboardInterrupt) as error:
            if (explained := active._explained(error)) is error:
                raise
            raise explained from error
