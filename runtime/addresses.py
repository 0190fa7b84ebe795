"""Inputs that are no files: a stream's URL, a camera, and standard input.

A URL's user, password, path and query can each hold a secret. So only its scheme, host and port are ever
shown, and the rest goes to FFmpeg alone.
"""

import os
import re
import sys
from dataclasses import dataclass, field
from typing import Literal

from urma.errors import UsageError, listing
from urma.system.files import StrPath

SCHEMES = "rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "udp", "rtp", "tcp"

_URL = re.compile(r"\W*([A-Za-z][A-Za-z0-9+.-]+):(//?)(.*)", re.DOTALL)  # a Path keeps one slash of the two
_HOST = re.compile(r"(?:[^/?#]*@)?((?:[\w.-]+|\[[0-9A-Fa-f:]+\])(?::\d{1,5})?)(?:[/?#][^@]*)?", re.DOTALL)
_CREDENTIALS = re.compile(r".*:.*@|.*\?.*=", re.DOTALL)
_CAMERA = re.compile(r"camera:(.+)|(/dev/(?:video\d+|v4l/.+))")


@dataclass(frozen=True)
class Address:
    kind: Literal["url", "camera", "stdin"]
    name: str  # safe to show
    stem: str  # safe in a file's name
    target: str = field(default="", repr=False)  # for FFmpeg

    def __str__(self) -> str:
        return self.name


def is_url(given: StrPath) -> bool:
    """Whether it is one, or was meant as one."""
    text = os.fspath(given)
    return "://" in text or (
        bool(_URL.fullmatch(text) or _CREDENTIALS.match(text)) and not os.path.lexists(text)
    )


def parse_address(given: StrPath) -> Address | None:
    """None for a file or a folder. A file that is named - is given as the text ./- or by its whole path."""
    text = os.fspath(given)
    if text == "-":
        return Address("stdin", "standard input", "stdin")
    if camera := _CAMERA.fullmatch(text):
        return _camera(text, camera[1] or camera[2])
    if not is_url(text):
        return None
    url = _URL.fullmatch(text.strip())
    if url is None or (scheme := url[1].lower()) not in SCHEMES:
        raise UsageError(
            "An input looks like a URL, but of no kind that urma reads. It is not shown, as it may hold a "
            f"password. Give a file's path, or a URL of one of {listing((f'{s}://' for s in SCHEMES), 10)}"
        )
    # With an @ after a slash, there is no telling where a password ends and the host begins.
    host = found[1] if (found := _HOST.fullmatch(url[3])) else ""
    return Address("url", f"{scheme}://{host or '…'}", _stem(host or scheme), f"{scheme}://{url[3]}")


def _camera(name: str, device: str) -> Address:
    if sys.platform == "win32":
        device = f"video={device}"
    elif sys.platform == "linux" and device.isdecimal():
        device = f"/dev/video{device}"
    return Address("camera", name, _stem(name.removeprefix("/dev/")), device)


def _stem(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:80]
