"""Zips, unpacked once into a temporary folder that lasts until the process ends."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath

from urma.data.annotations import documents
from urma.data.folders import IMAGE_SUFFIXES
from urma.errors import InputError
from urma.system.scratch import temporary_folder

MAX_FILES = 100_000
MAX_BYTES = 4 * 2**30  # of the files that are unpacked
MAX_RATIO, ANY_RATIO_BYTES = 100, 128 * 2**20  # unpacked against packed, where it unpacks to more than that

_WANTED = (*IMAGE_SUFFIXES, ".json", ".txt", ".csv", ".xml")
_UTF_8, _ENCRYPTED = 0x800, 0x1  # flags of a member
_origins: dict[Path, Path] = {}  # the user's file that each temporary path stands for


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def unpacked(path: Path) -> Path:
    """The folder of what the zip holds."""
    state = path.stat()
    return _unpacked(path, (state.st_ino, state.st_size, state.st_ctime_ns))


def stand_in(path: Path, name: str) -> Path:
    """A free temporary path that ends in `name`, for something that lies inside the file `path`."""
    made = Path(tempfile.mkdtemp(dir=_home())) / name
    _origins[made] = path
    return made


def as_given(text: object) -> str:
    """The text with the user's own paths in place of temporary ones."""
    shown = str(text)
    for made, path in reversed(_origins.items()):
        shown = shown.replace(str(made), str(path))
    return shown


@contextmanager
def errors_as_given() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(as_given(error)) from None


@cache
def _home() -> Path:
    return temporary_folder(_home, "urma-labels-")


@cache
def _unpacked(path: Path, _version: tuple[int, ...]) -> Path:
    folder = stand_in(path, path.name)
    try:
        with zipfile.ZipFile(path) as archive:
            members = _members(archive, path)
            folder.mkdir()
            for name, member in members.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                # zipfile gives no more bytes than a member declares, so the limit holds.
                with archive.open(member) as source, (folder / name).open("wb") as file:
                    shutil.copyfileobj(source, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise InputError(f"{path} is damaged or is no zip ({error}). Download it again.") from None
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise InputError(
            f"{path} cannot be unpacked in {tempfile.gettempdir()} ({error.strerror or error}). "
            "Unpack it yourself and give the folder, or set TMPDIR."
        ) from None
    return folder


def _members(archive: zipfile.ZipFile, path: Path) -> dict[PurePosixPath, zipfile.ZipInfo]:
    way_out = "Unpack it yourself, and give the folder."
    if len(archive.filelist) > MAX_FILES:
        raise InputError(f"{path} holds over {MAX_FILES:,} files. {way_out}")
    members: dict[PurePosixPath, zipfile.ZipInfo] = {}
    for member in archive.filelist:
        name = _name(member)
        if member.is_dir() or name.suffix.lower() not in _WANTED:
            continue
        if name.is_absolute() or ".." in name.parts or os.path.splitdrive(name)[0]:
            raise InputError(f"{path} holds '{name}', which lies outside it. Export it again.")
        if member.flag_bits & _ENCRYPTED:
            raise InputError(f"{path} needs a password. {way_out}")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # zipfile expands a block of bzip2 or LZMA whole, whatever size the member declares.
            raise InputError(f"{path} packs '{name}' with bzip2, LZMA or the like, not deflate. {way_out}")
        if name.suffix.lower() == ".json":
            documents.check_size(member.file_size, path / name)
        if members.setdefault(name, member) is not member:
            raise InputError(f"{path} holds '{name}' twice. Export it again.")
    if (size := sum(member.file_size for member in members.values())) > MAX_BYTES:
        raise InputError(f"{path} unpacks to over {MAX_BYTES // 2**30} GB. {way_out}")
    if size > max(ANY_RATIO_BYTES, MAX_RATIO * path.stat().st_size):
        raise InputError(f"{path} unpacks to {size // 2**20} MB, over {MAX_RATIO} times its size. {way_out}")
    return members


def _name(member: zipfile.ZipInfo) -> PurePosixPath:
    """macOS writes UTF-8 without saying so, and some Windows tools write backslashes."""
    name = member.filename
    if not member.flag_bits & _UTF_8:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return PurePosixPath(name.replace("\\", "/"))
