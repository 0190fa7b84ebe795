import zipfile

import pytest

from urma.data.annotations import archives, documents
from urma.errors import InputError


def write(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_names_from_windows_and_macos_unpack_as_they_were_meant(tmp_path):
    path = write(tmp_path / "a.zip", {"masks\\ZZrich.png": "x", "clip.mp4": "x"})
    path.write_bytes(path.read_bytes().replace(b"ZZ" + b"rich", "ürich".encode()))
    folder = archives.unpacked(path)
    assert [file.relative_to(folder).as_posix() for file in folder.rglob("*.*")] == ["masks/ürich.png"]


def test_a_zip_that_was_downloaded_again_is_read_again(tmp_path):
    for text in "first", "the second":
        assert (archives.unpacked(write(tmp_path / "a.zip", {"a.txt": text})) / "a.txt").read_text() == text


@pytest.mark.parametrize("name", ["../a.png", "masks\\..\\..\\a.png", "{tmp}/a.png"])
def test_a_member_outside_the_zip_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="lies outside"):
        archives.unpacked(write(tmp_path / "a.zip", {name.format(tmp=tmp_path): "x"}))


@pytest.mark.parametrize(("limit", "message"), [("MAX_FILES", "over 2 files"), ("MAX_BYTES", "unpacks to")])
def test_a_zip_past_a_limit_is_refused(tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(archives, limit, 2)
    with pytest.raises(InputError, match=message):
        archives.unpacked(write(tmp_path / "a.zip", {f"{name}.png": "x" for name in "abc"}))


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_packing_that_cannot_be_expanded_bit_by_bit_is_refused(tmp_path, method):
    with pytest.raises(InputError, match="bzip2, LZMA"):
        archives.unpacked(write(tmp_path / "a.zip", {"a.png": "x"}, method))


def test_a_bomb_or_a_large_json_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ANY_RATIO_BYTES", 1000)
    monkeypatch.setattr(documents, "MAX_BYTES", 1000)
    for name, cause in ("a.png", "100 times its size"), ("a.json", "too large for a label file"):
        with pytest.raises(InputError, match=cause):
            archives.unpacked(write(tmp_path / f"{name}.zip", {name: " " * 200_000}))


def test_a_cut_download_is_refused(tmp_path):
    path = write(tmp_path / "a.zip", {"a.png": "x" * 99})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"a\.zip is damaged"):
        archives.unpacked(path)
