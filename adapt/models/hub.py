"""Public weights from the Hugging Face Hub, which are downloaded once and then read from its cache."""

import re
from pathlib import Path

from urma.errors import UnavailableError, first_line, require
from urma.system.progress import log

# The commits of the models that urma itself names, so that a change on the Hub changes no result.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}


def is_repository(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None


def fetch_if_there(repository: str, name: str, way_out: str, revision: str | None = None) -> Path | None:
    """None where the repository has no such file, which the cache remembers too."""
    from huggingface_hub.errors import EntryNotFoundError

    cached = _cached(repository, name, revision)
    if cached is not None and not isinstance(cached, str):  # neither unknown nor a path: known to be absent
        return None
    try:
        return fetch(repository, name, way_out, revision)
    except UnavailableError as error:
        cause = error.__cause__  # with no connection it is an EntryNotFoundError too, but a local one
        if isinstance(cause, EntryNotFoundError) and not isinstance(cause, FileNotFoundError):
            return None
        raise


def fetch(repository: str, name: str, way_out: str, revision: str | None = None) -> Path:
    """The file, in a folder that bears its commit's hash. One that is cached needs no network."""
    require("adapt", f"Loading {repository}", "huggingface_hub")
    if isinstance(cached := _cached(repository, name, revision), str):
        return Path(cached)
    from huggingface_hub import constants, hf_hub_download

    constants.HF_HUB_DISABLE_TELEMETRY = True  # the variable of that name is read only on import
    log.info(f"Downloading {name} of {repository}")
    try:
        return Path(hf_hub_download(repository, name, revision=revision or REVISIONS.get(repository)))
    except Exception as error:
        raise UnavailableError(
            f"{repository} could not be downloaded. {first_line(error)}. {way_out}"
        ) from error


def _cached(repository: str, name: str, revision: str | None) -> object:
    from huggingface_hub import try_to_load_from_cache

    return try_to_load_from_cache(repository, name, revision=revision or REVISIONS.get(repository))
