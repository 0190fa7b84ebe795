import pytest

from urma import InputError
from urma.system.files import (
    MAX_SETTINGS_BYTES,
    check_format,
    check_keys,
    read_json,
    read_toml,
    replacing,
    sha256,
    write_json,
)


def test_an_interrupted_write_leaves_the_old_file_and_no_draft(tmp_path):
    write_json(path := tmp_path / "new" / "a.json", {"city": "東京"})
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("{half")
        raise KeyboardInterrupt
    assert list(path.parent.iterdir()) == [path]
    assert read_json(path, "report") == {"city": "東京"}


def test_nan_is_never_written_as_json(tmp_path):
    with pytest.raises(ValueError, match="JSON compliant"):
        write_json(tmp_path / "a.json", {"miou": float("nan")})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_json, b"{", "is damaged"),
        (read_json, b"[]", "no JSON object"),
        (read_toml, rb'data = "C:\Users"', "forward slashes"),
        (read_toml, "a = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_unreadable_text_is_refused_by_name(tmp_path, read, content, message):
    (tmp_path / "mine").write_bytes(content)
    with pytest.raises(InputError, match=f"mine .*{message}"):
        read(tmp_path / "mine", "file")


def test_absent_files_folders_and_huge_files_are_told_apart(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_SETTINGS_BYTES + 1)
    for name, message in ("absent", "does not exist"), ("", "is a folder"), ("huge", "over 1 MB"):
        with pytest.raises(InputError, match=message):
            read_toml(tmp_path / name, "model file")


def test_a_misspelt_key_gets_a_suggestion(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'weights'"):
        check_keys({"mean": 1, "wieghts": 2}, ["mean", "weights"], tmp_path)


@pytest.mark.parametrize(("found", "message"), [(3, "Upgrade"), (None, "no valid"), ("1", "no valid")])
def test_an_unknown_format_is_refused(tmp_path, found, message):
    with pytest.raises(InputError, match=message):
        check_format(found, 2, tmp_path)


def test_sha256_runs_over_files_in_order(tmp_path):
    (tmp_path / "1").write_text("a")
    (tmp_path / "2").write_text("bc")
    abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert sha256(tmp_path / "1", tmp_path / "2") == abc
