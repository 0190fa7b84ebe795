"""Standard input as a file for FFmpeg. It may carry a recording or a camera, and its pace tells which."""

import os
import queue
import threading
from contextlib import suppress
from time import monotonic

_BLOCK = 2**15
_BLOCKS_AHEAD = 2048
_POLL_SECONDS = 0.1
_WINDOW_SECONDS = 2
_STALE_SECONDS = 1
_REAL_TIME = 0.85, 1.15


class Pipe:
    """Reads ahead in a thread, so as to see when data arrives however slowly it is used."""

    def __init__(self, descriptor: int, stop: threading.Event) -> None:
        self._descriptor, self._stop = descriptor, stop
        self._blocks: queue.Queue[tuple[float, bytes]] = queue.Queue(_BLOCKS_AHEAD)
        self._arrived = 0.0
        self._window: tuple[float, float] | None = None  # when it began, on the clock and in the video
        self._unread = b""
        self._ended = self._held_back = self._live = False
        threading.Thread(target=self._fill, daemon=True).start()

    def read(self, size: int) -> bytes:
        while not (self._unread or self._ended or self._stop.is_set()):
            with suppress(queue.Empty):
                self._arrived, self._unread = self._blocks.get(timeout=_POLL_SECONDS)
                self._ended = not self._unread
        block, self._unread = self._unread[:size], self._unread[size:]
        return block

    def is_live(self, seconds: float) -> bool:
        """Whether the video, now read up to `seconds`, has been arriving at the speed that it plays at."""
        arrived, played = self._window = self._window or (self._arrived, seconds)
        if seconds - played >= _WINDOW_SECONDS:
            self._window = None
            pace = (self._arrived - arrived) / (seconds - played)
            self._live |= _REAL_TIME[0] < pace < _REAL_TIME[1] and not self._held_back
        return self._live

    def is_stale(self) -> bool:
        """Whether what is now being read has been waiting for long."""
        return monotonic() - self._arrived > _STALE_SECONDS

    def _fill(self) -> None:
        block = b"more"
        while block and not self._stop.is_set():
            try:
                block = os.read(self._descriptor, _BLOCK)
            except OSError:
                block = b""
            self._held_back |= self._blocks.full()  # from then on its pace is ours
            while not self._stop.is_set():
                with suppress(queue.Full):
                    self._blocks.put((monotonic(), block), timeout=_POLL_SECONDS)
                    break
