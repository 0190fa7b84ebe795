"""Public weights from the Hugging Face Hub, which are downloaded once and then read from its cache."""

import contextlib
import re
from pathlib import Path

from urma.errors import UnavailableError, first_line, require
from urma.system.progress import log


def is_repository(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None


def fetch_if_there(repository: str, name: str, way_out: str) -> Path | None:
    """None where the repository has no such file, which the cache remembers too."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    cached = try_to_load_from_cache(repository, name)
    if cached is not None and not isinstance(cached, str):  # neither unknown nor a path: known to be absent
        return None
    try:
        return fetch(repository, name, way_out)
    except UnavailableError as error:
        cause = error.__cause__  # with no connection it is an EntryNotFoundError too, but a local one
        if isinstance(cause, EntryNotFoundError) and not isinstance(cause, FileNotFoundError):
            return None
        raise


def fetch(repository: str, name: str, way_out: str) -> Path:
    require("adapt", f"Loading {repository}", "huggingface_hub")
    from huggingface_hub import hf_hub_download

    with contextlib.suppress(FileNotFoundError):
        return Path(hf_hub_download(repository, name, local_files_only=True))
    log.info(f"Downloading {name} of {repository}")
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:
        raise UnavailableError(
            f"{repository} could not be downloaded. {first_line(error)}. {way_out}"
        ) from error
