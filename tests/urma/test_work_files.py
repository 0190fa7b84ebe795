"""What a killed command leaves, and what a failed write says."""

import errno
import os
import signal
import subprocess
import sys
import tempfile

import pytest

from urma.system.drafts import sweep
from urma.system.files import replacing, set_aside, write_bytes
from urma.system.scratch import scratch_folder, staging_for


def names(folder):
    return {path.name for path in folder.iterdir()}


def killed_in(block, folder):
    code = (
        "import os, pathlib; from urma.system.files import replacing; from urma.system.scratch import *\n"
        f"with {block} as path: path.touch(); os.kill(os.getpid(), 9)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=os.environ | {"TMPDIR": str(folder)})
    assert done.returncode == -signal.SIGKILL
    assert names(folder)


def test_the_next_write_clears_a_killed_writers_draft_and_no_file_of_the_users(tmp_path):
    killed_in("replacing(pathlib.Path('a.png'))", tmp_path)
    theirs = [".urma-notes", ".0123456789ab.png"]
    for name in theirs:
        (tmp_path / name).touch()
    write_bytes(tmp_path / "b.png", b"")
    assert names(tmp_path) == {"b.png", *theirs}


def test_a_draft_in_use_stays_and_so_does_another_machines_until_it_is_old(tmp_path):
    (foreign := tmp_path / f".urma-{'0' * 16}.png").touch()
    with replacing(tmp_path / "a.png") as draft:
        draft.touch()
        sweep(tmp_path)
    sweep(tmp_path)
    assert names(tmp_path) == {"a.png", foreign.name}
    os.utime(foreign, (0, 0))
    sweep(tmp_path)
    assert names(tmp_path) == {"a.png"}


def test_a_killed_commands_scratch_folder_goes_and_one_in_use_stays(tmp_path, monkeypatch):
    killed_in("scratch_folder()", tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch_folder() as first, scratch_folder() as second:
        assert set(filter(os.path.isdir, tmp_path.iterdir())) == {first, second}
    assert names(tmp_path) == set()


def test_a_killed_exports_staging_folder_goes(tmp_path):
    killed_in("staging_for(pathlib.Path('export'))", tmp_path)
    with staging_for(tmp_path / "export") as staging:
        assert names(tmp_path) == {staging.name}
    assert names(tmp_path) == set()


def test_a_failed_write_names_the_file_that_the_user_would_have_got(tmp_path):
    folder = tmp_path / "export"
    with pytest.raises(OSError) as caught, staging_for(folder) as staging, replacing(staging / "model.onnx"):
        raise OSError(errno.EFBIG, "File too large")
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(folder / "model.onnx"))
    with pytest.raises(FileNotFoundError, match="absent"), replacing(tmp_path / "copy"):
        (tmp_path / "absent").read_bytes()


def test_files_are_set_aside_together_under_a_number_that_is_free(tmp_path, caplog):
    for name in "a.json", "a.html", "a.1.html":
        (tmp_path / name).write_text(name)
    set_aside("is older", tmp_path / "a.json", tmp_path / "a.html", tmp_path / "a.csv")
    found = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert found == {"a.2.json": "a.json", "a.2.html": "a.html", "a.1.html": "a.1.html"}
    assert "a.json is older, so it is kept as a.2.json and a.2.html" in caplog.text
