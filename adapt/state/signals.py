"""What stops a run early. Ctrl-C and SIGTERM do so at once, unless it has training steps to save first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from urma.errors import CheckError


class DivergedError(CheckError):
    """The loss or a weight is not finite."""


@dataclass
class StopSignal:
    unsaved: bool = False
    asked: bool = False

    def _handle(self, number: int, _frame: object) -> None:
        # Schedulers and torchrun may each send a SIGTERM, so only a second Ctrl-C means "now".
        again, self.asked = self.asked, True
        if (number == signal.SIGINT and again) or not (self.unsaved or again):
            raise KeyboardInterrupt


@contextmanager
def catching_signals() -> Iterator[StopSignal]:
    stop, main = StopSignal(), threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    before = {number: signal.signal(number, stop._handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
