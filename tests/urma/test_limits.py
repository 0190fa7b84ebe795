"""Past a limit, the refusal comes before the memory is spent."""

import os
import struct
import tracemalloc
import zlib

import pytest

from urma import InputError
from urma.data.classes import load_classes
from urma.data.images import MAX_IMAGE_BYTES, read_frame
from urma.data.label_files import read_stored
from urma.metrics.mapping import read_mapping
from urma.system.files import read_toml


def refusal(read, path):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=path.name) as raised:
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()
    return str(raised.value)


@pytest.mark.parametrize(
    ("read", "limit"),
    [
        (read_frame, "512 MB"),
        (read_stored, "512 MB"),
        (load_classes, "1 MB"),
        (lambda path: read_toml(path, "defaults file"), "1 MB"),
        (lambda path: read_mapping(path, ("a", "b"), ("a", "b")), "1 MB"),
    ],
)
def test_a_huge_file_is_refused_unread(tmp_path, read, limit):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_IMAGE_BYTES + 1)
    assert f"over {limit}" in refusal(read, tmp_path / "huge")


@pytest.mark.parametrize("read", [read_frame, read_stored])
def test_a_small_file_that_claims_too_many_pixels_is_refused_from_its_header(tmp_path, read):
    header = b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 2, 0, 0, 0)
    content = (
        b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    )
    (tmp_path / "bomb.png").write_bytes(content)
    assert "64 million pixels" in refusal(read, tmp_path / "bomb.png")


def test_toml_that_nests_without_end_is_refused(tmp_path):
    (tmp_path / "deep.toml").write_text("a = " + "[" * 5000)
    with pytest.raises(InputError, match="not valid TOML"):
        read_toml(tmp_path / "deep.toml", "defaults file")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_with_an_images_name_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    assert "not an ordinary file" in refusal(read_frame, tmp_path / "pipe.png")
