"""Frames from a camera, a stream's URL or standard input, which arrive whether or not they are used."""

import errno
import math
import ssl
import sys
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from urma.data.video import NOTHING_ELSE, Picture, decode, frame_rate, import_av, picture_stream
from urma.errors import InputError, UrmaError
from urma.runtime.addresses import Address
from urma.runtime.pipes import Pipe
from urma.system.progress import duration, log

TIMEOUT_SECONDS = 10.0  # to connect, and for each packet
RECONNECT_SECONDS = 30.0

_PROMPTLY = {"analyzeduration": "1000000"}  # µs. FFmpeg would listen for 5 s before it gives a frame
# No file, pipe, fd, concat or unix, so that no playlist or redirection reaches what is on this machine.
_NETWORK = _PROMPTLY | {
    "protocol_whitelist": "rtmp,rtmps,http,https,httpproxy,srt,udp,rtp,srtp,tcp,tls,crypto",
    "rtsp_flags": "prefer_tcp",
    "tls_verify": "1",  # FFmpeg's default would hand the password to any server
}
_CAMERAS = {"darwin": "avfoundation", "win32": "dshow"}
_PLAYLISTS = "hls", "dash", "sdp"  # whose size in bytes is not the video's
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0
_POLL_SECONDS = 0.1
_WAITING = 2  # frames
_GRACE_SECONDS = 0.5
_CATCH_UP = 0.9  # a backlog is played this much shorter, so that it shrinks
_SHORTEST_STEP = 1 / 120  # between frames that have no times, or are known to be old


class Receiver:
    """An iterable of a source's pictures, each with its number, decoded in a thread as they arrive.

    Where the source is live, a picture that is still unused when it falls late gives way to a newer one, and
    a broken connection is made again. A recording, such as a file on a web server, loses nothing and ends.
    A source that fails gives the pictures before the fault, and then an InputError.
    """

    def __init__(
        self, address: Address, reconnect: float = RECONNECT_SECONDS, seconds: float | None = None
    ) -> None:
        self.address = address
        self.rate = Fraction(25)  # the source's own, from its first picture on
        self.dropped = self.reconnections = 0
        self._reconnect, self._limit = reconnect, seconds or math.inf
        self._stop, self._changed = threading.Event(), threading.Condition()
        self._waiting: deque[tuple[int, Picture]] = deque()
        self._count, self._seconds = 0, 0.0  # of the pictures so far, and the last one's time
        self._heard = self._due = 0.0  # when that one came, and when it is late
        self._recording = False
        self._fault: Exception | None = None

    def stop(self) -> None:
        """End the iteration after the pictures that are waiting. Any thread may call it."""
        self._stop.set()

    def __iter__(self) -> Generator[tuple[int, Picture], None, None]:
        import_av(self.address)
        # A daemon, since nothing can interrupt FFmpeg while it waits for a silent source.
        threading.Thread(target=self._run, daemon=True).start()
        try:
            while item := self._take():
                yield item
        finally:
            self.stop()
        if self._fault:
            raise self._fault

    def _take(self) -> tuple[int, Picture] | None:
        with self._changed:
            while not (self._waiting or self._stop.is_set()):
                self._changed.wait(_POLL_SECONDS)
            self._changed.notify_all()
            return self._waiting.popleft() if self._waiting else None

    def _offer(self, picture: Picture, step: float, live: bool) -> None:
        """Frames come in bursts, so one waits for room until it is due, `step` seconds after the last."""
        with self._changed:
            behind = live and self._waiting
            self._due = self._due + _CATCH_UP * min(step, 1) if behind else time.monotonic() + _GRACE_SECONDS
            while len(self._waiting) >= _WAITING and not self._stop.is_set():
                left = self._due - time.monotonic() if live else math.inf
                if left > 0:
                    self._changed.wait(min(left, _POLL_SECONDS))
                else:
                    self._waiting.popleft()
                    self.dropped += 1
            if not self._stop.is_set():
                self._waiting.append((self._count, picture))
                self._changed.notify_all()
        self._count, self._seconds, self._heard = self._count + 1, picture.seconds, time.monotonic()

    def _run(self) -> None:
        try:
            self._keep_receiving()
        except Exception as error:
            self._fault = None if self._stop.is_set() else error
        finally:
            self.stop()

    def _keep_receiving(self) -> None:
        pause = lost = 0.0
        while not self._stop.wait(pause):
            before = self._count
            cause = self._attempt()
            if self._stop.is_set():
                return
            reason = cause or "it ended"
            if not self._count:
                raise InputError(f"{self.address} cannot be read ({reason}). {_way_out(self.address)}")
            if self._recording or self.address.kind == "stdin" or not self._reconnect:
                if cause:
                    raise InputError(f"{self.address} broke off ({cause}). Check the source.")
                return
            pause = min(2 * pause, _LONGEST_PAUSE)
            if self._count > before:
                log.warning(f"Lost {self.address} ({reason}). Connecting again.")
                pause, lost = _FIRST_PAUSE, time.monotonic()
            elif time.monotonic() - lost >= self._reconnect:
                raise InputError(
                    f"{self.address} did not come back within {duration(self._reconnect)} ({reason}). "
                    "Check the source, or wait longer with --reconnect."
                )

    def _attempt(self) -> str:
        """Read one connection to its end, and say what broke it. FFmpeg's error, with the URL, stays here."""
        av = import_av(self.address)
        try:
            with self._opened(av) as (container, pipe):
                self._receive(av, container, pipe)
        except av.ExitError:
            return f"nothing came for {duration(TIMEOUT_SECONDS)}"
        except (av.FFmpegError, OSError) as error:
            # FFmpeg reports the end of an HTTP answer that stated no length as a fault.
            ended = error.errno == errno.EIO and self.address.name.startswith("http") and not self._recording
            return "" if ended else str(error.strerror)
        except UrmaError as error:
            if self._recording or not self._count:
                raise error from None
            return "it sent no pictures that can be used"
        except Exception as error:
            return type(error).__name__
        return ""

    def _receive(self, av: Any, container: Any, pipe: Pipe | None) -> None:
        stream = picture_stream(self.address, container)
        sized = container.format.name not in _PLAYLISTS and (container.size or 0) > 0
        self._recording = bool(container.duration or sized)
        live = not (self._recording or pipe)
        untimed = live and container.format.flags & av.format.Flags.no_timestamps.value
        start = None  # of this connection, on a timeline that spans them all
        for picture in decode(self.address, container, stream, live=not self._recording):
            elapsed = max(time.monotonic() - self._heard, _SHORTEST_STEP) if self._count else 0.0
            if start is None:
                start = self._seconds + elapsed
                self._begin(frame_rate(stream))
            seconds = self._seconds + elapsed if untimed else start + picture.seconds
            if seconds >= self._limit - 1e-3 and self._count:
                self.stop()
            if self._stop.is_set():
                return
            paced = pipe is not None and not self._recording and pipe.is_live(seconds)
            hurried = untimed or (pipe is not None and pipe.is_stale())
            step = _SHORTEST_STEP if hurried else seconds - self._seconds
            self._offer(picture._replace(seconds=seconds), step, live or paced)

    def _begin(self, rate: Fraction) -> None:
        if self._count:
            self.reconnections += 1
            log.info(f"{self.address} is back")
        else:
            self.rate = rate

    @contextmanager
    def _opened(self, av: Any) -> Iterator[tuple[Any, Pipe | None]]:
        pipe, given = None, dict[str, Any](timeout=TIMEOUT_SECONDS)
        if self.address.kind == "stdin":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("Nothing is piped to standard input. Pipe a video in, or name a file.")
            # No timeout: what feeds a pipe may pause, and the pipe closes when that ends.
            pipe, given = Pipe(sys.stdin.fileno(), self._stop), {"options": _PROMPTLY | NOTHING_ELSE}
        elif self.address.kind == "camera":
            given["format"] = _CAMERAS.get(sys.platform, "v4l2")
        else:
            av.logging.set_level(None)  # FFmpeg's own messages quote the URL
            authorities = ssl.get_default_verify_paths().cafile
            given["options"] = _NETWORK | ({"ca_file": authorities} if authorities else {})
        with av.open(pipe or self.address.target, metadata_errors="replace", **given) as container:
            yield container, pipe


def _way_out(address: Address) -> str:
    if address.kind == "camera":
        return "Check that it is plugged in, that you may use it, and that no other program has it."
    if address.kind == "stdin":
        return "Pipe in a format that needs no seeking, such as MPEG-TS or Matroska."
    advice = "Check the address and the password, in which / ? # and @ are written %2F %3F %23 and %40."
    if address.name.startswith(("https", "rtsps", "rtmps")):
        advice += " If it signed its own certificate, name that file in SSL_CERT_FILE."
    return advice
