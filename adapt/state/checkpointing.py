"""Saving the training's state often enough that a kill loses little, and seldom enough to cost little."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from urma.adapt.compute import distributed
from urma.adapt.state.cache import Cache, read_saved, write_saved
from urma.adapt.state.signals import StopSignal
from urma.runs.folder import Run
from urma.runs.migrations import upgraded_save

# Both leave room for the save itself, within a minute and a tenth of the run.
MOST_SECONDS = 45
MOST_SHARE = 1 / 12
LEAST_SECONDS = 10  # of work that is worth a save, which takes a GPU as long as hundreds of steps

State = dict[str, Any]


def state_file(run: Run, name: str = "state") -> Path:
    return run.resume_folder / f"{name}.pt"


class Checkpointer:
    """Counts one network's steps. No random state is saved, because each step seeds itself."""

    def __init__(self, run: Run, stop: StopSignal, started: float, name: str = "state") -> None:
        self.run, self.stop, self.path = run, stop, state_file(run, name)
        saved = upgraded_save(read_saved(self.path)) if self.path.exists() else {}
        self.step = self.saved_step = int(saved.get("step", 0))
        self.logged_bytes: int = saved.get("logged_bytes", 0)
        self.cache = Cache(run.resume_folder / f"after-{name}")  # for what came of the saved steps
        self._restored: State | None = saved.get("state")
        self.started, self._saved_at = started - saved.get("seconds", 0), time.monotonic()
        if not saved:
            self.cache.discard()

    def keep(self, state: Callable[[], State], restore: Callable[[State], object], steps: int) -> None:
        """Say what to save of these steps. A resumed run gets back what was saved."""
        self._state, self._steps, restored, self._restored = state, steps, self._restored, None
        if restored is not None:
            restore(restored)

    def begin_step(self) -> None:
        """From here to the next save or pause, a signal waits for the step to end."""
        self._began = time.monotonic()
        if self.step == self.saved_step:
            self._saved_at = self._began
        self.stop.unsaved, self.step = True, self.step + 1

    def end_step(self) -> None:
        now = time.monotonic()
        slow = (now - self._saved_at) + (now - self._began) > MOST_SECONDS
        many = self.step - self.saved_step + 1 > MOST_SHARE * self._steps
        if distributed.any_process(self.stop.asked or slow or (many and self._is_worth_saving())):
            self.save()

    def pause(self) -> None:
        """Before other work, which a signal stops at once."""
        if distributed.any_process(self.stop.asked or self._is_worth_saving()):
            self.save()
        self.stop.unsaved = False

    def save(self) -> None:
        """Save, unless this step is saved already. Then stop, if any process was asked to."""
        if self.step != self.saved_step:
            state = self._state()
            distributed.from_leader(lambda: self._write(state))
            self.saved_step, self._saved_at = self.step, time.monotonic()
        self.stop.unsaved = False
        if distributed.any_process(self.stop.asked):
            raise KeyboardInterrupt

    def _is_worth_saving(self) -> bool:
        return time.monotonic() - self._saved_at >= LEAST_SECONDS

    def _write(self, state: State) -> None:
        seconds = time.monotonic() - self.started
        place = {"step": self.step, "seconds": seconds, "logged_bytes": self.run.sync_log()}
        write_saved(self.path, place | {"state": state})
