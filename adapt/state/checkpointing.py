"""Saving the training's state often enough that a kill loses little."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from urma.adapt.engine import distributed
from urma.adapt.engine.optimisation import Batch
from urma.adapt.state.cache import Cache, read_saved, write_saved
from urma.adapt.state.signals import StopSignal
from urma.runs.folder import Run

# Both leave room for the save itself, within a minute and a tenth of the run.
MOST_SECONDS = 45
MOST_SHARE = 1 / 12

State = dict[str, Any]


def state_file(run: Run) -> Path:
    return Cache(run.resume_folder).path("state")


class Checkpointer:
    """Counts the steps. No random state is saved, because each step seeds itself."""

    def __init__(self, run: Run, stop: StopSignal, started: float) -> None:
        self.run, self.stop, self.path = run, stop, state_file(run)
        saved = read_saved(self.path) if self.path.exists() else {}
        self.saved_step: int | None = saved.get("step")
        self.step = self.saved_step or 0
        self.logged_bytes: int = saved.get("logged_bytes", 0)
        self._restored: State | None = saved.get("state")
        self._started, self._saved_at = started - saved.get("seconds", 0), time.monotonic()

    @property
    def seconds(self) -> float:
        """How long the run has taken, up to the last save of each earlier command."""
        return time.monotonic() - self._started

    def keep(self, state: Callable[[], State], restore: Callable[[State], object]) -> None:
        """Say what to save. A resumed run gets back what was saved, and a new one saves its start."""
        self._state, restored, self._restored = state, self._restored, None
        if restored is None:
            self.save()
        else:
            restore(restored)

    def counting(self, batches: Iterable[tuple[int, Batch]]) -> Iterator[tuple[int, Batch]]:
        """The batches, with a save between them wherever one is due, and after the last."""
        self._saved_at = time.monotonic()
        for step, batch in batches:
            self.stop.unsaved, self.step, began = True, step + 1, time.monotonic()
            yield step, batch
            now, unsaved = time.monotonic(), self.step - (self.saved_step or 0)
            slow = (now - self._saved_at) + (now - began) > MOST_SECONDS
            if distributed.anyone(
                self.stop.asked or slow or unsaved + 1 > MOST_SHARE * self.run.record["steps"]
            ):
                self.save()
        self.save()

    def save(self) -> None:
        """Save, unless this step is saved already. Then stop, if anyone was asked to."""
        if self.step != self.saved_step:
            distributed.from_leader(self._write)
            self.saved_step, self._saved_at = self.step, time.monotonic()
        self.stop.unsaved = False
        if distributed.anyone(self.stop.asked):
            raise KeyboardInterrupt

    def _write(self) -> None:
        place = {"step": self.step, "seconds": self.seconds, "logged_bytes": self.run.sync_log()}
        write_saved(self.path, place | {"state": self._state()})
