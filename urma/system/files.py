"""Reading small text files, and writing any file whole or not at all."""

import hashlib
import itertools
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from urma.errors import InputError, listing, suggestion
from urma.system.drafts import draft_of
from urma.system.progress import log

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_TEXT_BYTES = 16 * 2**20
MAX_SETTINGS_BYTES = 2**20  # of a file that a person writes

StrPath = str | os.PathLike[str]
Name = TypeVar("Name", bound=StrPath)


def several(given: Name | Sequence[Name] | None) -> list[Name]:
    """An argument that takes no name or path, or one, or a sequence of them."""
    if isinstance(given, Sequence) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [cast(Name, given)]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden path to write to, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with draft_of(path) as draft, renaming_errors(draft, path):
        yield draft
        draft.replace(path)


@contextmanager
def renaming_errors(hidden: Path, shown: Path) -> Iterator[None]:
    """A failed write names no file, or one in `hidden` that the user never sees. Have it name `shown`."""
    try:
        yield
    except OSError as error:
        named = Path(str(error.filename2 or error.filename or hidden))
        if not (error.errno and named.is_relative_to(hidden)):
            raise
        raise OSError(error.errno, error.strerror, str(shown / named.relative_to(hidden))) from error


def set_aside(why: str, *paths: Path) -> None:
    """Make way for new files of these names, and lose nothing: report.json becomes report.1.json."""
    present = [path for path in paths if os.path.lexists(path)]
    for number in itertools.count(1):
        kept = [path.with_suffix(f".{number}{path.suffix}") for path in present]
        if not any(map(os.path.lexists, kept)):
            break
    for path, name in zip(present, kept, strict=True):
        path.rename(name)
    if present:
        log.warning(f"{present[0]} {why}, so it is kept as {listing(name.name for name in kept)}.")


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, content: object) -> None:
    write_bytes(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def existing_file(path: Path, what: str) -> Path:
    if not path.is_file():
        cause = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise InputError(f"The {what} {path} {cause}. Check the path.")
    return path


def read_text(path: Path, what: str, most: int = MAX_TEXT_BYTES) -> str:
    if existing_file(path, what).stat().st_size > most:
        raise InputError(f"{path} is over {most // 2**20} MB, too large for a {what}. Check the path.")
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := path.read_text(encoding="utf-8-sig")):
            return text
    raise InputError(f"The {what} {path} is not UTF-8 text. Save it again as UTF-8 text.")


def read_toml(path: Path, what: str) -> dict[str, Any]:
    text = read_text(path, what, MAX_SETTINGS_BYTES)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1][:80] if number else ""
        raise InputError(
            f"The {what} {path} is not valid TOML: {error}{f', in {line!r}' if line else ''}. "
            "Put text in straight quotes, use plain spaces, and write paths with forward slashes."
        ) from None


def read_json(path: Path, what: str) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path, what))
    except (ValueError, RecursionError) as error:
        raise InputError(f"The {what} {path} is damaged: {error}. Restore it from a copy.") from None
    if not isinstance(content, dict):
        raise InputError(f"The {what} {path} holds no JSON object. Restore it from a copy.")
    return content


def check_keys(table: Mapping[str, object], known: Iterable[str], path: Path) -> None:
    known = list(known)
    for key in table:
        if key not in known:
            raise InputError(f"{path} has the unknown key '{key}'. {suggestion(key, known)}")


def check_format(found: object, newest: int, path: Path) -> None:
    """Refuse a file from a later release, whose fields may mean something else."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{path} has no valid format version, so urma did not write it. Check the path.")
    if found > newest:
        raise InputError(f"{path} has format {found}, and this urma reads up to {newest}. Upgrade urma.")


def sha256(*paths: Path) -> str:
    """The SHA-256 of the files' bytes, one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()
