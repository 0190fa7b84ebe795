"""Load time and peak memory. Each entry gets a new process, since a shared one would blur both."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from urma.benchmarks.entrants import Entry, load
from urma.data.images import read_frame
from urma.data.pixels import RGB8, PixelFormat
from urma.system.progress import log

_CHILD = "from urma.benchmarks.footprint import report_own; report_own(*sys.argv[1:])"
_MOST_SECONDS = 900


class Footprint(NamedTuple):
    load_ms: float | None = None
    peak_memory_bytes: int | None = None


def python_command(code: str, *arguments: str) -> list[str]:
    """It imports nothing from the current folder, as with -P, which Python 3.10 lacks."""
    return [sys.executable, "-c", f"import sys; sys.path = [*filter(None, sys.path)]; {code}", *arguments]


def footprint(entry: Entry, image: Path, pixels: PixelFormat = RGB8) -> Footprint:
    """What a process costs that runs only this entry. A failure leaves the figures open, with a warning."""
    command = python_command(_CHILD, json.dumps(asdict(entry)), str(image), json.dumps(asdict(pixels)))
    try:
        done = subprocess.run(command, capture_output=True, check=True, timeout=_MOST_SECONDS)
        return Footprint(*json.loads(done.stdout.splitlines()[-1]))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip().rpartition("\n")[2]
        cause = said[:300].rstrip(".") or type(error).__name__
        log.warning(
            f"No load time or memory for {entry.path} with {entry.backend}: its process failed ({cause})."
        )
        return Footprint()


def report_own(entry: str, image: str, pixels: str) -> None:
    """The child's side: print its footprint as the last line, after whatever a user's network prints."""
    frame = read_frame(Path(image), PixelFormat(**json.loads(pixels)))
    with ExitStack() as stack:
        start = perf_counter()
        entrant = load(Entry(**json.loads(entry)), stack)
        entrant.segment(frame)
        milliseconds = 1000 * (perf_counter() - start)
        entrant.segment(frame)  # ONNX Runtime plans its memory anew on the second frame
    print("\n" + json.dumps(Footprint(milliseconds, peak_memory())))


def peak_memory() -> int | None:
    if sys.platform == "linux":  # getrusage would give the parent's peak, which a child inherits here
        found = re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
        return 1024 * int(found[1]) if found else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None
