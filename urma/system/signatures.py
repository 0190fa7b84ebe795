"""Recognising, by its first bytes, what a failed download or a wrong pick leaves in a model's place."""

import codecs

LFS_POINTER, WEB_PAGE, JSON, GZIP, HDF5 = (
    "a Git LFS pointer",
    "a web page",
    "JSON text",
    "a gzip archive",
    "an HDF5 file",
)
_SIGNATURES = {
    b"version https://git-lfs": LFS_POINTER,
    b"<": WEB_PAGE,
    b'{"': JSON,
    b"\x1f\x8b": GZIP,
    b"\x89HDF": HDF5,
}


def sniff(start: bytes) -> str | None:
    """What a file that starts with these bytes is, if it is one of the kinds above."""
    start = start.removeprefix(codecs.BOM_UTF8).lstrip()
    return next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), None)
