"""The kernels that tensorrt_rtx compiles as an engine loads, kept so that the next load is quick.

They lie in the user's cache folder, since a model's own folder is often read-only.
"""

import hashlib
import os
from pathlib import Path
from typing import Any

from urma.runtime.cuda.driver import Gpu
from urma.system.files import sha256, write_bytes
from urma.system.progress import log

MOST_FILES = 32  # the rest go, the oldest first


class RuntimeCache:
    """tensorrt_rtx itself refuses content that is damaged or comes from another driver or release."""

    def __init__(self, config: Any, engine: Path, gpu: Gpu) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
        digest = hashlib.sha256(f"{sha256(engine)} {gpu}".encode())
        self._path = home / "urma" / "tensorrt-rtx" / f"{digest.hexdigest()[:32]}.cache"
        self._saved = b""
        self._cache = config.create_runtime_cache()
        try:
            if self._cache is not None and self._cache.deserialize(content := self._path.read_bytes()):
                self._saved = content
        except OSError as error:
            log.debug(f"No runtime cache was read: {error}")

    def attach(self, config: Any) -> None:
        if self._cache is None or not config.set_runtime_cache(self._cache):
            log.debug("tensorrt_rtx took no runtime cache.")

    def save(self) -> None:
        serialized = None if self._cache is None else self._cache.serialize()
        if serialized is None or (content := bytes(serialized)) == self._saved:
            return
        try:
            write_bytes(self._path, content)
            self._saved = content
            kept = sorted(self._path.parent.glob("*.cache"), key=lambda path: path.stat().st_mtime)
            for path in kept[:-MOST_FILES]:
                path.unlink()
        except OSError as error:
            log.debug(f"The runtime cache was not kept: {error}")
